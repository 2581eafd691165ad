package e2btest

import (
	"fmt"
	"net/http"
	"sync"

	"github.com/sandbind/sandbind/providers/internal/emulator"
)

// daemon is envd, for as long as its sandbox keeps its memory.
type daemon struct {
	*http.ServeMux
	machine *emulator.Machine

	mu        sync.Mutex
	processes []*process
}

// rpcError is an error of the Connect protocol, whose code is a word.
type rpcError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func rpcErrorf(code, format string, args ...any) *rpcError {
	return &rpcError{code, fmt.Sprintf(format, args...)}
}

var rpcStatus = map[string]int{
	"invalid_argument": http.StatusBadRequest,
	"unauthenticated":  http.StatusUnauthorized,
	"not_found":        http.StatusNotFound,
	"already_exists":   http.StatusConflict,
	"internal":         http.StatusInternalServerError,
	"unimplemented":    http.StatusNotImplemented,
}

// message has the fields of every request that the emulator takes.
type message struct {
	Path, Source, Destination string
	Depth                     int
	Process                   struct {
		processConfig
		PID int
		Tag string
	}
	Tag    string
	Stdin  *bool
	Signal string
	Input  struct{ Stdin []byte }

	user string // from the request's header
}

func newDaemon(machine *emulator.Machine, legacy bool) *daemon {
	d := &daemon{ServeMux: http.NewServeMux(), machine: machine}
	methods := map[string]unaryMethod{
		"filesystem.Filesystem/Stat":    d.stat,
		"filesystem.Filesystem/ListDir": d.listDir,
		"filesystem.Filesystem/MakeDir": d.makeDir,
		"filesystem.Filesystem/Move":    d.move,
		"filesystem.Filesystem/Remove":  d.remove,
		"process.Process/List":          d.list,
		"process.Process/SendInput":     d.sendInput,
		"process.Process/SendSignal":    d.sendSignal,
	}
	if !legacy {
		methods["process.Process/CloseStdin"] = d.closeStdin
	}
	for name, method := range methods {
		d.HandleFunc("POST /"+name, func(w http.ResponseWriter, r *http.Request) {
			reply, failure := d.call(r, method)
			if failure != nil {
				emulator.JSON(w, rpcStatus[failure.Code], failure)
				return
			}
			emulator.JSON(w, http.StatusOK, reply)
		})
	}
	d.HandleFunc("POST /process.Process/Start", d.streaming(d.start))
	d.HandleFunc("POST /process.Process/Connect", d.streaming(d.reattach))
	d.HandleFunc("GET /files", d.onFiles(d.download))
	d.HandleFunc("POST /files", d.onFiles(d.upload))
	return d
}

// unaryMethod is an RPC with one request and one reply.
type unaryMethod func(message) (emulator.Object, *rpcError)

func (d *daemon) call(r *http.Request, method unaryMethod) (emulator.Object, *rpcError) {
	if failure := d.checkUser(r); failure != nil {
		return nil, failure
	}
	var asked message
	if err := emulator.ReadJSON(r, &asked); err != nil {
		return nil, rpcErrorf("invalid_argument", "the message is not valid JSON")
	}
	return method(asked)
}

func (d *daemon) knows(user string) bool {
	return user == "" || user == "user" || user == "root" || user == d.machine.User
}

func (d *daemon) checkUser(r *http.Request) *rpcError {
	if user, _, _ := r.BasicAuth(); !d.knows(user) {
		return rpcErrorf("unauthenticated", "invalid username: '%s'", user)
	}
	return nil
}
