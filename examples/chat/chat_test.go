package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers/daytona/daytonatest"
	"github.com/sandbind/sandbind/providers/e2b/e2btest"
)

// server is one copy of the program.
type server struct {
	*testing.T
	addr string
	stop func()
}

func onLocal(t *testing.T) settings {
	NeedBubblewrap(t)
	NeedProgram(t, "/usr/bin/python3")
	s := settings{dir: t.TempDir(), provider: "local", maxRunning: 3, shutdownTimeout: time.Minute}
	t.Cleanup(func() { _ = os.RemoveAll(filepath.Join(s.dir, "sandboxes")) }) // which ends their processes
	return s
}

func start(t *testing.T, addr string, s settings) server {
	listener := Must(net.Listen("tcp", addr))(t)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- serve(ctx, listener, s) }()
	stop := sync.OnceFunc(func() {
		http.DefaultClient.CloseIdleConnections()
		cancel()
		OK(t, <-done)
	})
	t.Cleanup(stop)
	running := server{t, listener.Addr().String(), stop}
	running.ok("GET /conversations", "")
	return running
}

func (s server) send(request, body string, header ...string) (status int, answer string) {
	s.Helper()
	method, path, _ := strings.Cut(request, " ")
	req := Must(http.NewRequest(method, "http://"+s.addr+path, strings.NewReader(body)))(s)
	if len(header) > 0 && header[0] == "Host" {
		req.Host = header[1]
	} else if len(header) > 0 {
		req.Header.Set(header[0], header[1])
	}
	resp := Must(http.DefaultClient.Do(req))(s) //nolint:bodyclose // just below
	defer resp.Body.Close()
	return resp.StatusCode, string(Must(io.ReadAll(resp.Body))(s))
}

func (s server) ok(request, body string) string {
	s.Helper()
	status, answer := s.send(request, body)
	Equal(s, request+": "+answer, status, http.StatusOK)
	return answer
}

func (s server) post(id string, m message) (in string) {
	s.Helper()
	OK(s, json.Unmarshal([]byte(s.ok("POST /conversations/"+id+"/messages", string(Must(json.Marshal(m))(s)))), &in))
	return in
}

// await returns a conversation's entries, and their text, once that has the given one, or with none once it is idle.
func (s server) await(id, text string) (entries []entry, all string) {
	s.Helper()
	Eventually(s, "the conversation to show "+text, func() bool {
		var state struct {
			Conversation conversation
			Changed      []entry
		}
		OK(s, json.Unmarshal([]byte(s.ok("GET /conversations/"+id+"/history", "")), &state))
		entries, all = state.Changed, ""
		for _, e := range entries {
			all += e.Kind + ": " + e.Text
			if e.Result != nil {
				all += e.Result.Text
			}
			all += "\n"
		}
		return text == "" && !state.Conversation.Busy || text != "" && strings.Contains(all, text)
	})
	return entries, all
}

// turn returns the conversation's text after a message.
func (s server) turn(id string, m message) string {
	s.Helper()
	_, all := s.await(s.post(id, m), "")
	return all
}

// scriptedModel runs the user's message as a cell, and then repeats the result.
func scriptedModel(t *testing.T) model {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ Messages []modelMessage }
		if err := json.NewDecoder(r.Body).
			Decode(&asked); err != nil || r.Header.Get("Authorization") != "Bearer test-key" ||
			r.URL.Path != "/v1/chat/completions" {
			t.Errorf("the model was asked at %s: %v", r.URL, err)
		}
		last := asked.Messages[len(asked.Messages)-1]
		answer := modelMessage{Content: "It says: " + last.Content}
		if last.Content == "fail" {
			w.WriteHeader(http.StatusInternalServerError)
		} else if last.Role == "user" {
			call := modelCall{ID: "call-0"}
			call.Function.Name, call.Function.Arguments = "run_python", string(
				Must(json.Marshal(map[string]string{"code": last.Content}))(t),
			)
			answer = modelMessage{ToolCalls: []modelCall{call}}
		}
		_ = writeJSON(w, map[string]any{"choices": []any{map[string]any{"message": answer}}})
	}))
	t.Cleanup(api.Close)
	return model{address: api.URL + "/v1/", key: "test-key"}
}

