package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/sandbind/sandbind/binding"
)

const (
	storeTimeout     = 10 * time.Second // for a store call that no caller is waiting on
	maxWriteFailures = 3
	maxConflicts     = 500
)

// change edits a record in place, or returns errUnchanged. It may be called several times, each on
// a fresh read, and may then meet its own earlier edit, which it must recognise.
type change func(b *binding.Binding, now time.Time) error

// read returns the session's record, which has no revision if there is none. It trusts no store.
func (m *Manager) read(ctx context.Context, key binding.Key) (binding.Binding, error) {
	b, err := m.store.Get(ctx, key)
	if errors.Is(err, binding.ErrNotFound) {
		return binding.Binding{Key: key}, nil
	}
	if err == nil {
		err = distrust(b, key)
	}
	if err != nil {
		return binding.Binding{Key: key}, err
	}
	return b, nil
}

func distrust(b binding.Binding, key binding.Key) error {
	if field, ok := errors.AsType[*binding.FieldError](b.Validate(key)); ok {
		return &binding.CorruptError{Key: key, Revision: b.Revision, Field: field.Field, Err: field.Err}
	}
	return nil
}

// update applies edit to the session's record, and returns the record as it was stored.
func (m *Manager) update(ctx context.Context, key binding.Key, edit change) (binding.Binding, error) {
	b, err := m.read(ctx, key)
	if err != nil {
		return b, err
	}
	return m.updateFrom(ctx, b, edit)
}

// updateFrom is update, starting from a record that was read already. Every write of a record goes
// through here, and tidies it on the way.
func (m *Manager) updateFrom(ctx context.Context, b binding.Binding, edit change) (binding.Binding, error) {
	for failures, conflicts := 0, 0; ; {
		now := m.now()
		next := b.Clone()
		tidied := m.tidy(&next, now)
		switch err := edit(&next, now); {
		case err == errUnchanged && !tidied: //nolint:errorlint // never wrapped
			return b, nil
		case err != nil && err != errUnchanged: //nolint:errorlint // never wrapped
			return b, err
		}
		settle(&next, now)
		err := m.write(ctx, &next, b.Revision, now)
		if err == nil {
			return next, nil
		}
		if errors.Is(err, binding.ErrConflict) {
			conflicts++
		} else {
			failures++
		}
		if _, invalid := errors.AsType[*binding.FieldError](err); invalid || failures == maxWriteFailures || conflicts == maxConflicts {
			return b, fmt.Errorf("writing the record: %w", err)
		}
		if pause := time.Duration(failures)*50*time.Millisecond + time.Duration(min(conflicts/3, 20))*time.Millisecond; pause > 0 {
			_ = sleep(ctx, pause/2+rand.N(pause)) // if ctx has ended, the read says so
		}
		if b, err = m.read(ctx, b.Key); err != nil {
			return b, err
		}
		if next.Revision != "" && b.Revision == next.Revision {
			return b, nil // it landed, though the store said otherwise
		}
	}
}

// write stores b under a new revision, or removes the record if it has nothing left to say.
func (m *Manager) write(ctx context.Context, b *binding.Binding, prev binding.Revision, now time.Time) error {
	if !worthKeeping(b, now) {
		*b = binding.Binding{Key: b.Key}
		if prev == "" {
			return nil
		}
		return m.store.Delete(ctx, b.Key, prev)
	}
	b.Revision = binding.NewRevision()
	return m.store.Put(ctx, b.Clone(), prev)
}

// updateEntry applies edit to one entry, if it is still on record.
func (m *Manager) updateEntry(ctx context.Context, ref sandboxRef, edit func(e *binding.Entry, now time.Time) error) (binding.Binding, error) {
	return m.update(ctx, ref.key, func(b *binding.Binding, now time.Time) error {
		if e := b.Entry(ref.token); e != nil {
			return edit(e, now)
		}
		return errUnchanged
	})
}

// onlyTidy is the change that writes a record only if something on it has lapsed.
func onlyTidy(*binding.Binding, time.Time) error { return errUnchanged }

// tidy takes off the record what has lapsed, and the holds that this manager has let go.
func (m *Manager) tidy(b *binding.Binding, now time.Time) (changed bool) {
	for i := range b.Entries {
		e := &b.Entries[i]
		ref := sandboxRef{b.Key, e.Token}
		changed = removeHolds(e, now, func(h binding.Hold) bool { return h.Owner == m.owner && !m.holding(ref, h.ID) }) || changed
	}
	return clearLapsed(b, now) || changed
}
