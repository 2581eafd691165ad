//go:build linux

package table

import (
	"fmt"
	"os"
	"path"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/server/secrets"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	// childTime is how long a command's children may outlast it. It lets a "tee" finish.
	childTime = 500 * time.Millisecond
	// timeoutGrace follows the SIGTERM at a time limit.
	timeoutGrace = 2 * time.Second
	// A service that stays up for recoverAfter starts counting its crashes afresh.
	recoverAfter = 30 * time.Second
	maxPause     = time.Minute

	terminalRows, terminalColumns = 50, 200
)

// run is one try at a process's command.
type run struct {
	process *proc.Process
	output  *proc.Pump
	filter  *secrets.Filter
	input   *input // nil if it takes none
	// exitCode is set once the command's own process has ended.
	exitCode *int
}

// begin starts a try. The table's lock is held.
func (e *Entry) begin(l Launch) error {
	output, in, theirs, err := openStreams(l.Spec)
	if err != nil {
		return err
	}
	defer proc.CloseAll(theirs...)
	args := l.Spec.Args
	if l.Spec.Shell != "" {
		args = []string{"/bin/sh", "-c", l.Spec.Shell}
	}
	dir := l.Spec.Dir
	if !path.IsAbs(dir) {
		dir = path.Join(e.table.workspace, dir)
	}
	process, err := e.table.spawner.Start(proc.Command{
		Args:     args,
		Env:      l.Env.With(l.Spec.Env),
		Dir:      dir,
		Files:    theirs,
		Terminal: l.Spec.Terminal,
		Enters:   l.Enters,
	})
	if err != nil {
		proc.CloseAll(output)
		in.discard()
		return err
	}
	filter := &secrets.Filter{Take: e.Log.Append}
	if l.Masked || l.Service {
		filter.Known = e.table.secrets
	}
	e.run = &run{process: process, output: proc.NewPump(output, filter.Write), filter: filter, input: in}
	e.record.State = wire.Running
	return nil
}

// openStreams returns our ends of a command's streams, and its own three.
func openStreams(spec wire.Spec) (output *os.File, _ *input, theirs []*os.File, _ error) {
	if spec.Terminal {
		ours, terminal, err := proc.OpenTerminal(terminalRows, terminalColumns)
		return ours, newInput(ours, true), []*os.File{terminal, terminal, terminal}, err
	}
	output, stdout, err := os.Pipe()
	if err != nil {
		return nil, nil, nil, err
	}
	var in *input
	var stdin *os.File
	if spec.Input {
		var ours *os.File
		stdin, ours, err = os.Pipe()
		in = newInput(ours, false)
	} else {
		stdin, err = os.Open(os.DevNull)
	}
	if err != nil {
		proc.CloseAll(output, stdout)
		return nil, nil, nil, err
	}
	return output, in, []*os.File{stdin, stdout, stdout}, nil
}

// supervise looks after a process that has begun, until its last try has ended.
func (e *Entry) supervise(l Launch) {
	if l.Timeout > 0 {
		stop := e.table.spawner.AfterRunning(l.Timeout, e.timeOut)
		defer stop()
	}
	for {
		began := time.Now()
		code := e.awaitRun(l)
		if !l.Service || !e.restart(l, code, time.Since(began)) {
			e.finish(code)
			return
		}
	}
}

// awaitRun returns a try's exit code, once its children have ended too.
func (e *Entry) awaitRun(l Launch) int {
	const cannotRun = 126
	r, _ := e.current()
	if r == nil {
		return cannotRun
	}
	code := proc.ExitCode(r.process.Wait())
	if l.AwaitsChildren {
		e.awaitChildren(r, code)
	}
	_, graceEnds := e.current()
	if !r.process.AwaitEnd(time.Now().Add(max(childTime, time.Until(graceEnds)))) {
		r.process.Kill()
	}
	r.output.Close()
	r.output.Between(r.filter.Flush)
	r.input.discard()
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	e.run = nil
	return code
}

// awaitChildren returns once they have ended, or are to be stopped.
func (e *Entry) awaitChildren(r *run, code int) {
	const longestPause = time.Second / 2
	e.table.mu.Lock()
	r.exitCode = &code
	e.table.mu.Unlock()
	for pause := time.Millisecond; r.process.IsAlive(); pause = min(2*pause, longestPause) {
		select {
		case <-e.stopping:
			return
		case <-time.After(pause):
		}
	}
}

// OwnExitCode returns that of a command which is waiting for its children, or nil.
func (e *Entry) OwnExitCode() *int {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	if e.run == nil {
		return nil
	}
	return e.run.exitCode
}

func (e *Entry) current() (_ *run, graceEnds time.Time) {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	return e.run, e.graceEnds
}

// restart begins a service's next try after a pause, and reports false if it is stopped first.
func (e *Entry) restart(l Launch, code int, lasted time.Duration) bool {
	select {
	case <-time.After(e.noteCrash(code, lasted)):
	case <-e.stopping:
	}
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	if e.isStopping() {
		return false
	}
	if err := e.begin(l); err != nil {
		e.Log.Append(fmt.Appendf(nil, "[The service cannot be started: %v.]\n", err))
	}
	return true
}

func (e *Entry) noteCrash(code int, lasted time.Duration) (pause time.Duration) {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	if lasted >= recoverAfter {
		e.crashes = 0
	}
	pause = min(time.Second<<min(e.crashes, 6), maxPause)
	e.crashes++
	e.recoveredAt = time.Now().Add(pause + recoverAfter)
	e.record.State = wire.Restarting
	e.record.ExitCode = code
	return pause
}

func (e *Entry) finish(code int) {
	e.Log.Close()
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	e.record.State = wire.Exited
	if e.isStopping() {
		e.record.State = wire.Stopped
	}
	e.record.ExitCode = code
	e.record.EndedAt = time.Now().UTC()
	e.record.OutputSize = e.Log.Size()
	e.keep()
	close(e.ended)
}

func (e *Entry) isStopping() bool { return !e.graceEnds.IsZero() }

func (e *Entry) timeOut() {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	if !e.isStopping() && !e.record.State.Ended() {
		e.record.TimedOut = true
		e.stopLocked(timeoutGrace)
	}
}

// Stop begins to end the process: with SIGTERM if there is a grace period, and then with SIGKILL.
func (e *Entry) Stop(grace time.Duration) {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	e.stopLocked(grace)
}

func (e *Entry) stopLocked(grace time.Duration) {
	if e.record.State.Ended() {
		return
	}
	if !e.isStopping() {
		close(e.stopping)
	}
	e.graceEnds = time.Now().Add(grace)
	r := e.run
	if r == nil {
		return
	}
	go func() {
		if grace > 0 {
			r.process.Terminate()
		}
		select {
		case <-e.ended:
		case <-time.After(grace):
			r.process.Kill()
		}
	}()
}
