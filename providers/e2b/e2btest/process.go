package e2btest

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/sandbind/sandbind/internal/confine"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers/internal/emulator"
)

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type process struct {
	*confine.Process
	config processConfig
	tag    string

	ended chan struct{}
	end   emulator.Object // set before ended is closed

	mu        sync.Mutex
	listeners []*listener
	signalled bool
}

// listener is one stream on a process. It gets output only while attached, and a slow one stalls the process.
type listener struct {
	output chan emulator.Object
	gone   <-chan struct{}
}

// streaming serves an RPC whose reply is a process's events. An error comes in the last frame, under a 200.
func (d *daemon) streaming(find func(message, *listener, time.Duration) (*process, *rpcError)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Content-Type") != "application/connect+json" {
			w.WriteHeader(http.StatusUnsupportedMediaType)
			return
		}
		gone := make(chan struct{})
		defer close(gone)
		l := &listener{output: make(chan emulator.Object), gone: gone}
		milliseconds, _ := strconv.Atoi(r.Header.Get("Connect-Timeout-Ms"))
		timeout := time.Duration(milliseconds) * time.Millisecond

		var p *process
		asked, failure := d.readStreamRequest(r)
		if failure == nil {
			p, failure = find(asked, l, timeout)
		}
		w.Header().Set("Content-Type", "application/connect+json")
		if failure == nil {
			failure = d.relay(w, r, p, l, timeout)
		}
		if failure != nil {
			writeFrame(w, flagLastFrame, emulator.Object{"error": failure})
		} else {
			writeFrame(w, flagLastFrame, emulator.Object{})
		}
	}
}

// A frame of the Connect protocol is a byte of flags, a big-endian length of four bytes, and JSON.
const (
	frameHeaderSize = 5
	flagLastFrame   = 2
)

func (d *daemon) readStreamRequest(r *http.Request) (asked message, _ *rpcError) {
	asked.user, _, _ = r.BasicAuth()
	body, _ := io.ReadAll(io.LimitReader(r.Body, 4<<20))
	if failure := d.checkUser(r); failure != nil {
		return asked, failure
	}
	invalid := rpcErrorf("invalid_argument", "the request is not one frame of JSON")
	if len(body) < frameHeaderSize || int(binary.BigEndian.Uint32(body[1:])) != len(body)-frameHeaderSize {
		return asked, invalid
	}
	if err := json.Unmarshal(body[frameHeaderSize:], &asked); err != nil {
		return asked, invalid
	}
	return asked, nil
}

func writeFrame(w http.ResponseWriter, flags byte, message emulator.Object) {
	data, _ := json.Marshal(message)
	header := binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(data)))
	_, _ = w.Write(append(header, data...)) // it fails only if the client has gone
	_ = http.NewResponseController(w).Flush()
}

func (d *daemon) relay(
	w http.ResponseWriter,
	r *http.Request,
	p *process,
	l *listener,
	timeout time.Duration,
) *rpcError {
	send := func(kind string, event emulator.Object) {
		writeFrame(w, 0, emulator.Object{"event": emulator.Object{kind: event}})
	}
	send("start", emulator.Object{"pid": p.PID})
	interval := 90 * time.Second
	if seconds, _ := strconv.Atoi(r.Header.Get("Keepalive-Ping-Interval")); seconds > 0 {
		interval = time.Duration(seconds) * time.Second
	}
	var deadline <-chan time.Time
	if timeout > 0 {
		deadline = time.After(timeout)
	}
	for {
		select {
		case output := <-l.output:
			send("data", output)
		case <-time.After(interval):
			send("keepalive", emulator.Object{})
		case <-deadline:
			return rpcErrorf("deadline_exceeded", "context deadline exceeded")
		case <-p.ended:
			send("end", p.end)
			return nil
		case <-r.Context().Done():
			return nil // the process goes on
		}
	}
}

func (d *daemon) start(asked message, l *listener, timeout time.Duration) (*process, *rpcError) {
	config := asked.Process.processConfig
	started, err := d.startAs(cmp.Or(asked.user, d.machine.User), config)
	if errors.Is(err, confine.ErrNoDir) {
		return nil, rpcErrorf("invalid_argument", "cwd '%s' does not exist", d.abs(config.Cwd))
	}
	if err != nil {
		return nil, rpcErrorf("invalid_argument", "error starting process '%s %v': %v", config.Cmd, config.Args, err)
	}
	p := &process{
		Process:   started,
		config:    config,
		tag:       asked.Tag,
		ended:     make(chan struct{}),
		listeners: []*listener{l},
	}
	if asked.Stdin != nil && !*asked.Stdin {
		_ = p.Stdin.Close()
	}
	d.mu.Lock()
	d.processes = append(d.processes, p)
	d.mu.Unlock()
	go d.supervise(p, timeout)
	return p, nil
}

