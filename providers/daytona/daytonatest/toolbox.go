package daytonatest

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/confine"
	"github.com/sandbind/sandbind/providers/internal/emulator"
)

// toolbox is the daemon, for as long as its sandbox runs.
type toolbox struct {
	*http.ServeMux
	machine *emulator.Machine
	running context.Context
	// shell leads a process group of its own, and reads its script from stdin.
	shell string

	mu       sync.Mutex
	sessions map[string]*session
}

func newToolbox(machine *emulator.Machine, shell string) *toolbox {
	t := &toolbox{
		ServeMux: http.NewServeMux(),
		machine:  machine,
		running:  machine.Boot(),
		sessions: map[string]*session{},
	}
	shell = cmp.Or(shell, "/bin/bash")
	if name := path.Base(shell); name != "bash" && name != "zsh" {
		shell = "/bin/sh"
	}
	t.shell = "/usr/bin/setsid " + shell
	_, _ = machine.Save(sessionsFolder+"/entrypoint/output.log", strings.NewReader("started\n")) // the disk may be full
	fixedReplies := map[string]emulator.Object{
		"work-dir":      {"dir": machine.Home},
		"user-home-dir": {"dir": machine.Home},
		"version":       {"version": "0.190.0"},
	}
	for route, reply := range fixedReplies {
		t.HandleFunc("GET /"+route, func(w http.ResponseWriter, _ *http.Request) {
			emulator.JSON(w, http.StatusOK, reply)
		})
	}
	t.HandleFunc("POST /process/execute", t.execute)
	t.routeSessions()
	t.routeFiles()
	t.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, "404 page not found")
	})
	return t
}

func failToolbox(w http.ResponseWriter, r *http.Request, status int, code, message string) {
	emulator.JSON(w, status, emulator.Object{
		"statusCode": status,
		"message":    message,
		"code":       code,
		"timestamp":  time.Now().UTC(),
		"path":       r.URL.Path,
		"method":     r.Method,
	})
}

func readBody(w http.ResponseWriter, r *http.Request, into any) bool {
	err := emulator.ReadJSON(r, into)
	if err != nil {
		failToolbox(w, r, http.StatusBadRequest, "BAD_REQUEST", "bad request: invalid request body")
	}
	return err == nil
}

// sessionsFolder is in the home directory.
const sessionsFolder = ".daytona/sessions"

var envNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// execute merges the streams, and goes on if the client goes away.
func (t *toolbox) execute(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		Command, Cwd string
		Envs         map[string]string
		Timeout      int
	}
	if !readBody(w, r, &asked) {
		return
	}
	for name := range asked.Envs {
		if !envNamePattern.MatchString(name) {
			message := "bad request: invalid environment variable name: '" + name + "'"
			failToolbox(w, r, http.StatusBadRequest, "BAD_REQUEST", message)
			return
		}
	}
	argv := []string{"/bin/sh", "-c", "exec " + t.shell + " 2>&1"}
	p, err := t.machine.Start(confine.Command{Argv: argv, Env: asked.Envs, Dir: asked.Cwd})
	if err != nil {
		reply := emulator.Object{"exitCode": -1, "result": "fork/exec /usr/bin/bash: no such file or directory"}
		emulator.JSON(w, http.StatusOK, reply)
		return
	}
	defer p.Close()
	go func() {
		_, _ = io.WriteString(p.Stdin, asked.Command) // the shell need not read it all
		_ = p.Stdin.Close()
	}()
	timedOut := func() bool { return false }
	if asked.Timeout > 0 {
		timer := time.AfterFunc(time.Duration(asked.Timeout)*time.Second, func() { _ = t.machine.Kill("KILL", -p.PID) })
		timedOut = func() bool { return !timer.Stop() }
	}
	output, _ := io.ReadAll(p.Stdout)
	code := p.Wait()
	if timedOut() {
		failToolbox(w, r, http.StatusRequestTimeout, "REQUEST_TIMEOUT", "request timeout: command execution timeout")
		return
	}
	if code == 137 || code == 143 { // bubblewrap reports a signal as a shell does
		code = -1
	}
	emulator.JSON(w, http.StatusOK, emulator.Object{"exitCode": code, "result": string(output)})
}
