//go:build linux

// Package cells supervises Python, and gives each cell exactly one result, whatever its code does.
//
// The interpreter is the worker: a child that runs the Python files which the host has sent. It reads a line of JSON
// for its start, and one for each cell, from descriptor 3, and writes its messages to descriptor 4.
package cells

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"sync"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/outlog"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/server/secrets"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	keepCount = 128
	keepBytes = 256 << 20
	// interrupts come a second apart, before the kill.
	interrupts = 3
)

// Runner runs a sandbox's cells, one at a time.
type Runner struct {
	spawner   *proc.Spawner
	secrets   *secrets.Known
	memory    *memory
	workspace string
	// folders may each hold the runtime. The first holds the cells.
	folders []string

	// turn is held by the cell that is using the worker, and guards unloadable.
	turn chan struct{}
	// unloadable has the variables whose loading has ended a worker.
	unloadable []string

	mu     sync.Mutex
	worker *worker
	cells  []*Cell // oldest first
}

// Open returns a runner that knows the cells of earlier guests.
func Open(spawner *proc.Spawner, known *secrets.Known, folders []string, workspace string) *Runner {
	r := &Runner{
		spawner:   spawner,
		secrets:   known,
		memory:    openMemory(path.Join(folders[0], "python.json")),
		workspace: workspace,
		folders:   folders,
		turn:      make(chan struct{}, 1),
	}
	for _, name := range disk.Names(r.cellsFolder(), 4*keepCount) {
		r.cells = append(r.cells, loadCell(r.cellsFolder(), name))
	}
	slices.SortFunc(r.cells, func(a, b *Cell) int { return a.submittedAt.Compare(b.submittedAt) })
	return r
}

func (r *Runner) cellsFolder() string { return path.Join(r.folders[0], "cells") }

// Find returns a cell, or nil.
func (r *Runner) Find(name string) *Cell {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.find(name)
}

func (r *Runner) find(name string) *Cell {
	if i := slices.IndexFunc(r.cells, func(c *Cell) bool { return c.name == name }); i >= 0 {
		return r.cells[i]
	}
	return nil
}

// Running returns the start of each cell that has yet to end.
func (r *Runner) Running() (all []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.cells {
		if !c.isDone() {
			all = append(all, "python: "+c.summary)
		}
	}
	return all
}

// Submit has a cell run after those before it, unless its name is known.
func (r *Runner) Submit(request wire.Cell, env proc.Env) (*Cell, error) {
	if !wire.IsName(request.Name) || !wire.IsName(request.Runtime) {
		return nil, wire.Errorf(wire.Invalid, "that is not a name")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.find(request.Name); c != nil {
		return c, nil
	}
	runtime, err := r.installRuntime(request)
	if err != nil {
		return nil, err
	}
	c := r.add(request.Name, request.MaxOutput)
	c.summary = r.summarize(request)
	go r.execute(c, job{Cell: request, env: env, runtime: runtime})
	return c, nil
}

func (r *Runner) summarize(request wire.Cell) string {
	var work struct{ Code string }
	_ = json.Unmarshal(request.Work, &work) // The worker reports a bad one.
	return fmt.Sprintf("%.200s", r.secrets.Mask(work.Code))
}

// add also clears the oldest cells.
func (r *Runner) add(name string, maxOutput int) *Cell {
	var size int64
	for i, c := range slices.Backward(r.cells) {
		size += c.storedBytes()
		isOld := len(r.cells)-i >= keepCount || size > keepBytes && i < len(r.cells)-1
		if isOld && c.isDone() {
			c.remove()
			r.cells = slices.Delete(r.cells, i, i+1)
		}
	}
	c := newCell(r.cellsFolder(), name, maxOutput)
	r.cells = append(r.cells, c)
	return c
}

// Stop cancels a cell, or with "" all, and waits for that. One that has yet to arrive then never runs.
func (r *Runner) Stop(ctx context.Context, name string) {
	for _, c := range r.cancel(name) {
		select {
		case <-c.done:
		case <-ctx.Done():
		}
	}
}

func (r *Runner) cancel(name string) (cancelled []*Cell) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if wire.IsName(name) && r.find(name) == nil {
		r.add(name, 0).finish(wire.CellResult{End: wire.Cancelled, Detail: "it had not begun"})
	}
	for _, c := range r.cells {
		if name == "" || c.name == name {
			c.Cancel()
			cancelled = append(cancelled, c)
		}
	}
	return cancelled
}

// Follow sends a cell's output, and returns its result.
func (r *Runner) Follow(ctx context.Context, c *Cell, sink outlog.Sink) (wire.CellResult, error) {
	result, err := c.follow(ctx, sink)
	if kept := r.memory.get(); kept.UntoldID != "" {
		result.RestartID = kept.UntoldID
		result.Restart = kept.Untold
	}
	return result, err
}

// Acknowledge notes that a [wire.CellResult.Restart] has been told.
func (r *Runner) Acknowledge(restartID string) { r.memory.acknowledge(restartID) }

// currentWorker returns the latest, which may have ended, or nil.
func (r *Runner) currentWorker() *worker {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.worker
}

func (r *Runner) forget(c *Cell) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cells = slices.DeleteFunc(r.cells, func(other *Cell) bool { return other == c })
	c.remove()
}