func (d *daemon) startAs(user string, config processConfig) (*confine.Process, error) {
	dir := d.abs(config.Cwd)
	if _, inRootsHome := providerkit.Below("/root", dir); inRootsHome && user != "root" {
		return nil, &fs.PathError{Op: "fork/exec", Path: config.Cmd, Err: syscall.EACCES}
	}
	env := map[string]string{"USER": user, "LOGNAME": user}
	maps.Copy(env, config.Envs)
	return d.machine.Start(confine.Command{
		Argv:         append([]string{config.Cmd}, config.Args...),
		Env:          env,
		Dir:          dir,
		ForeignPipes: user != "root",
	})
}

// supervise reports a process's end once its streams have closed, which a child can delay. For a process that was
// signalled it does not wait.
func (d *daemon) supervise(p *process, timeout time.Duration) {
	defer p.Close()
	if timeout > 0 {
		timer := time.AfterFunc(timeout, func() { _ = d.signal(p, "KILL") })
		defer timer.Stop()
	}
	var pumps sync.WaitGroup
	for name, pipe := range map[string]*os.File{"stdout": p.Stdout, "stderr": p.Stderr} {
		publish := providerkit.WriterFunc(func(data []byte) (int, error) {
			p.publish(emulator.Object{name: slices.Clone(data)})
			return len(data), nil
		})
		pumps.Go(func() { _, _ = providerkit.Feed(publish, pipe, 32<<10) })
	}
	code := p.Wait()
	p.mu.Lock()
	if p.signalled {
		p.Close()
	}
	p.mu.Unlock()
	pumps.Wait()
	// bubblewrap reports a signal as a shell does.
	status := fmt.Sprint("exit status ", code)
	switch {
	case code > 128 && code < 160:
		name := "signal: " + syscall.Signal(code-128).String()
		p.end = emulator.Object{"exitCode": -1, "status": name, "error": name}
	case code == 0:
		p.end = emulator.Object{"exited": true, "status": status}
	default:
		p.end = emulator.Object{"exitCode": code, "exited": true, "status": status, "error": status}
	}
	close(p.ended)
}

func (p *process) publish(output emulator.Object) {
	p.mu.Lock()
	listeners := p.listeners
	p.mu.Unlock()
	for _, l := range listeners {
		select {
		case l.output <- output:
		case <-l.gone:
		}
	}
}

func (p *process) alive() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (d *daemon) find(asked message, endedToo bool) (*process, *rpcError) {
	d.mu.Lock()
	defer d.mu.Unlock()
	selector := asked.Process
	for _, p := range slices.Backward(d.processes) {
		selected := p.PID == selector.PID || (selector.Tag != "" && p.tag == selector.Tag)
		if selected && (endedToo || p.alive()) {
			return p, nil
		}
	}
	if selector.Tag != "" {
		return nil, rpcErrorf("not_found", "process with tag %s not found", selector.Tag)
	}
	return nil, rpcErrorf("not_found", "process with pid %d not found", selector.PID)
}

func (d *daemon) reattach(asked message, l *listener, _ time.Duration) (*process, *rpcError) {
	p, failure := d.find(asked, true)
	if failure == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.listeners = append(slices.Clone(p.listeners), l)
	}
	return p, failure
}

func (d *daemon) list(message) (emulator.Object, *rpcError) {
	d.mu.Lock()
	defer d.mu.Unlock()
	reply := emulator.Object{}
	var listed []emulator.Object
	for _, p := range d.processes {
		if !p.alive() {
			continue
		}
		entry := emulator.Object{"config": p.config, "pid": p.PID}
		if p.tag != "" {
			entry["tag"] = p.tag
		}
		listed = append(listed, entry)
		reply["processes"] = listed
	}
	return reply, nil
}

func (d *daemon) onProcess(asked message, do func(*process) *rpcError) (emulator.Object, *rpcError) {
	p, failure := d.find(asked, false)
	if failure == nil {
		failure = do(p)
	}
	return emulator.Object{}, failure
}

func (d *daemon) sendInput(asked message) (emulator.Object, *rpcError) {
	return d.onProcess(asked, func(p *process) *rpcError {
		if _, err := p.Stdin.Write(asked.Input.Stdin); err != nil {
			return rpcErrorf("internal", "error writing to stdin: stdin not enabled or closed")
		}
		return nil
	})
}

func (d *daemon) closeStdin(asked message) (emulator.Object, *rpcError) {
	return d.onProcess(asked, func(p *process) *rpcError {
		_ = p.Stdin.Close()
		return nil
	})
}

func (d *daemon) sendSignal(asked message) (emulator.Object, *rpcError) {
	return d.onProcess(asked, func(p *process) *rpcError {
		name, known := map[string]string{"SIGNAL_SIGKILL": "KILL", "SIGNAL_SIGTERM": "TERM"}[asked.Signal]
		if !known {
			return rpcErrorf("unimplemented", "invalid signal: %s", asked.Signal)
		}
		if err := d.signal(p, name); err != nil {
			return rpcErrorf("internal", "error sending signal: %v", err)
		}
		return nil
	})
}

// signal reaches one process, and not its children.
func (d *daemon) signal(p *process, name string) error {
	p.mu.Lock()
	p.signalled = true
	p.mu.Unlock()
	return d.machine.Kill(name, p.PID)
}
