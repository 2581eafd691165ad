//go:build linux

package cells

import (
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
)

// One step of loading variables may sleep for so long on end, and use so much CPU. A busy host adds to neither.
const (
	longestSleep = 30 * time.Second
	mostCPU      = 2 * time.Minute
	sampleEvery  = time.Second
)

// progress follows the steps of a worker that is starting.
type progress struct {
	step int
	// began is the CPU time at the step's start, and latest at the last sample.
	began, latest time.Duration
	asleep        time.Duration
}

// isStuck takes a sample.
func (p *progress) isStuck(step int, now proc.Activity) bool {
	if step != p.step {
		*p = progress{step: step, began: now.CPU, latest: now.CPU}
	}
	p.asleep += sampleEvery
	if !now.IsAsleep || now.CPU != p.latest {
		p.asleep = 0
	}
	p.latest = now.CPU
	return p.asleep > longestSleep || now.CPU-p.began > mostCPU
}

// watchLoading kills a worker that hangs before it is ready.
func (w *worker) watchLoading() {
	var p progress
	for {
		select {
		case <-w.ready:
			return
		case <-w.gone:
			return
		case <-time.After(sampleEvery):
		}
		if p.isStuck(w.stepsTaken(), w.process.Activity()) {
			w.process.KillGroup()
		}
	}
}
