package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/openai/openai-go/v3/option"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
)

// scriptedModel gives each request the next of its steps.
type scriptedModel struct {
	mu       sync.Mutex
	steps    []step
	requests []modelRequest
}

type step func(w http.ResponseWriter, asked modelRequest)

type modelRequest struct {
	Messages []struct {
		Role      string
		Content   json.RawMessage
		ToolCalls []json.RawMessage `json:"tool_calls"`
	}
	Tools json.RawMessage
}

func (m *scriptedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var asked modelRequest
	_ = json.NewDecoder(r.Body).Decode(&asked)
	next := status(http.StatusBadRequest)
	m.mu.Lock()
	m.requests = append(m.requests, asked)
	if len(m.steps) > 0 {
		next, m.steps = m.steps[0], m.steps[1:]
	}
	m.mu.Unlock()
	w.Header().Set("Content-Type", "text/event-stream")
	next(w, asked)
}

func (m *scriptedModel) then(steps ...step) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.steps = append(m.steps, steps...)
}

func (m *scriptedModel) lastRequest() modelRequest {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.requests[len(m.requests)-1]
}

// shape describes a request's messages after the first, such as "user assistant(2) tool tool".
func (r modelRequest) shape() string {
	var roles []string
	for _, message := range r.Messages[1:] {
		role := message.Role
		if len(message.ToolCalls) > 0 {
			role += fmt.Sprintf("(%d)", len(message.ToolCalls))
		}
		roles = append(roles, role)
	}
	return strings.Join(roles, " ")
}

func (r modelRequest) text() string {
	var text string
	for _, message := range r.Messages {
		text += string(message.Content) + "\n"
	}
	return text
}

type object = map[string]any

func sendChunk(w http.ResponseWriter, delta object, finishReason any) {
	encoded, _ := json.Marshal(
		object{"id": "a", "choices": []object{{"index": 0, "delta": delta, "finish_reason": finishReason}}},
	)
	fmt.Fprintf(w, "data: %s\n\n", encoded)
	_ = http.NewResponseController(w).Flush()
}

func says(text string) step { return ends(text, "stop") }

func ends(text string, finishReason any) step {
	return func(w http.ResponseWriter, _ modelRequest) {
		sendChunk(w, object{"role": "assistant", "content": text}, finishReason)
	}
}

// saysSlowly sends the second part once resume is closed.
func saysSlowly(first, second string, resume <-chan struct{}) step {
	return func(w http.ResponseWriter, _ modelRequest) {
		sendChunk(w, object{"role": "assistant", "content": first}, nil)
		<-resume
		sendChunk(w, object{"content": second}, "stop")
	}
}

// calls takes a tool's name and its arguments for each call. As some servers do, it numbers them from zero.
func calls(namesAndArguments ...any) step {
	return func(w http.ResponseWriter, _ modelRequest) {
		for i := 0; i < len(namesAndArguments); i += 2 {
			arguments, _ := json.Marshal(namesAndArguments[i+1])
			function := object{"name": namesAndArguments[i], "arguments": string(arguments)}
			wanted := object{"index": i / 2, "id": fmt.Sprint("call_", i/2), "type": "function", "function": function}
			sendChunk(w, object{"role": "assistant", "tool_calls": []object{wanted}}, nil)
		}
		sendChunk(w, object{}, "tool_calls")
	}
}

func runs(command string) step { return calls("shell", object{"command": command}) }

func status(code int) step {
	return func(w http.ResponseWriter, _ modelRequest) {
		w.Header().Set("Retry-After-Ms", "1")
		http.Error(w, `{"error": {"message": "no, sk-test-key"}}`, code)
	}
}

// site is a running copy of the program.
type site struct {
	*testing.T
	settings
	script *scriptedModel
	url    string
	stop   func()
}

func newSite(t *testing.T, provider string) *site {
	NeedGNUTools(t)
	s := &site{T: t, script: new(scriptedModel)}
	server := httptest.NewServer(s.script)
	t.Cleanup(server.Close)
	s.settings = settings{
		dir:             t.TempDir(),
		provider:        testproviders.New(t, provider),
		maxRunning:      3,
		hasGateway:      true,
		model:           newModel("scripted", option.WithBaseURL(server.URL), option.WithAPIKey("sk-test-key")),
		shutdownTimeout: 15 * time.Second,
	}
	return s
}

// start returns a copy of s that is serving.
func (s site) start() *site {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(s)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- serve(ctx, listener, s.settings) }()
	s.url = "http://" + listener.Addr().String()
	s.stop = sync.OnceFunc(func() {
		cancel()
		http.DefaultClient.CloseIdleConnections()
		OK(s, <-done)
	})
	s.Cleanup(s.stop)
	return &s
}

func (s *site) try(method, path, body string) (int, string) {
	s.Helper()
	response, err := http.DefaultClient.Do(Must(http.NewRequest(method, s.url+path, strings.NewReader(body)))(s))
	OK(s, err)
	defer response.Body.Close()
	return response.StatusCode, string(Must(io.ReadAll(response.Body))(s))
}

func (s *site) do(method, path, body string) string {
	s.Helper()
	code, answer := s.try(method, path, body)
	if code != http.StatusOK {
		s.Fatalf("%s %s: %d %s", method, path, code, answer)
	}
	return answer
}

type page struct {
	Conversation conversation
	Changed      []entryView
	Queued       []string
}

func (s *site) look(id string) (p page) {
	s.Helper()
	OK(s, json.Unmarshal([]byte(s.do("GET", "/conversations/"+id, "")), &p))
	return p
}

// settled waits for a conversation's jobs, and returns its entries.
func (s *site) settled(id string) []entryView {
	s.Helper()
	Eventually(s, "the conversation to settle", func() bool { return !s.look(id).Conversation.Busy })
	return s.look(id).Changed
}

// post sends a message, and returns the conversation that it is in.
func (s *site) post(id string, m message) (in string) {
	s.Helper()
	OK(s, json.Unmarshal([]byte(s.do("POST", "/conversations/"+id+"/messages", string(Must(json.Marshal(m))(s)))), &in))
	return in
}

// say has the model take some steps for a message, and returns the last entry.
func (s *site) say(id, text string, steps ...step) entryView {
	s.Helper()
	s.script.then(steps...)
	s.post(id, message{Text: text})
	return last(s.settled(id))
}

func last(entries []entryView) entryView { return entries[len(entries)-1] }

func (s *site) file(id, name string) string {
	_, content := s.try("GET", "/conversations/"+id+"/files/"+name, "")
	return strings.TrimSpace(content)
}
