//go:build linux

package cells

import (
	"cmp"
	"fmt"
	"syscall"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// job is what a cell needs until it has run.
type job struct {
	wire.Cell
	env     proc.Env
	runtime string
}

func (r *Runner) execute(c *Cell, j job) {
	waited, end := r.awaitTurn(c, j.Timeout)
	if end != "" {
		c.finish(wire.CellResult{End: end, Detail: "it had not begun behind another cell"})
		return
	}
	defer func() { <-r.turn }()
	for {
		w, err := r.liveWorker(j)
		if err != nil {
			r.forget(c)
			c.fail(err)
			return
		}
		select {
		case <-c.cancelled:
		case <-w.ready:
		case <-w.gone:
		}
		switch {
		case isClosed(c.cancelled):
			c.finish(wire.CellResult{End: wire.Cancelled, Detail: "it had not begun"})
		case isClosed(w.ready):
			r.unloadable = nil
			c.finish(w.run(c, j, j.Timeout-waited))
		case w.lastLoading() != "":
			r.unloadable = append(r.unloadable, w.lastLoading())
			continue
		default:
			r.explainFailedStart(c, j, w)
		}
		return
	}
}

// awaitTurn returns an end if the cell is over before it has its turn. The loading of variables is not counted.
func (r *Runner) awaitTurn(c *Cell, timeout time.Duration) (waited time.Duration, _ wire.End) {
	select {
	case r.turn <- struct{}{}:
		return 0, ""
	default:
	}
	since := time.Now()
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	for {
		select {
		case r.turn <- struct{}{}:
			return r.timeReadySince(since), ""
		case <-c.cancelled:
			return 0, wire.Cancelled
		case <-timer.C:
		}
		left := timeout - r.timeReadySince(since)
		if left <= 0 {
			return 0, wire.TimedOut
		}
		timer.Reset(max(left, 10*time.Millisecond))
	}
}

// timeReadySince returns for how long, since a time, the worker has been able to run cells.
func (r *Runner) timeReadySince(since time.Time) time.Duration {
	w := r.currentWorker()
	if w == nil || !isClosed(w.ready) {
		return 0
	}
	return min(time.Since(since), time.Since(w.readyAt))
}

func (r *Runner) liveWorker(j job) (*worker, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.worker != nil && !isClosed(r.worker.process.Exited()) {
		return r.worker, nil
	}
	w, err := r.startWorker(j)
	if err == nil {
		r.worker = w
	}
	return w, err
}

// explainFailedStart ends a cell whose worker has died before it loaded anything.
func (r *Runner) explainFailedStart(c *Cell, j job, w *worker) {
	status := w.process.Wait()
	output := w.takeLateOutput()
	if status.Signaled() {
		c.addOutput(output)
		c.finish(wire.CellResult{End: wire.Crashed, Detail: describeDeath(status), VariablesLost: true})
		return
	}
	r.forget(c)
	output = output[max(0, len(output)-500):]
	c.fail(wire.Errorf(wire.Unsupported, "the sandbox's %s cannot run cells: %q", j.Program, output))
}

// run gives the worker a cell, and returns how that ended.
func (w *worker) run(c *Cell, j job, timeout time.Duration) wire.CellResult {
	spared := proc.IDs()
	reports := w.begin(c, j)
	defer w.end()

	var stopping wire.End
	cancelled := c.cancelled
	timedOut := make(chan struct{})
	stop := w.runner.spawner.AfterRunning(timeout, func() { close(timedOut) })
	defer stop()
	expired := (<-chan struct{})(timedOut)
	var again <-chan time.Time
	for sent := 0; ; sent++ {
		select {
		case report := <-reports:
			w.awaitLeaving()
			return wire.CellResult{End: cmp.Or(stopping, wire.Finished), Report: report}
		case <-w.gone:
			if len(reports) > 0 {
				return wire.CellResult{End: cmp.Or(stopping, wire.Finished), Report: <-reports}
			}
			if sent > interrupts {
				const detail = "it ignored the interrupt, so Python was killed"
				return wire.CellResult{End: stopping, Detail: detail, VariablesLost: true}
			}
			return wire.CellResult{End: wire.Crashed, Detail: describeDeath(w.process.Wait()), VariablesLost: true}
		case <-cancelled:
			stopping = wire.Cancelled
		case <-expired:
			stopping = wire.TimedOut
		case <-again:
		}
		cancelled, expired = nil, nil
		again = time.After(time.Second)
		if sent < interrupts {
			w.process.InterruptGroup(spared)
		} else {
			w.process.KillGroup()
		}
	}
}

func describeDeath(status syscall.WaitStatus) string {
	switch {
	case !status.Signaled():
		return fmt.Sprint("Python exited with the code ", status.ExitStatus())
	case status.Signal() == syscall.SIGKILL:
		return "Python was killed, most likely because the sandbox ran out of memory"
	}
	return fmt.Sprintf("Python died of signal %d (%v)", int(status.Signal()), status.Signal())
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