func TestAModelsConversationOnTwoCopies(t *testing.T) {
	for _, kind := range []string{"docker", "e2b", "daytona"} {
		t.Run(kind, func(t *testing.T) {
			s := onLocal(t)
			s.provider, s.model = kind, scriptedModel(t)
			switch kind {
			case "docker":
				testdocker.Need(t)
				s.template = testdocker.Image
			case "e2b":
				emulator := Must(e2btest.New(e2btest.Config{}))(t)
				t.Cleanup(func() { OK(t, emulator.Close()) })
				for name, value := range map[string]string{"E2B_API_KEY": e2btest.APIKey, "E2B_API_URL": emulator.URL, "E2B_SANDBOX_URL": emulator.URL, "E2B_DOMAIN": "e2b.test"} {
					t.Setenv(name, value)
				}
			case "daytona":
				emulator := Must(daytonatest.New(daytonatest.Config{}))(t)
				t.Cleanup(func() { OK(t, emulator.Close()) })
				t.Setenv("DAYTONA_API_KEY", daytonatest.APIKey)
				t.Setenv("DAYTONA_API_URL", emulator.URL)
			}
			one, two := start(t, "127.0.0.1:0", s), start(t, "127.0.0.1:0", s)
			defer one.ok("DELETE /conversations/a", "")
			one.ok("PUT /conversations/a/files/data/sales.csv", "3\n4\n")
			Contains(
				t,
				one.turn("a", message{Text: "total = sum(map(int, open('data/sales.csv')))\ntotal"}),
				"assistant: It says: 7",
			)

			one.post(
				"a",
				message{Text: "total += 1\nopen('partial', 'w').close()\nprint('begun', total)\nwhile True: pass"},
			)
			entries, _ := two.await("a", "begun 8")
			status, _ := two.send("POST /conversations/a/messages", `{"text": "1"}`)
			Equal(t, "a second message meanwhile", status, http.StatusConflict)
			two.ok("POST /conversations/a/stop", "")
			_, all := two.await("a", "")
			Contains(
				t,
				all+two.ok("GET /conversations/a/tree", ""),
				"problem: Stopped.",
				`"partial"`,
				`"data/sales.csv"`,
			)

			all = two.turn(
				"a",
				message{Text: "import os; total, os.path.exists('partial')", Edits: entries[len(entries)-2].ID},
			)
			Contains(t, all, "came back: total", "(7, False)")
			Equal(t, "the edited message in "+all, strings.Contains(all, "begun"), false)
			Contains(t, one.turn("a", message{Text: "fail"}), "The model did not answer")
			Equal(t, "a download", one.ok("GET /conversations/a/files/data/sales.csv", ""), "3\n4\n")
		})
	}
}

func TestTheRoutesForScriptsAndRefusals(t *testing.T) {
	t.Parallel()
	s := start(t, "127.0.0.1:0", onLocal(t))
	Equal(t, "a new conversation", s.ok("GET /conversations/a", ""), `{"files":null}`+"\n")
	Equal(
		t,
		"a run",
		s.ok(
			"POST /conversations/a/run",
			`{"language": "shell", "code": "echo 1 | tee out .hidden; echo 2 >&2; exit 3"}`,
		),
		"1\n2\n\n[exit code 3]",
	)
	Equal(t, "its files", s.ok("GET /conversations/a", ""), `{"files":["out"]}`+"\n")
	status, _ := s.send("GET /conversations/unknown/files/x", "")
	Contains(
		t,
		fmt.Sprint(status, s.ok("GET /conversations", "")),
		`404{"conversations":[{"id":"a","title":"","busy":false,"revision":0}]`,
	)
	for _, c := range []struct {
		request, header, body string
		want                  int
		says                  string
	}{
		{"POST /conversations/a/run", "Origin https://elsewhere.example", "", 403, ""},
		{"GET /conversations/a", "Sec-Fetch-Site same-site", "", 403, ""},
		{"GET /", "Host rebound.example:80", "", 403, ""},
		{"PUT /conversations/a/files/..%2Fx", "", "", 400, ""},
		{"GET /conversations/a%0Ab/files/x", "", "", 400, ""},
		{"POST /conversations/a/run", "", `{"language":"perl"}`, 400, ""},
		{"POST /conversations/a/messages", "", `{"text":"there is no model"}`, 400, ""},
		{"POST /conversations/a/messages", "", `{"text":"1", "tool":"run_python", "edits":99}`, 404, "cannot be edited"},
		{"POST /conversations/a/run", "", strings.Repeat(" ", maxCode+1), 413, "64 KiB"},
		{"GET /conversations/a/files/absent", "", "", 404, ""},
		{"DELETE /conversations/a", "", "", 200, ""},
		{"PUT /conversations/a/files/late", "", "", 410, "deleted"},
		{"GET /conversations/a/history", "", "", 410, "deleted"},
	} {
		status, answer := s.send(c.request, c.body, strings.Fields(c.header)...)
		Equal(t, c.request, status, c.want)
		Contains(t, answer, c.says)
	}
}

