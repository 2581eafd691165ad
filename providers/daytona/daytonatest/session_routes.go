package daytonatest

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/sandbind/sandbind/providers/internal/emulator"
)

func (t *toolbox) routeSessions() {
	onSession := func(pattern string, handle func(http.ResponseWriter, *http.Request, *session)) {
		t.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			t.mu.Lock()
			s := t.sessions[r.PathValue("session")]
			if r.Method == http.MethodDelete {
				delete(t.sessions, r.PathValue("session"))
			}
			t.mu.Unlock()
			switch {
			case s != nil:
				handle(w, r, s)
			case strings.HasSuffix(pattern, "/exec"):
				emulator.JSON(w, http.StatusInternalServerError, emulator.Object{
					"statusCode": http.StatusInternalServerError,
					"message":    "failed to execute command: not found: session not found",
					"timestamp":  time.Time{},
					"path":       "",
				})
			default:
				failToolbox(w, r, http.StatusNotFound, "NOT_FOUND", "not found: session not found")
			}
		})
	}
	onCommand := func(pattern string, handle func(http.ResponseWriter, *http.Request, *session, *command)) {
		onSession(pattern, func(w http.ResponseWriter, r *http.Request, s *session) {
			commands := s.all()
			i := slices.IndexFunc(commands, func(c *command) bool { return c.id == r.PathValue("command") })
			if i >= 0 {
				handle(w, r, s, commands[i])
			} else {
				failToolbox(w, r, http.StatusNotFound, "NOT_FOUND", "not found: command not found")
			}
		})
	}
	t.HandleFunc("POST /process/session", t.createSession)
	onSession("POST /process/session/{session}/exec", t.sessionExec)
	onSession("GET /process/session/{session}", func(w http.ResponseWriter, r *http.Request, s *session) {
		commands := []emulator.Object{}
		for _, c := range s.all() {
			commands = append(commands, s.describe(c))
		}
		emulator.JSON(w, http.StatusOK, emulator.Object{"sessionId": r.PathValue("session"), "commands": commands})
	})
	onSession("DELETE /process/session/{session}", func(w http.ResponseWriter, _ *http.Request, s *session) {
		s.close()
		w.WriteHeader(http.StatusNoContent)
	})
	onCommand("GET /process/session/{session}/command/{command}", describeCommand)
	onCommand("GET /process/session/{session}/command/{command}/logs", t.logs)
	onCommand("POST /process/session/{session}/command/{command}/input", input)
}

func describeCommand(w http.ResponseWriter, _ *http.Request, s *session, c *command) {
	emulator.JSON(w, http.StatusOK, s.describe(c))
}

func (s *session) all() []*command {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.commands
}

func (s *session) describe(c *command) emulator.Object {
	reply := emulator.Object{"id": c.id, "command": c.text}
	if _, code, ended := s.read(c); ended {
		reply["exitCode"] = code
	}
	return reply
}

func (t *toolbox) createSession(w http.ResponseWriter, r *http.Request) {
	var asked struct{ SessionID string }
	if !readBody(w, r, &asked) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sessions[asked.SessionID] != nil {
		failToolbox(w, r, http.StatusConflict, "CONFLICT", "conflict: session already exists")
		return
	}
	s, err := newSession(t.machine, t.shell)
	if err != nil {
		failToolbox(w, r, http.StatusInternalServerError, "INTERNAL_SERVER_ERROR", err.Error())
		return
	}
	t.sessions[asked.SessionID] = s
	w.WriteHeader(http.StatusCreated)
}

func (t *toolbox) sessionExec(w http.ResponseWriter, r *http.Request, s *session) {
	var asked struct {
		Command                            string
		RunAsync, Async, SuppressInputEcho bool
	}
	if !readBody(w, r, &asked) {
		return
	}
	async := asked.RunAsync || asked.Async
	c, err := s.submit(asked.Command, async, !asked.SuppressInputEcho)
	if err != nil {
		message := "failed to execute command: " + emulator.Errno(err)
		failToolbox(w, r, http.StatusInternalServerError, "INTERNAL_SERVER_ERROR", message)
		return
	}
	if async {
		reply := emulator.Object{"cmdId": c.id, "output": nil, "stdout": nil, "stderr": nil, "exitCode": nil}
		emulator.JSON(w, http.StatusAccepted, reply)
		return
	}
	select {
	case <-c.done:
		log, code, _ := s.read(c)
		reply := formatLog(r, log)
		reply["cmdId"] = c.id
		reply["exitCode"] = code
		emulator.JSON(w, http.StatusOK, reply)
	case <-r.Context().Done():
	case <-t.running.Done():
	}
}

// formatLog gives a log the form that the request's headers select.
func formatLog(r *http.Request, log string) emulator.Object {
	reply := emulator.Object{"output": log, "stdout": nil, "stderr": nil}
	switch {
	case r.Header.Get("X-Daytona-SDK-Version") != "":
		streams := map[string]string{}
		for line := range strings.Lines(log) {
			markerSize := min(len(line), len(stdoutMarker))
			streams[line[:markerSize]] += line[markerSize:]
		}
		reply["stdout"] = streams[stdoutMarker]
		reply["stderr"] = streams[stderrMarker]
	case r.Header.Get("X-Daytona-Split-Output") != "true":
		reply["output"] = strings.NewReplacer(stdoutMarker, "", stderrMarker, "").Replace(log)
	}
	return reply
}

func (t *toolbox) logs(w http.ResponseWriter, r *http.Request, s *session, c *command) {
	log, _, _ := s.read(c)
	switch reply := formatLog(r, log); {
	case r.URL.Query().Get("follow") == "true" && r.Header.Get("Upgrade") != "":
		t.follow(w, r, s, c)
	case reply["stdout"] != nil:
		emulator.JSON(w, http.StatusOK, reply)
	default:
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, reply["output"].(string))
	}
}

// follow replays the log from its start in slices of any size, and closes with no exit code.
func (t *toolbox) follow(w http.ResponseWriter, r *http.Request, s *session, c *command) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // it is closed already on the usual path
	ctx := conn.CloseRead(t.running)
	sent := 0
	for ctx.Err() == nil {
		log, _, ended := s.read(c)
		for slice := range slices.Chunk([]byte(log[sent:]), 1024) {
			_ = conn.Write(ctx, websocket.MessageBinary, slice) // a failure ends ctx
		}
		sent = len(log)
		if ended {
			_ = conn.Close(websocket.StatusNormalClosure, "")
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func input(w http.ResponseWriter, r *http.Request, s *session, c *command) {
	var asked struct{ Data string }
	_, code, ended := s.read(c)
	if !readBody(w, r, &asked) {
		return
	}
	if ended {
		message := fmt.Sprint("gone: command has already completed with exit code ", code)
		failToolbox(w, r, http.StatusGone, "GONE", message)
		return
	}
	const refused = "bad request: the input is empty, or the command takes none"
	if asked.Data == "" {
		failToolbox(w, r, http.StatusBadRequest, "BAD_REQUEST", refused)
		return
	}
	if err := s.sendInput(c, asked.Data); err != nil {
		failToolbox(w, r, http.StatusBadRequest, "BAD_REQUEST", refused)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}
