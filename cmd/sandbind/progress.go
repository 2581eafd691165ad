package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/go-units"

	"github.com/sandbind/sandbind/workspace"
)

const (
	// progressAfter keeps quick commands quiet.
	progressAfter = time.Second
	clearLine     = "\r\x1b[K"
)

// progressLine is the last line of a terminal, which tells what the program is waiting for.
type progressLine struct {
	isTaken atomic.Bool
	mu      sync.Mutex
	isShown bool
	// transfer is the latest word from a copy of files, if one is part of the work.
	transfer workspace.Progress
}

// progress shows what is being done and for how long, until stop is called. It shows nothing but on a terminal,
// and nothing for a part of work whose progress is shown already.
func (a *app) progress(doing string) (stop func()) {
	if !isTerminal(a.stderr) || !a.line.isTaken.CompareAndSwap(false, true) {
		return func() {}
	}
	began := time.Now()
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for pause := progressAfter; ; pause = progressAfter / 4 {
			select {
			case <-done:
				return
			case <-time.After(pause):
				a.drawProgress(doing, time.Since(began))
			}
		}
	})
	return sync.OnceFunc(func() {
		close(done)
		drawing.Wait()
		a.noteTransfer(workspace.Progress{})
		a.printOverProgress("")
		a.line.isTaken.Store(false)
	})
}

// noteTransfer is for [workspace.Options.Progress].
func (a *app) noteTransfer(p workspace.Progress) {
	a.line.mu.Lock()
	defer a.line.mu.Unlock()
	a.line.transfer = p
}

func (a *app) drawProgress(doing string, elapsed time.Duration) {
	a.line.mu.Lock()
	defer a.line.mu.Unlock()
	if p := a.line.transfer; p.TotalBytes > 0 {
		doing += fmt.Sprintf(", %s of %s", units.BytesSize(float64(p.Bytes)), units.BytesSize(float64(p.TotalBytes)))
	}
	fmt.Fprintf(a.stderr, "%s%s (%v)", clearLine, doing, elapsed.Truncate(time.Second))
	a.line.isShown = true
}

// printOverProgress writes to stderr, in place of any progress that is shown there.
func (a *app) printOverProgress(text string) {
	a.line.mu.Lock()
	defer a.line.mu.Unlock()
	if a.line.isShown {
		text = clearLine + text
	}
	a.line.isShown = false
	fmt.Fprint(a.stderr, text)
}
