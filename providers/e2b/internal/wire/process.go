package wire

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

// Process is what to start.
type Process struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// NewProcess returns the process that runs a program in a directory.
func NewProcess(p shell.Program, dir string) Process {
	return Process{Cmd: p.Argv[0], Args: p.Argv[1:], Envs: p.Env, Cwd: dir}
}

// Event is one message about a process. A keep-alive has no field set.
type Event struct {
	Start *struct{ PID int }
	Data  struct{ Stdout, Stderr []byte }
	End   *End
}

// End is how a process ended. Zero values are left out on the wire.
type End struct {
	ExitCode int
	Exited   bool
	Status   string
}

// signals lists Linux's descriptions of signals 1 to 31, which are all that envd tells of one.
var signals = []string{
	"hangup", "interrupt", "quit", "illegal instruction", "trace/breakpoint trap", "aborted", "bus error",
	"floating point exception", "killed", "user defined signal 1", "segmentation fault", "user defined signal 2",
	"broken pipe", "alarm clock", "terminated", "stack fault", "child exited", "continued", "stopped (signal)",
	"stopped", "stopped (tty input)", "stopped (tty output)", "urgent I/O condition", "CPU time limit exceeded",
	"file size limit exceeded", "virtual timer expired", "profiling timer expired", "window changed", "I/O possible",
	"power failure", "bad system call",
}

// Code returns the exit code as a shell would report it, or 255 for a signal that is not known.
func (e End) Code() int {
	if e.Exited || e.ExitCode > 0 {
		return e.ExitCode
	}
	name := strings.TrimSuffix(strings.TrimPrefix(e.Status, "signal: "), " (core dumped)")
	if i := slices.Index(signals, name); i >= 0 {
		return 129 + i
	}
	return 255
}

// Start starts a process, once. Closing the stream does not stop it.
func (e Envd) Start(ctx context.Context, process Process, stdin bool) (*Stream, error) {
	// Left out, stdin would mean true.
	message, err := json.Marshal(map[string]any{"process": process, "stdin": stdin})
	if err != nil {
		return nil, err
	}
	req := e.request(http.MethodPost, "/process.Process/Start")
	req.Bytes = append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	req.Secrets = slices.AppendSeq(req.Secrets, maps.Values(process.Envs))
	req.Header.Set("Content-Type", "application/connect+json")
	// An interval of zero would crash envd.
	req.Header.Set("Keepalive-Ping-Interval", strconv.Itoa(max(1, int(e.Client.Stall/3/time.Second))))
	resp, err := e.Client.Open(ctx, req) //nolint:bodyclose // the stream owns the body
	if err != nil {
		return nil, err
	}
	redact := func(text string) string { return e.Client.Redact(text, req.Secrets) }
	return &Stream{body: resp.Body, redact: redact}, nil
}

// SendInput writes to a process's stdin.
func (e Envd) SendInput(ctx context.Context, pid int, data []byte) error {
	body := map[string]any{"process": map[string]int{"pid": pid}, "input": map[string][]byte{"stdin": data}}
	return e.unary(ctx, "/process.Process/SendInput", body, &struct{}{})
}

// CloseStdin needs envd 0.5.2.
func (e Envd) CloseStdin(ctx context.Context, pid int) error {
	body := map[string]any{"process": map[string]int{"pid": pid}}
	return e.unary(ctx, "/process.Process/CloseStdin", body, &struct{}{})
}

// Stream decodes the Connect protocol's frames: a flag byte, a big-endian length, and JSON.
type Stream struct {
	body   io.ReadCloser
	redact func(string) string
	frame  []byte
}

const (
	maxFrame      = 4 << 20 // envd sends at most 32 KiB of output in one
	flagLastFrame = 2
)

// quotedCommand is long enough to push the cause, which follows it, out of an error's text.
var quotedCommand = regexp.MustCompile(`(?s)^error starting process '.*': `)

// Next returns the next event, or io.EOF after a last frame with no error. An error in that frame is a
// *rest.Error with the status 200.
func (s *Stream) Next() (Event, error) {
	var header [5]byte
	if _, err := io.ReadFull(s.body, header[:]); err != nil {
		return Event{}, cut(err)
	}
	size := int(binary.BigEndian.Uint32(header[1:]))
	if header[0]&^flagLastFrame != 0 || size < 0 || size > maxFrame {
		return Event{}, fmt.Errorf("the stream has a frame with flags %#x and length %d", header[0], size)
	}
	s.frame = slices.Grow(s.frame[:0], size)[:size]
	if _, err := io.ReadFull(s.body, s.frame); err != nil {
		return Event{}, cut(err)
	}
	var message struct {
		Event Event
		Error *struct{ Code, Message string }
	}
	switch {
	case json.Unmarshal(s.frame, &message) != nil:
		return Event{}, errors.New("the stream has a frame that is not the JSON expected")
	case header[0] != flagLastFrame:
		return message.Event, nil
	case message.Error != nil:
		text := s.redact(quotedCommand.ReplaceAllString(message.Error.Message, "error starting process: "))
		return Event{}, &rest.Error{Status: http.StatusOK, Structured: true, Code: message.Error.Code, Message: text}
	}
	return Event{}, io.EOF
}

// AwaitStart returns the process's ID. The error is a *rest.Error.
func (s *Stream) AwaitStart() (pid int, _ error) {
	for {
		event, err := s.nextBeforeEnd()
		if err != nil {
			return 0, err
		}
		if event.Start != nil {
			return event.Start.PID, nil
		}
	}
}

// Copy passes output on until the process ends, or with a nil End until done is true. Any error but a writer's is a
// *rest.Error.
func (s *Stream) Copy(stdout, stderr io.Writer, done func() bool) (*End, error) {
	for !done() {
		event, err := s.nextBeforeEnd()
		if err != nil || event.End != nil {
			return event.End, err
		}
		if _, err := stdout.Write(event.Data.Stdout); err != nil {
			return nil, err
		}
		if _, err := stderr.Write(event.Data.Stderr); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (s *Stream) nextBeforeEnd() (Event, error) {
	switch event, err := s.Next(); {
	case errors.Is(err, io.EOF):
		return Event{}, &rest.Error{Message: "the stream ended before the command did"}
	case err != nil:
		return Event{}, rest.Failure(err)
	default:
		return event, nil
	}
}

// Drain drops the rest of the stream, so that its connection can be used again.
func (s *Stream) Drain() { _, _ = io.Copy(io.Discard, s.body) }

// Close drops the stream.
func (s *Stream) Close() { _ = s.body.Close() }

func cut(err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("the stream was cut: %w", err)
}
