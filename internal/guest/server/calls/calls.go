//go:build linux

// Package calls runs a model's calls of tools: each once, with the files that it changed and the news that is due.
package calls

import (
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/cells"
	"github.com/sandbind/sandbind/internal/guest/server/changes"
	"github.com/sandbind/sandbind/internal/guest/server/files"
	"github.com/sandbind/sandbind/internal/guest/server/outlog"
	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/server/secrets"
	"github.com/sandbind/sandbind/internal/guest/server/table"
	"github.com/sandbind/sandbind/internal/guest/server/textfile"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// Parts is what calls are run with.
type Parts struct {
	Workspace string
	// Folder holds the state.
	Folder string
	// Carrier is the command line that runs [Runner.Carry], given the name of a shell's command.
	Carrier string
	Table   *table.Table
	Cells   *cells.Runner
	Secrets *secrets.Known
}

// Runner runs a sandbox's calls.
type Runner struct {
	Parts
	*News
	files   files.Workspace
	tracker *changes.Tracker
	shell   *shellState

	// mu guards the journal. It is held while a call's work begins, and for all of a write or an edit.
	mu      sync.Mutex
	journal *journal
}

// Open returns a runner that knows the calls of earlier guests.
func Open(parts Parts) *Runner {
	return &Runner{
		Parts:   parts,
		News:    openNews(parts.Workspace, path.Join(parts.Folder, "news.json")),
		files:   files.Workspace(parts.Workspace),
		tracker: changes.New(parts.Workspace, parts.Folder),
		shell:   openShellState(parts.Workspace, path.Join(parts.Folder, "shell.json")),
		journal: openJournal(path.Join(parts.Folder, "calls")),
	}
}

// Request is a call as it has arrived.
type Request struct {
	wire.Call
	// Env has the variables of a command, among which are the lease's Variables.
	Env       proc.Env
	Variables map[string]string
	Resumed   bool
	Output    outlog.Sink
}

// try is one try at a call that changes something.
type try struct {
	Request
	// record is a copy of the journal's, from when the try began.
	record  record
	isFirst bool
	outcome wire.Outcome
}

var errUncertain = refuse(
	"This call was cut off, and may or may not have taken effect. Check before you make it again.",
)

func refuse(format string, args ...any) error { return textfile.Problem(fmt.Sprintf(format, args...)) }

// Run runs a call. If ctx ends, its work goes on.
func (r *Runner) Run(ctx context.Context, request Request) (wire.Outcome, error) {
	if !wire.IsName(request.Name) {
		return wire.Outcome{}, wire.Errorf(wire.Invalid, "that is not a name")
	}
	services := r.Table.StartServices(request.Env)
	r.noteServices(services)

	t := &try{Request: request}
	var err error
	if changesSomething(request.Call) {
		err = r.change(ctx, t)
	} else {
		r.Forget(request.ID)
		err = r.look(ctx, t)
	}
	if problem, isForModel := asProblem(err); isForModel {
		t.outcome.Problem = problem
	} else if err != nil {
		return wire.Outcome{}, err
	}
	t.outcome.Text = r.Secrets.Mask(t.outcome.Text)
	t.outcome.News = r.gather(r.Table, services)
	t.outcome.News.Repeated = t.record.Told
	return t.outcome, nil
}

func changesSomething(c wire.Call) bool {
	isRun := c.Shell != nil || c.Poll != nil || c.Cell != nil
	return isRun || c.Write != nil || c.Edit != nil
}

// asProblem returns a sentence for an error that the model can mend.
func asProblem(err error) (string, bool) {
	if code := wire.CodeOf(err); code == wire.Invalid || code == wire.Capacity {
		return fmt.Sprintf("This did not run: %v.", err), true
	}
	problem, ok := errors.AsType[textfile.Problem](err)
	return string(problem), ok
}

// look runs a call that needs no record.
func (r *Runner) look(ctx context.Context, t *try) (err error) {
	switch {
	case t.Read != nil:
		var content files.Content
		content, err = r.files.Read(*t.Read, t.Output)
		t.outcome.Text = content.Text
		t.outcome.Image = content.IsImage
		t.outcome.ImageSize = content.Size
	case t.List != nil:
		t.outcome.Text, err = r.files.List(*t.List)
	case t.Search != nil:
		t.outcome.Text, err = r.files.Search(ctx, *t.Search, t.Reserved)
	}
	return err
}

func (r *Runner) change(ctx context.Context, t *try) error {
	if err := r.begin(t); err != nil {
		return err
	}
	switch {
	case t.Shell != nil:
		return r.followShell(ctx, t)
	case t.Poll != nil:
		return r.poll(ctx, t)
	case t.Cell != nil:
		return r.followCell(ctx, t)
	case !t.record.Finished:
		t.outcome.Earlier = ""
		return errUncertain
	}
	t.outcome.Text = t.record.Text
	t.outcome.Changes = t.record.Changes
	return nil
}

// begin finds the record of an earlier try, or else makes one and begins the work.
func (r *Runner) begin(t *try) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	rec := r.journal.find(t.Call)
	isPlainPoll := t.Poll != nil && t.Poll.Input == ""
	switch {
	case rec == nil && r.journal.wasStopped(t.Name):
		return refuse("This call was stopped before it had begun.")
	case rec == nil && t.Resumed && !isPlainPoll:
		return errUncertain
	case rec == nil:
		t.isFirst = true
		rec = r.newRecord(t.Call)
		// The record comes first, since the work may kill the guest.
		r.journal.add(rec)
		if err := r.beginWork(t, rec); err != nil {
			r.journal.remove(rec)
			return err
		}
	case rec.Name != t.Name && rec.Finished:
		t.outcome.Earlier = wire.EarlierFinished
	case rec.Name != t.Name:
		t.outcome.Earlier = wire.EarlierCut
	}
	t.record = *rec
	t.outcome.Name = rec.Name
	return nil
}

