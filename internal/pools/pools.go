// Package pools keeps, in one setting for each warm pool, what operators want to know of it. No decision rests on that.
package pools

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// The setting's name and value are part of the stored format.
const settingPrefix = "pool/"

// NoteEvery is how often a manager that keeps a pool says so.
const NoteEvery = time.Minute

// Note is a pool's setting.
type Note struct {
	Size int `json:"size"`
	// Digest is that of the sandboxes which the keeper would hand out.
	Digest    string    `json:"digest,omitempty"`
	KeptAt    time.Time `json:"kept_at,omitzero"`
	LastError string    `json:"last_error,omitempty"`
	Counts
}

// Counts tells how a pool has served. Reconfigured is a part of Misses.
type Counts struct {
	Hits         int `json:"hits"`
	Misses       int `json:"misses"`
	Reconfigured int `json:"reconfigured"`
}

// Add adds more to c.
func (c *Counts) Add(more Counts) {
	c.Hits += more.Hits
	c.Misses += more.Misses
	c.Reconfigured += more.Reconfigured
}

func parse(value string) (note Note) {
	_ = json.Unmarshal([]byte(value), &note) // An absent or damaged note starts afresh.
	return note
}

// Update edits a pool's note, and removes it if it is then zero.
func Update(ctx context.Context, store binding.Store, environment string, edit func(*Note)) error {
	name := settingPrefix + environment
	for {
		value, err := store.Setting(ctx, name)
		if err != nil {
			return err
		}
		note := parse(value)
		edit(&note)
		var next []byte
		if note != (Note{}) {
			next, _ = json.Marshal(note) // Numbers, text and a present time always encode.
		}
		if string(next) == value {
			return nil
		}
		if err := store.SwapSetting(ctx, name, value, string(next)); !errors.Is(err, binding.ErrConflict) {
			return err
		}
	}
}

// Summary is a pool's note, with a count of its sandboxes.
type Summary struct {
	Environment string
	Note
	Ready   int // on offer
	Warming int // being made
}

// Survey returns the store's pools by name, apart from empty ones that no manager has kept for a day.
func Survey(ctx context.Context, store binding.Store, now time.Time) ([]Summary, error) {
	settings, err := store.Settings(ctx)
	if err != nil {
		return nil, err
	}
	var all []Summary
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		environment, isPool := strings.CutPrefix(name, settingPrefix)
		if !isPool {
			continue
		}
		s := Summary{Environment: environment, Note: parse(settings[name])}
		if err := s.countSandboxes(ctx, store, now); err != nil {
			return nil, err
		}
		isAbandoned := !s.KeptAt.IsZero() && now.Sub(s.KeptAt) >= 24*time.Hour
		if s.Ready+s.Warming > 0 || !isAbandoned {
			all = append(all, s)
		}
	}
	return all, nil
}

func (s *Summary) countSandboxes(ctx context.Context, store binding.Store, now time.Time) error {
	seen := map[binding.Key]bool{}
	for b, err := range store.List(ctx, binding.Query{Tenant: binding.PoolPrefix + s.Environment}) {
		if _, unreadable := binding.Unreadable(err); err != nil && !unreadable {
			return err
		}
		e := b.Current()
		switch {
		case seen[b.Key], e == nil, e.Pool == nil, e.Pool.Digest != s.Digest:
		case e.State == binding.Creating:
			s.Warming++
		case now.Before(e.Pool.ExpiresAt):
			s.Ready++
		}
		seen[b.Key] = true
	}
	return nil
}
