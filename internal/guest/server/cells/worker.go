//go:build linux

package cells

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/server/secrets"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// bootstrap takes the workspace off the path before it imports anything.
const bootstrap = `import sys
if sys.version_info < (3, 9): sys.exit("it is Python %d.%d, and cells need 3.9 or later" % sys.version_info[:2])
sys.path = [sys.argv[1]] + [path for path in sys.path if path]
import sandbind_worker
sandbind_worker.main()`

const (
	maxReport     = 1 << 20
	maxLateOutput = 16 << 10
	maxMessage    = 24 << 20
)

// worker is the process that has the variables.
type worker struct {
	runner   *Runner
	process  *proc.Process
	requests *os.File
	output   *proc.Pump
	filter   secrets.Filter
	// ready is closed once the variables have been loaded, at readyAt.
	ready   chan struct{}
	readyAt time.Time
	// gone is closed once it has ended, and its output and messages have been taken.
	gone chan struct{}
	// partial is the start of a message. Only the pump of messages uses it.
	partial []byte

	mu      sync.Mutex
	cell    *Cell // the one that is running
	reports chan json.RawMessage
	late    []byte
	// loading is the latest of so many steps of its start.
	loading string
	steps   int
	// isLeaving means that it has given its last result.
	isLeaving bool
}

// startEnv has no secret, since /proc shows it for as long as Python runs. Those come with each request.
func (r *Runner) startEnv(j job) proc.Env {
	// With another seed, a set of strings would have another order after each start. The first cell's variables
	// replace these in os.environ, so its children do not inherit the seed.
	env := proc.Env{"PYTHONHASHSEED": "0"}.With(j.env)
	known := r.secrets.Names()
	maps.DeleteFunc(env, func(_, value string) bool { return known[value] != "" })
	return env
}

func (r *Runner) startWorker(j job) (*worker, error) {
	stdin, stdinErr := os.Open(os.DevNull)
	output, stdout, outputErr := os.Pipe()
	theirRequests, requests, requestsErr := os.Pipe()
	messages, theirMessages, messagesErr := os.Pipe()
	theirs := []*os.File{stdin, stdout, stdout, theirRequests, theirMessages}
	defer proc.CloseAll(theirs...)
	var process *proc.Process
	err := errors.Join(stdinErr, outputErr, requestsErr, messagesErr)
	if err == nil {
		args := []string{j.Program, "-u", "-c", bootstrap, j.runtime}
		process, err = r.spawner.Start(proc.Command{Args: args, Env: r.startEnv(j), Dir: r.workspace, Files: theirs})
	}
	if err != nil {
		proc.CloseAll(output, requests, messages)
		return nil, err
	}

	w := &worker{
		runner:   r,
		process:  process,
		requests: requests,
		ready:    make(chan struct{}),
		gone:     make(chan struct{}),
	}
	w.filter = secrets.Filter{Known: r.secrets, Take: w.takeOutput}
	w.output = proc.NewPump(output, w.filter.Write)
	kept := r.memory.get()
	w.send(j, map[string]any{"unloadable": r.unloadable, "has_run": kept.HasRun, "untold": kept.Untold})
	go w.watchLoading()
	messagePump := proc.NewPump(messages, w.takeMessages)
	go func() {
		process.Wait()
		// A process that is saving the variables has a group of its own, and goes on.
		process.KillGroup()
		messagePump.Close()
		w.output.Close()
		w.output.Between(w.filter.Flush)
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
	w.send(j, map[string]any{"name": j.Name, "work": j.Work})
	return w.reports
}

// send adds a job's variables to a request.
func (w *worker) send(j job, request map[string]any) {
	request["environ"] = j.env
	request["secrets"] = w.runner.secrets.Names()
	go w.requests.Write(wire.Encode(request)) //nolint:errcheck // It fails only if the worker has died, which is seen.
}

// awaitLeaving keeps the next cell from a worker that has given its last result.
func (w *worker) awaitLeaving() {
	w.mu.Lock()
	isLeaving := w.isLeaving
	w.mu.Unlock()
	if isLeaving {
		stop := w.runner.spawner.AfterRunning(time.Minute, w.process.KillGroup)
		defer stop()
		<-w.gone
	}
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
			if message.Kind != "display" {
				w.output.Between(w.filter.Flush)
			}
			w.obey(message.Kind, message.Value)
		}
		w.partial = nil
	}
}

func (w *worker) obey(kind string, value json.RawMessage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	isStarting := !isClosed(w.ready)
	if kind != "display" && len(value) > maxReport {
		value = nil
	}
	switch {
	case isStarting && kind == "loading":
		_ = json.Unmarshal(value, &w.loading) // The runtime sends text.
		w.steps++
	case isStarting && kind == "ready":
		w.runner.memory.noteStart(value)
		w.readyAt = time.Now()
		close(w.ready)
	case w.cell != nil && kind == "display":
		w.cell.addDisplay(value)
	case w.cell != nil && (kind == "result" || kind == "last result"):
		w.runner.memory.noteRun()
		w.isLeaving = kind == "last result"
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

func (w *worker) stepsTaken() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.steps
}