func (r *Runner) newRecord(c wire.Call) *record {
	rec := &record{Name: c.Name, ID: c.ID, Content: c.Content, Turn: c.Turn, MadeAt: time.Now()}
	switch {
	case c.Shell != nil:
		rec.Command = wire.CommandPrefix + c.Name
		rec.Since = r.tracker.Begin(c.Reserved)
	case c.Cell != nil:
		rec.Since = r.tracker.Begin(c.Reserved)
	case c.Poll != nil:
		rec.Command = c.Poll.Name
		heard, hasYielded := r.yielded(c.Poll.Name)
		rec.From = heard.Offset
		rec.Since = heard.ListedAt
		if !hasYielded {
			rec.Since = r.tracker.Begin(c.Reserved)
		}
	}
	return rec
}

// beginWork has had no effect if it fails.
func (r *Runner) beginWork(t *try, rec *record) (err error) {
	if err := r.refuseMasks(t.Call); err != nil {
		return err
	}
	var written files.Written
	switch {
	case t.Shell != nil:
		return r.startShell(t, rec.Command)
	case t.Poll != nil:
		return nil
	case t.Cell != nil:
		cell := *t.Cell
		cell.Name = rec.Name
		_, err := r.Cells.Submit(cell, t.Env)
		return err
	case t.Write != nil:
		written, err = r.files.Write(*t.Write)
	default:
		written, err = r.files.Edit(*t.Edit)
	}
	if err != nil {
		return err
	}
	r.tracker.NoteWrite()
	rec.Finished = true
	rec.Text = written.Text
	rec.Changes.Files = written.Files
	r.journal.keep(rec)
	return nil
}

// refuseMasks keeps a model that has read a file with a secret from writing the mask over that.
func (r *Runner) refuseMasks(c wire.Call) error {
	var texts []string
	if c.Write != nil {
		texts = append(texts, c.Write.Content)
	}
	if c.Edit != nil {
		for _, replacement := range c.Edit.Replacements {
			texts = append(texts, replacement.Old, replacement.New)
		}
	}
	for _, text := range texts {
		if mask := r.Secrets.MaskIn(text); mask != "" {
			return refuse("%s only stands for the value of that variable. Edit around it, or use code.", mask)
		}
	}
	return nil
}

func (r *Runner) followCell(ctx context.Context, t *try) error {
	cell := r.Cells.Find(t.record.Name)
	if cell == nil {
		return errCleared
	}
	result, err := r.Cells.Follow(ctx, cell, t.Output)
	if err != nil && ctx.Err() == nil && wire.CodeOf(err) != "" {
		r.update(t.record.Name, r.journal.remove) // It did not begin.
	}
	if err != nil {
		return err
	}
	t.outcome.Cell = &result
	r.finish(t, true)
	return nil
}

// finish lists the changed files, and notes that the call has had a result. It returns the time of the listing.
func (r *Runner) finish(t *try, hasEnded bool) (listedAt changes.Stamp) {
	if t.record.HasEnded {
		t.outcome.Changes = t.record.Changes
		return t.record.Since
	}
	t.outcome.Changes, listedAt = r.tracker.Since(t.record.Since, t.Reserved)
	r.update(t.record.Name, func(rec *record) {
		rec.Finished = true
		if hasEnded {
			rec.HasEnded = true
			rec.Changes = t.outcome.Changes
		}
		r.journal.keep(rec)
	})
	return listedAt
}

// update calls a function with a record, if the journal still has it.
func (r *Runner) update(name string, change func(*record)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if rec := r.journal.named(name); rec != nil {
		change(rec)
	}
}

// Stop stops a call's command or cell. A call that has yet to arrive then never runs.
func (r *Runner) Stop(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	rec := r.journal.named(name)
	if rec == nil {
		r.journal.noteStopped(name)
		return
	}
	if command, err := r.Table.Find(wire.Ref{Name: rec.Command}); err == nil {
		command.Stop(stopGrace)
	}
	if cell := r.Cells.Find(rec.Name); cell != nil {
		cell.Cancel()
	}
}

// StopTurn ends the commands and the cells that a turn's calls began. With no turn, it ends every cell.
func (r *Runner) StopTurn(ctx context.Context, turn string) {
	if turn == "" {
		r.Cells.Stop(ctx, "")
		return
	}
	var stops sync.WaitGroup
	defer stops.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rec := range r.journal.records {
		name := rec.Name
		switch {
		case rec.Turn != turn || rec.HasEnded:
		case rec.Command == wire.CommandPrefix+name:
			stop := wire.Stop{Ref: wire.Ref{Name: rec.Command}, Grace: stopGrace}
			stops.Go(func() { _, _ = r.Table.Stop(ctx, stop) }) // It fails only if there is no such command.
		case r.Cells.Find(name) != nil:
			stops.Go(func() { r.Cells.Stop(ctx, name) })
		}
	}
}

// Forget drops what is remembered under an ID of the model's.
func (r *Runner) Forget(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.journal.forget(id)
}

// Acknowledge notes what a result has carried.
func (r *Runner) Acknowledge(receipt wire.Receipt) {
	r.Cells.Acknowledge(receipt.RestartID)
	if receipt.Heard == "" {
		return // It is for a cell alone.
	}
	r.take(receipt)
	r.update(receipt.Call, func(rec *record) {
		rec.Told = receipt.Told
		r.journal.keep(rec)
	})
}