func TestTheCapAFailedBackupAndAMissingFolder(t *testing.T) {
	t.Parallel()
	settings := onLocal(t)
	settings.maxRunning = 1
	s := start(t, "127.0.0.1:0", settings)
	s.turn("a", message{Tool: "shell", Text: "echo kept >note"})
	s.post("b", message{Tool: "shell", Text: "echo be''gun; sleep 300"})
	s.await("b", "begun")
	Contains(
		t,
		s.turn("a", message{Tool: "shell", Text: "true"})+s.ok("GET /conversations", ""),
		"you may run (1) are in use",
		`"running":1`,
	)
	s.ok("DELETE /conversations/b", "")

	OK(t, os.RemoveAll(filepath.Join(settings.dir, "sandboxes")))
	Contains(t, s.turn("a", message{Tool: "shell", Text: "true"}), "must be mended and started again")
	s.stop()
	s = start(t, "127.0.0.1:0", settings)
	Contains(t, s.turn("a", message{Tool: "shell", Text: "true"}), errUnreachable.message)
	s.ok("POST /conversations/a/recover", "")
	Contains(t, s.turn("a", message{Tool: "shell", Text: "cat note"}), "kept\n[Exit code 0.]")

	backups := filepath.Join(settings.dir, "backups")
	OK(t, os.RemoveAll(backups))
	OK(t, os.WriteFile(backups, nil, 0o644))
	Contains(t, s.turn("a", message{Tool: "shell", Text: "echo $((6 * 7))"}), "could not be backed up", "42")
}

func TestAShutdownLetsATurnFinishOrSavesIt(t *testing.T) {
	t.Parallel()
	settings := onLocal(t)
	s := start(t, "127.0.0.1:0", settings)
	other := start(t, "127.0.0.1:0", settings)
	s.post("a", message{Tool: "shell", Text: "echo be''gun; until [ -e go ]; do sleep 0.05; done; echo fin''ished"})
	s.await("a", "begun")
	go s.stop()
	Eventually(t, "it to stop listening", func() bool {
		conn, err := net.Dial("tcp", s.addr)
		return err != nil || conn.Close() != nil
	})
	other.ok("PUT /conversations/a/files/go", "")
	s.stop()
	_, all := other.await("a", "")
	Contains(t, all, "finished")

	settings.shutdownTimeout = 0
	hasty := start(t, "127.0.0.1:0", settings)
	hasty.post("a", message{Tool: "shell", Text: "touch work secret; chmod 0 secret; echo wor''king; sleep 300"})
	hasty.await("a", "working")
	hasty.stop()
	_, all = other.await("a", "")
	Contains(t, all+other.ok("GET /conversations/a/tree", ""), "was shut down", `"work"`, `Not backed up: "secret"`)

	other.post("a", message{Tool: "shell", Text: "sleep 300"})
	other.ok("POST /conversations/a/stop", "") // before it has its lease
	_, all = other.await("a", "")
	Contains(t, all, "problem: Stopped.")
}
