//go:build linux

// Package table runs named processes and services, and keeps their results.
package table

import (
	"context"
	"maps"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/outlog"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/server/secrets"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// What has ended is cleared after keepFor, or once later processes are so many or have so much output.
const (
	keepFor    = 24 * time.Hour
	keepCount  = 128
	keepOutput = 256 << 20
	// maxListed bounds the processes and the services in a listing, since any code in the sandbox can add to them.
	maxListed = 256
)

// Table is a sandbox's processes. Each has a folder with its record and its output, from which a later guest learns
// how it ended, or that it was lost.
type Table struct {
	spawner   *proc.Spawner
	secrets   *secrets.Known
	folder    string
	workspace string

	// mu guards entries, the declarations, and each entry's record and run.
	mu      sync.Mutex
	entries map[string]*Entry
}

// Open returns the table in a folder.
func Open(spawner *proc.Spawner, known *secrets.Known, folder, workspace string) *Table {
	t := &Table{spawner: spawner, secrets: known, folder: folder, workspace: workspace, entries: map[string]*Entry{}}
	for _, name := range disk.Names(folder, 4*maxListed) {
		if e, ok := t.load(name); ok {
			t.entries[name] = e
		} else {
			t.remove(name)
		}
	}
	return t
}

// Launch is a process to start.
type Launch struct {
	wire.Start
	// Env has all its variables but those of the spec.
	Env proc.Env
	// Timeout, unless it is zero, bounds its life.
	Timeout time.Duration
	// Enters is as in [proc.Command].
	Enters bool
	// AwaitsChildren makes it last until all that it has started has ended. Otherwise those end with it.
	AwaitsChildren bool
	// Masked keeps secrets out of its output, as they are kept out of any service's.
	Masked bool
}

// Start starts a process unless its name is taken, and returns the status of whichever has the name.
func (t *Table) Start(l Launch) (wire.Status, error) {
	l.Spec.Service = l.Service
	if !wire.IsName(l.Name) {
		return wire.Status{}, wire.Errorf(wire.Invalid, "that is not a name")
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[l.Name]
	if e != nil && (!l.Service || !e.record.State.Ended()) {
		status := e.statusLocked()
		status.StartedNow = status.Run == l.Run
		status.Taken = e.record.Digest != digest(l.Spec)
		if l.Service && !status.Taken {
			return status, t.declare(l.Name, l.Spec) // The file may have been removed.
		}
		return status, nil
	}
	if d, isDeclared := t.declaration(l.Name); isDeclared && !l.Service {
		status := d.status()
		status.Taken = true
		return status, nil
	}
	if l.Service {
		return t.startNewService(l)
	}
	return t.launch(l)
}

// launch starts a process. A service that starts again as it was keeps its run and its output.
func (t *Table) launch(l Launch) (wire.Status, error) {
	e := t.newEntry(l)
	earlier := t.entries[l.Name]
	isSame := earlier != nil && earlier.record.Digest == e.record.Digest
	if isSame {
		e.record.Run = earlier.record.Run
		e.record.StartedAt = earlier.record.StartedAt
	} else if earlier != nil {
		t.remove(l.Name)
	}
	e.Log = outlog.Open(e.folder(), e.pieceSize())
	// The record comes first, since the command may kill the guest.
	e.keep()
	if err := e.begin(l); err != nil {
		if isSame {
			earlier.keep()
		} else {
			t.remove(l.Name)
		}
		return wire.Status{}, err
	}
	t.entries[l.Name] = e
	go e.supervise(l)
	t.prune()
	status := e.statusLocked()
	status.StartedNow = true
	return status, nil
}

func (t *Table) remove(name string) {
	delete(t.entries, name)
	_ = os.RemoveAll(path.Join(t.folder, name)) // What is left is cleared by a later guest.
}

func (t *Table) prune() {
	latestFirst := slices.SortedFunc(maps.Values(t.entries), func(a, b *Entry) int {
		return b.lastActive().Compare(a.lastActive())
	})
	var output int64
	for i, e := range latestFirst {
		output += e.Log.Stored()
		isOld := i >= keepCount || output > keepOutput || time.Since(e.lastActive()) > keepFor
		if !isOld || !e.record.State.Ended() {
			continue
		}
		if _, isDeclared := t.declaration(e.record.Name); !isDeclared {
			t.remove(e.record.Name)
		}
	}
}

var errNoProcess = wire.Errorf(wire.NoProcess, "this sandbox has none of that name")

// Find returns a process, or an error with the code [wire.NoProcess].
func (t *Table) Find(ref wire.Ref) (*Entry, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.find(ref)
}

func (t *Table) find(ref wire.Ref) (*Entry, error) {
	e := t.entries[ref.Name]
	if e == nil || ref.Run != "" && ref.Run != e.record.Run {
		return nil, errNoProcess
	}
	return e, nil
}

// List returns the processes and the services, by name.
func (t *Table) List() []wire.Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := map[string]wire.Status{}
	for _, d := range t.declarations() {
		all[d.name] = t.serviceStatus(d)
	}
	for name, e := range t.entries {
		if _, isListed := all[name]; !isListed && len(all) < 2*maxListed {
			all[name] = e.statusLocked()
		}
	}
	return slices.SortedFunc(maps.Values(all), func(a, b wire.Status) int { return strings.Compare(a.Name, b.Name) })
}

// Read waits for output or an end as the request says, and sends one stretch of the output.
func (t *Table) Read(ctx context.Context, r wire.Read, sink outlog.Sink) (wire.Status, error) {
	e, err := t.Find(r.Ref)
	if err != nil {
		if d, isDeclared := t.declaration(r.Name); isDeclared && r.Run == "" {
			return d.status(), nil
		}
		return wire.Status{}, err
	}
	waiting, cancel := context.WithTimeout(ctx, r.Wait)
	defer cancel()
	e.Await(waiting, r.Offset)
	status := e.Status()
	start, _ := e.Log.Read(r.Offset, 1)
	for at, end := start, start+int64(r.Limit); at < end; {
		found, data := e.Log.Read(at, min(int(end-at), wire.MaxChunk))
		if found != at || len(data) == 0 {
			break
		}
		if err := sink(at, data); err != nil {
			return status, err
		}
		at += int64(len(data))
	}
	return status, nil
}

// Stop ends a process, and undeclares a service.
func (t *Table) Stop(ctx context.Context, request wire.Stop) (wire.Status, error) {
	e, wasDeclared, err := t.undeclare(request.Ref)
	switch {
	case err != nil:
		return wire.Status{}, err
	case e == nil:
		return wire.Status{Ref: request.Ref, State: wire.Stopped, ExitCode: -1, Service: true}, nil
	case wasDeclared:
		e.settleLost()
	}
	const killTime = 10 * time.Second
	waiting, cancel := context.WithTimeout(ctx, request.Grace+killTime)
	defer cancel()
	e.Stop(request.Grace)
	e.Await(waiting, math.MaxInt64)
	return e.Status(), nil
}

// undeclare returns a nil entry for a service that this sandbox has not run.
func (t *Table) undeclare(ref wire.Ref) (_ *Entry, wasDeclared bool, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, err := t.find(ref)
	if err != nil && ref.Run != "" {
		return nil, false, err
	}
	if _, isDeclared := t.declaration(ref.Name); !isDeclared {
		return e, false, err
	}
	if err := os.Remove(t.declarationPath(ref.Name)); err != nil {
		return nil, false, undeclarable(err)
	}
	return e, true, nil
}

// Remove clears a process that has ended, with any declaration.
func (t *Table) Remove(ref wire.Ref) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, err := t.find(ref)
	_, isDeclared := t.declaration(ref.Name)
	switch {
	case err != nil && (ref.Run != "" || !isDeclared):
		return err
	case e != nil && !e.record.State.Ended():
		return wire.Errorf(wire.StillRuns, "stop it first")
	case isDeclared:
		if err := os.Remove(t.declarationPath(ref.Name)); err != nil {
			return undeclarable(err)
		}
	}
	t.remove(ref.Name)
	return nil
}
