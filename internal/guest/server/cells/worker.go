//go:build linux

package cells

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// bootstrap takes the workspace off the path before it imports anything.
const bootstrap = `import sys
if sys.version_info < (3, 9): sys.exit("it is Python %d.%d, and cells need 3.9 or later" % sys.version_info[:2])
sys.path = [sys.argv[1]] + [path for path in sys.path if path]
import sandbind_worker
sandbind_worker.main(sys.argv[2:])`

const (
	// maxSilence is how long a worker that is starting may go without a message.
	maxSilence    = 2 * time.Minute
	maxLateOutput = 16 << 10
	maxMessage    = 24 << 20
)

// worker is the process that has the variables.
type worker struct {
	spawner  *proc.Spawner
	process  *proc.Process
	requests *os.File
	output   *proc.Pump
	silence  *time.Timer
	// ready is closed once the variables have been loaded, at readyAt.
	ready   chan struct{}
	readyAt time.Time
	// gone is closed once it has ended, and its output and messages have been taken.
	gone chan struct{}
	// partial is the start of a message. Only the pump of messages uses it.
	partial []byte

	mu        sync.Mutex
	cell      *Cell // the one that is running
	reports   chan json.RawMessage
	late      []byte
	loading   string
	restart   json.RawMessage
	restartID string
}

func startWorker(spawner *proc.Spawner, j job, workspace string, unloadable []string) (*worker, error) {
	stdin, stdinErr := os.Open(os.DevNull)
	output, stdout, outputErr := os.Pipe()
	theirRequests, requests, requestsErr := os.Pipe()
	messages, theirMessages, messagesErr := os.Pipe()
	theirs := []*os.File{stdin, stdout, stdout, theirRequests, theirMessages}
	defer proc.CloseAll(theirs...)
	var process *proc.Process
	err := errors.Join(stdinErr, outputErr, requestsErr, messagesErr)
	if err == nil {
		args := append([]string{j.Program, "-u", "-c", bootstrap, j.runtime}, unloadable...)
		process, err = spawner.Start(proc.Command{Args: args, Env: j.env, Dir: workspace, Files: theirs})
	}
	if err != nil {
		proc.CloseAll(output, requests, messages)
		return nil, err
	}

	w := &worker{
		spawner:  spawner,
		process:  process,
		requests: requests,
		ready:    make(chan struct{}),
		gone:     make(chan struct{}),
	}
	w.silence = time.AfterFunc(maxSilence, process.KillGroup)
	w.output = proc.NewPump(output, w.takeOutput)
	messagePump := proc.NewPump(messages, w.takeMessages)
	go func() {
		process.Wait()
		w.silence.Stop()
		// A process that is saving the variables has a group of its own, and goes on.
		process.KillGroup()
		messagePump.Close()
		w.output.Close()
		proc.CloseAll(requests)
		close(w.gone)
	}()
	return w, nil
}

// begin sends a cell, and returns the channel on which its report will come.
func (w *worker) begin(c *Cell, j job) <-chan json.RawMessage {
	w.output.Drain()
	w.mu.Lock()
	defer w.mu.Unlock()
	c.setLateOutput(w.late)
	w.late = nil
	w.cell = c
	w.reports = make(chan json.RawMessage, 1)
	request := wire.Encode(map[string]any{"name": j.Name, "work": j.Work, "environ": j.env})
	go w.requests.Write(request) //nolint:errcheck // It fails only if the worker has died, which is seen.
	return w.reports
}

func (w *worker) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cell = nil
}

func (w *worker) takeOutput(data []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cell != nil {
		w.cell.addOutput(data)
		return
	}
	w.late = append(w.late, data...)
	if excess := len(w.late) - maxLateOutput; excess > 0 {
		w.late = append(w.late[:0], w.late[excess:]...)
	}
}

func (w *worker) takeLateOutput() []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	late := w.late
	w.late = nil
	return late
}

// takeMessages passes over what is no message, since a cell can write to the pipe too.
func (w *worker) takeMessages(data []byte) {
	for part := range bytes.Lines(data) {
		if len(w.partial) <= maxMessage {
			w.partial = append(w.partial, part...)
		}
		if !bytes.HasSuffix(part, []byte("\n")) {
			continue
		}
		var message struct {
			Kind  string
			Value json.RawMessage
		}
		if json.Unmarshal(w.partial, &message) == nil {
			w.output.Drain() // What was printed before a message comes before it.
			w.obey(message.Kind, message.Value)
		}
		w.partial = nil
	}
}

func (w *worker) obey(kind string, value json.RawMessage) {
	const maxReport = 1 << 20
	w.mu.Lock()
	defer w.mu.Unlock()
	isStarting := !isClosed(w.ready)
	if kind != "display" && len(value) > maxReport {
		value = nil
	}
	switch {
	case isStarting && kind == "loading":
		_ = json.Unmarshal(value, &w.loading) // The runtime sends text.
		w.silence.Reset(maxSilence)
	case isStarting && kind == "ready":
		w.silence.Stop()
		if len(value) > 0 && string(value) != "null" {
			w.restart = value
			w.restartID = disk.RandomName()
		}
		w.readyAt = time.Now()
		close(w.ready)
	case w.cell != nil && kind == "display":
		w.cell.addDisplay(value)
	case w.cell != nil && kind == "result":
		w.cell = nil
		w.reports <- value
	}
}

// lastLoading returns the variable that it was last known to be loading.
func (w *worker) lastLoading() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.loading
}

func (w *worker) untoldRestart() (id string, restart json.RawMessage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.restartID, w.restart
}

func (w *worker) acknowledge(restartID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if restartID == w.restartID {
		w.restartID = ""
		w.restart = nil
	}
}
