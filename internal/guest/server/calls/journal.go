//go:build linux

package calls

import (
	"os"
	"path"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/changes"
	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	keepCalls = 128
	maxRecord = 1 << 20
	// maxNames bounds a record's later tries, and the calls that were stopped before they had arrived.
	maxNames = 64
)

// record is what is known of a call that changes something.
type record struct {
	// Name is that of its first try, and laterTries has the others'.
	Name       string `json:"name"`
	laterTries []string
	ID         string    `json:"id,omitempty"`
	Content    string    `json:"content,omitempty"`
	Turn       string    `json:"turn,omitempty"`
	MadeAt     time.Time `json:"made_at"`

	// Command names the process that it follows, from the offset From.
	Command string `json:"command,omitempty"`
	From    int64  `json:"from,omitempty"`
	// Since is the time from which changed files count as its own.
	Since changes.Stamp `json:"since,omitempty"`

	// Finished means that it has had a result. HasEnded means that its command or cell had ended by then.
	Finished bool `json:"finished,omitempty"`
	HasEnded bool `json:"has_ended,omitempty"`
	// Text is a file tool's answer, or why a poll's input was not sent.
	Text    string       `json:"text,omitempty"`
	Changes wire.Changes `json:"changes,omitzero"`
	// Told has the notices that its result carried.
	Told []string `json:"told,omitempty"`
}

// journal has the latest calls, each also in a file for the next guest.
type journal struct {
	folder  string
	records []*record // oldest first
	stopped []string
}

func openJournal(folder string) *journal {
	j := &journal{folder: folder}
	for _, name := range disk.Names(folder, 4*keepCalls) {
		rec := new(record)
		if disk.ReadJSON(path.Join(folder, name), maxRecord, rec) == nil && rec.Name == name {
			j.records = append(j.records, rec)
		} else {
			_ = os.RemoveAll(path.Join(folder, name)) // It is of no use.
		}
	}
	slices.SortFunc(j.records, func(a, b *record) int { return a.MadeAt.Compare(b.MadeAt) })
	return j
}

// named returns the record of a try, or nil.
func (j *journal) named(name string) *record {
	for _, rec := range j.records {
		if rec.Name == name || slices.Contains(rec.laterTries, name) {
			return rec
		}
	}
	return nil
}

// find returns the record of an earlier try at a call, or nil.
func (j *journal) find(c wire.Call) *record {
	if rec := j.named(c.Name); rec != nil {
		return rec
	}
	for _, rec := range j.records {
		if c.ID != "" && c.Content != "" && rec.ID == c.ID && rec.Content == c.Content {
			rec.laterTries = appendLatest(rec.laterTries, c.Name)
			return rec
		}
	}
	return nil
}

func appendLatest(names []string, name string) []string {
	return append(names[max(0, len(names)-maxNames+1):], name)
}

func (j *journal) add(rec *record) {
	j.forget(rec.ID)
	for len(j.records) >= keepCalls {
		j.remove(j.records[0])
	}
	j.records = append(j.records, rec)
	j.keep(rec)
}

func (j *journal) keep(rec *record) { disk.Keep(path.Join(j.folder, rec.Name), rec) }

func (j *journal) remove(rec *record) {
	j.records = slices.DeleteFunc(j.records, func(other *record) bool { return other == rec })
	_ = os.Remove(path.Join(j.folder, rec.Name)) // On a full disk there was none.
}

// forget leaves the record, for its own tries and for a stop.
func (j *journal) forget(id string) {
	for _, rec := range j.records {
		if id != "" && rec.ID == id {
			rec.ID = ""
			j.keep(rec)
		}
	}
}

func (j *journal) noteStopped(name string)     { j.stopped = appendLatest(j.stopped, name) }
func (j *journal) wasStopped(name string) bool { return slices.Contains(j.stopped, name) }
