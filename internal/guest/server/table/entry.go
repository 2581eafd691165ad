//go:build linux

package table

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/outlog"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	recordFile       = "status.json"
	defaultMaxOutput = 8 << 20
	maxLastOutput    = 2 << 10
)

// Entry is one process in the table.
type Entry struct {
	Log   *outlog.Log
	table *Table
	// ended is closed once the record's state is an end, and stopping once it has been told to stop.
	ended    chan struct{}
	stopping chan struct{}

	record    record
	run       *run // nil between two tries, and after the last
	graceEnds time.Time
	// crashes counts until recoveredAt.
	crashes     int
	recoveredAt time.Time
}

// record is what is kept on disk.
type record struct {
	wire.Status
	Digest    uint64        `json:"digest"`
	MaxOutput int           `json:"max_output"`
	Timeout   time.Duration `json:"timeout,omitempty"`
}

func (t *Table) newEntry(l Launch) *Entry {
	status := wire.Status{
		Ref:       l.Ref,
		State:     wire.Running,
		ExitCode:  -1,
		Command:   summary(l.Spec),
		StartedAt: time.Now().UTC(),
		Service:   l.Service,
		Port:      l.Spec.Port,
	}
	return &Entry{
		table:    t,
		ended:    make(chan struct{}),
		stopping: make(chan struct{}),
		record: record{
			Status:    status,
			Digest:    digest(l.Spec),
			MaxOutput: cmp.Or(l.Spec.MaxOutput, defaultMaxOutput),
			Timeout:   l.Timeout,
		},
	}
}

// load returns a process of an earlier guest's.
func (t *Table) load(name string) (_ *Entry, ok bool) {
	e := &Entry{table: t, ended: make(chan struct{})}
	err := disk.ReadJSON(path.Join(t.folder, name, recordFile), 8<<10, &e.record)
	if err != nil || e.record.Name != name || !wire.IsName(name) {
		return nil, false
	}
	if e.record.State != wire.Exited && e.record.State != wire.Stopped {
		e.record.State = wire.Lost
		e.record.ExitCode = -1
	}
	e.Log = outlog.Open(e.folder(), e.pieceSize())
	close(e.ended)
	return e, true
}

func (e *Entry) folder() string   { return path.Join(e.table.folder, e.record.Name) }
func (e *Entry) pieceSize() int64 { return int64(e.record.MaxOutput / 4) }
func (e *Entry) keep()            { disk.Keep(path.Join(e.folder(), recordFile), e.record) }

func (e *Entry) lastActive() time.Time {
	if e.record.EndedAt.IsZero() {
		return e.record.StartedAt
	}
	return e.record.EndedAt
}

// Timeout returns the launch's.
func (e *Entry) Timeout() time.Duration { return e.record.Timeout }

// Status describes the process.
func (e *Entry) Status() wire.Status {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	return e.statusLocked()
}

func (e *Entry) statusLocked() wire.Status {
	status := e.record.Status
	status.OutputSize = max(status.OutputSize, e.Log.Size())
	switch {
	case status.State.Ended():
	case time.Now().Before(e.recoveredAt):
		status.Crashes = e.crashes
		_, last := e.Log.Read(max(0, status.OutputSize-maxLastOutput), maxLastOutput)
		status.LastOutput = string(last)
	default:
		status.ExitCode = -1
	}
	return status
}

// Await returns once there is output past an offset, the process has ended, or ctx has.
func (e *Entry) Await(ctx context.Context, offset int64) {
	for {
		size, grown := e.Log.Watch()
		if size > offset {
			return
		}
		select {
		case <-grown:
		case <-e.ended:
			return
		case <-ctx.Done():
			return
		}
	}
}

// settleLost makes a lost service a stopped one, so that nothing expects it back.
func (e *Entry) settleLost() {
	e.table.mu.Lock()
	defer e.table.mu.Unlock()
	if e.record.State == wire.Lost {
		e.record.State = wire.Stopped
		e.record.EndedAt = time.Now().UTC()
		e.keep()
	}
}

// digest tells whether two starts mean the same. It leaves out a plain process's variables, which may be secrets.
func digest(spec wire.Spec) uint64 {
	if !spec.Service {
		spec.Env = nil
	}
	return disk.Digest([]any{spec, spec.Service})
}

// summary is the start of the command line.
func summary(spec wire.Spec) string {
	isOdd := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !strings.ContainsRune("0123456789_@%+=:,./-", r)
	}
	words := slices.Clone(spec.Args)
	for i, word := range words {
		if word == "" || strings.ContainsFunc(word, isOdd) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	line := cmp.Or(spec.Description, spec.Shell, strings.Join(words, " "))
	return strings.ToValidUTF8(line[:min(len(line), 500)], "")
}
