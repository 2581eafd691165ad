package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
)

const reapTimeout = 3 * time.Minute

// These are deletes that must wait, and have not failed.
var (
	errSeeking = fmt.Errorf("%w: a creation may still land, and is being looked for", ErrPending)
	errWaking  = fmt.Errorf("%w: a wake may still be in flight, so the delete will be repeated", ErrPending)
)

// reap deletes a sandbox that is on record as Deleting and drained, and takes it off the record once it
// is confirmed gone. It is the only caller of Provider.Delete. A failure is recorded on the entry.
func (m *Manager) reap(ctx context.Context, key binding.Key, e binding.Entry) error {
	if e.State != binding.Deleting {
		return fmt.Errorf("%w: the sandbox is %s, and so may not be deleted", errAgain, e.State)
	}
	env, err := m.environment(ctx, e.Environment)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, reapTimeout)
	defer cancel()
	ref, began := sandboxRef{key, e.Token}, m.now()
	if e.ID == "" {
		err = m.seek(ctx, env, ref, &e)
	}
	if err == nil && e.ID != "" {
		err = m.deleteSandbox(ctx, env, ref, &e)
	}
	if err == nil {
		err = m.strikeOff(ctx, ref, e, began)
	}
	if err != nil && !errors.Is(err, ErrPending) {
		m.fail(ctx, StepDelete, key, &e, err)
		return &recordedError{err}
	}
	return err
}

// recordedError is a failure that is on its entry already.
type recordedError struct{ error }

func (e *recordedError) Unwrap() error { return e.error }

// reapSoon makes one short try at a delete that a sweep would otherwise do.
func (m *Manager) reapSoon(ctx context.Context, key binding.Key, e binding.Entry) {
	if m.open.Err() != nil || !drained(&e, m.now()) {
		return
	}
	ctx, stop := m.untilClosed(context.WithoutCancel(ctx))
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, termLength)
	defer cancel()
	_ = m.reap(ctx, key, e) // it stays on record, with the failure
}

// fail reports a failed step and makes it back off, unless the failure is only that ctx was cancelled.
func (m *Manager) fail(ctx context.Context, step Step, key binding.Key, seen *binding.Entry, cause error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	m.emitFailure(step, key, seen, cause)
	ctx, cancel := afterwards(ctx)
	defer cancel()
	text := m.describe(seen.Environment, cause)
	// If this write fails too, the step is simply due again.
	_, _ = m.updateEntry(ctx, sandboxRef{key, seen.Token}, func(e *binding.Entry, now time.Time) error {
		if (e.State == binding.Deleting) != (step == StepDelete) {
			return errUnchanged
		}
		recordFailure(e, text, providers.RetryAfter(cause), now)
		return nil
	})
}

// seek looks for a try's sandbox by its labels, and if there is one records its ID, also in e.
func (m *Manager) seek(ctx context.Context, env *environment, ref sandboxRef, e *binding.Entry) error {
	identity, same, err := m.sameAccount(ctx, env, e)
	if err != nil {
		return err
	}
	if e.Labels[labelToken] != string(e.Token) {
		return fmt.Errorf("%w: the entry has neither an ID nor its token as a label", providers.ErrMismatch)
	}
	var found []string
	for info, err := range env.Provider.List(ctx, map[string]string{labelToken: string(e.Token)}) {
		if err != nil {
			return err
		}
		candidate := *e
		if candidate.ID = info.ID; verify(info, &candidate) == nil && !slices.Contains(found, info.ID) {
			found = append(found, info.ID)
		}
	}
	if len(found) == 0 {
		if !same {
			return accountChanged(e, identity)
		}
		return nil
	}
	b, err := m.update(ctx, ref.key, func(b *binding.Binding, _ time.Time) error {
		for _, id := range found {
			if findEntry(b, func(other *binding.Entry) bool { return other.ID == id && other.Kind == e.Kind }) != nil {
				continue
			}
			if own := b.Entry(ref.token); own != nil && own.ID == "" {
				own.ID = id
				continue
			}
			// A gateway that repeats a request can make two sandboxes of one try.
			twin := *e
			twin.Token, twin.ID = binding.NewToken(), id
			b.Entries = append(b.Entries, twin)
		}
		return nil
	})
	if own := b.Entry(ref.token); err == nil && own != nil {
		*e = *own
	}
	return err
}

// deleteSandbox returns nil once the sandbox is confirmed gone, by the same rule as a loss.
func (m *Manager) deleteSandbox(ctx context.Context, env *environment, ref sandboxRef, e *binding.Entry) error {
	info, err := m.look(ctx, env, e)
	for deletes := 0; err == nil; deletes++ {
		if info.State == notFound {
			if b, err := m.read(ctx, ref.key); err == nil && b.Entry(ref.token) == nil {
				return nil // another manager has confirmed it
			}
			if info, err = m.lookAgain(ctx, env, e); err != nil || info.State == notFound {
				return err
			}
		}
		if deletes == 2 {
			return fmt.Errorf("%w: it is not found when deleted, yet found when read", providers.ErrUnavailable)
		}
		if err = env.Provider.Delete(ctx, e.ID); errors.Is(err, providers.ErrNotFound) {
			info, err = providers.Info{State: notFound}, nil
		} else if err == nil {
			return nil
		}
	}
	return err
}

// strikeOff removes an entry of which nothing is to be found, unless something may still turn up.
// began is a time from before the provider was asked.
func (m *Manager) strikeOff(ctx context.Context, ref sandboxRef, seen binding.Entry, began time.Time) error {
	var waiting error
	var removed bool
	_, err := m.update(ctx, ref.key, func(b *binding.Binding, now time.Time) error {
		e := b.Entry(ref.token)
		switch waiting = nil; {
		case e == nil:
			return errUnchanged
		case e.ID != seen.ID:
			waiting = errSeeking // its creator has just recorded the ID
			return errUnchanged
		case e.ID == "" && began.Before(e.SeekUntil.Add(maxSkew)):
			waiting = errSeeking
			wait := max(5*time.Second, now.Sub(e.ChangedAt)/2)
			e.RetryAt = earlier(now.Add(wait), e.SeekUntil.Add(maxSkew))
		case began.Before(e.WakeUntil):
			waiting = errWaking
			e.RetryAt = later(now.Add(wakeWindow), e.WakeUntil)
		default:
			removed = true
			removeEntry(b, ref.token)
		}
		return nil
	})
	if err != nil || waiting != nil {
		return errors.Join(err, waiting)
	}
	if removed {
		m.leave(ctx, ref, &seen)
		m.emit(EventDeleted, ref.key, &seen)
	}
	return nil
}

// leave clears up after an entry that has left the record.
func (m *Manager) leave(ctx context.Context, ref sandboxRef, e *binding.Entry) {
	m.mu.Lock()
	m.handles.remove(ref)
	if h := m.holds[ref]; h != nil {
		h.revokeLocked(drainCause(e))
	}
	m.mu.Unlock()
	if len(e.Labels) == 0 {
		// If this fails, the setting only keeps the ID from being imported for another session.
		_ = m.store.SwapSetting(ctx, importSetting(e), ref.key.Hash(), "")
	}
}

// importSetting names the setting that ties an imported sandbox, which has no labels, to one session.
func importSetting(e *binding.Entry) string { return "import/" + digest(e.Kind, e.Account+"\x00"+e.ID) }
