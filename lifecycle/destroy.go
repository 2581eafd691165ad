package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// DestroyOption adjusts [Manager.Destroy] and the other calls that tear sandboxes down.
type DestroyOption func(*teardown)

// Force skips the wait for leases. It skips no check of a sandbox's ID, labels or account.
func Force() DestroyOption {
	return func(t *teardown) { t.force = true }
}

// OnlyToken limits [Manager.Destroy] to one sandbox, current or retained. If that one has been replaced,
// the error is [ErrBindingChanged]. The other calls refuse this option.
func OnlyToken(token binding.Token) DestroyOption {
	return func(t *teardown) { t.only = cmp.Or(token, "none") }
}

// teardown is one destroy of some or all of a session's sandboxes.
type teardown struct {
	m       *Manager
	key     binding.Key
	reason  binding.Reason
	force   bool
	consent bool
	// The targets are what the first read shows, within these limits.
	only        binding.Token
	environment string
	// everything targets whatever the record holds when it is marked, and end also closes the session.
	everything, end bool

	began   time.Time
	targets []binding.Token
}

// Destroy deletes the session's sandboxes, retained ones included, and does not run the Save hook.
// It refuses new leases at once, and waits up to [Config.DrainTimeout] for those in any process.
//
// Nil means that they are confirmed gone, or that there were none. [ErrPending] means that the deletes
// are on record and a sweep will finish them; the session can be acquired afresh meanwhile.
// [ErrBindingChanged] means that the session got a newer sandbox, which survives. After any other
// error the request may not be on record: make it again.
func (m *Manager) Destroy(ctx context.Context, key binding.Key, opts ...DestroyOption) error {
	return m.operateOn(ctx, "destroy", key, m.newTeardown(key, binding.ReasonDestroyed, opts).run)
}

// End destroys whatever the session has, as [Manager.Destroy] does, and makes Acquire fail with
// [ErrEnded] for a day, so that a late message cannot bring it back.
func (m *Manager) End(ctx context.Context, key binding.Key, opts ...DestroyOption) error {
	t := m.newTeardown(key, binding.ReasonEnded, opts)
	t.everything, t.end = true, true
	return m.operateOn(ctx, "end", key, t.run)
}

func (m *Manager) newTeardown(key binding.Key, reason binding.Reason, opts []DestroyOption) *teardown {
	t := &teardown{m: m, key: key, reason: reason}
	for _, opt := range opts {
		opt(t)
	}
	return t
}

var errOnlyToken = errors.New("the option OnlyToken is for Destroy alone")

func (t *teardown) run(ctx context.Context) error {
	if t.only != "" && t.reason != binding.ReasonDestroyed {
		return errOnlyToken
	}
	m, claim := t.m, t.m.newClaim(sandboxRef{key: t.key})
	t.began = m.now()
	first, err := m.read(ctx, t.key)
	if err != nil {
		return err
	}
	t.aim(&first)
	whole := t.concernsSession(&first)
	discards, err := t.discards(ctx, whole)
	if err != nil {
		return err
	}
	b, err := m.updateFrom(ctx, first, func(b *binding.Binding, now time.Time) error {
		return t.mark(b, claim, whole, discards, now)
	})
	if err != nil {
		_, _ = claim.release(ctx) // in case the write landed
		return err
	}
	m.observe(b)
	changed := t.changed(&first, &b)

	// Losing the claim, to a second destroy, stops nothing here: the marks are final.
	_, stop := claim.keep(ctx)
	var failure error
	if b.Discard != nil && m.cfg.Hooks.Discard != nil {
		failure = m.discard(ctx, b)
	}
	failure = errors.Join(failure, t.finish(ctx, b))
	stop()

	if last, err := claim.release(ctx); err == nil {
		changed = changed || t.changed(&first, &last)
		if last.Discard == nil && !slices.ContainsFunc(last.Entries, t.isTarget) {
			failure = nil // somebody else finished it
		}
	}
	if failure != nil && !errors.Is(failure, ErrPending) {
		failure = fmt.Errorf("%w: %w", ErrPending, failure)
	}
	if changed {
		return errors.Join(ErrBindingChanged, failure)
	}
	return failure
}

func (t *teardown) aim(b *binding.Binding) {
	for _, e := range b.Entries {
		if (t.only == "" || e.Token == t.only) && (t.environment == "" || e.Environment == t.environment) && !t.isTarget(e) {
			t.targets = append(t.targets, e.Token)
		}
	}
}

func (t *teardown) isTarget(e binding.Entry) bool { return slices.Contains(t.targets, e.Token) }

// concernsSession tells a destroy of the session's workspace from one of a retained sandbox alone.
func (t *teardown) concernsSession(first *binding.Binding) bool {
	if t.only == "" && t.environment == "" {
		return true
	}
	current := first.Current()
	return current != nil && t.isTarget(*current)
}

// discards reports whether the host's Discard hook, in this process or another, must hear of this.
// A retirement gives up no session's files.
func (t *teardown) discards(ctx context.Context, whole bool) (bool, error) {
	if !whole || t.environment != "" {
		return false, nil
	}
	if t.m.cfg.Hooks.Discard != nil {
		return true, nil
	}
	hooked, err := t.m.store.Setting(ctx, discardSetting)
	return hooked != "", err
}

// mark is the one write that puts the request on record.
func (t *teardown) mark(b *binding.Binding, claim *claim, whole, discards bool, now time.Time) error {
	if t.everything {
		t.aim(b)
	}
	for i := range b.Entries {
		switch e := &b.Entries[i]; {
		case !t.isTarget(*e):
		case t.force:
			condemn(e, t.reason, now, now)
			e.Holds = nil
		default:
			condemn(e, t.reason, now.Add(t.m.cfg.DrainTimeout), now)
		}
	}
	restoreMoveSource(b, now)
	if whole && b.Current() == nil {
		claim.take(b, purposeDestroy, now)
		if t.environment == "" {
			b.LastLoss = nil
		}
	}
	if t.end {
		b.EndedUntil = now.Add(endedFor)
	}
	if discards {
		b.Discard = cmp.Or(b.Discard, &binding.Discard{})
		tokens := slices.Concat(slices.DeleteFunc(b.Discard.Tokens, func(token binding.Token) bool {
			return slices.Contains(t.targets, token)
		}), t.targets)
		b.Discard.Tokens = tokens[max(0, len(tokens)-binding.MaxEntries):]
		b.Discard.At = later(b.Discard.At, t.began)
		b.Discard.Final = b.Discard.Final || t.reason == binding.ReasonEnded
	}
	return nil
}

// changed reports whether the session has a sandbox newer than those the caller meant to destroy.
func (t *teardown) changed(first, now *binding.Binding) bool {
	if t.everything || t.environment != "" {
		return false
	}
	if t.only == "" {
		return slices.ContainsFunc(now.Entries, func(e binding.Entry) bool { return e.State != binding.Deleting && !t.isTarget(e) })
	}
	// A sandbox that was set aside on purpose is expected to have a successor.
	named := first.Entry(t.only)
	if named != nil && !named.State.Current() && !slices.Contains(
		[]binding.Reason{binding.ReasonLost, binding.ReasonMoving, binding.ReasonMoved, binding.ReasonExpired}, named.Reason) {
		return false
	}
	return now.Current() != nil
}

// finish drains and deletes the targets side by side.
func (t *teardown) finish(ctx context.Context, b binding.Binding) error {
	failures := make([]error, len(b.Entries))
	var group sync.WaitGroup
	for i, e := range b.Entries {
		if !t.isTarget(e) {
			continue
		}
		group.Go(func() {
			target, err := &e, error(nil)
			if !t.force {
				target, err = t.m.awaitDrain(ctx, t.key, e)
			}
			if err == nil && target != nil {
				err = t.m.reap(ctx, t.key, *target)
			}
			failures[i] = err
		})
	}
	group.Wait()
	return errors.Join(failures...)
}

// awaitDrain waits until no lease on an entry can be at work, and returns the entry as it then stands,
// or nil if it has left the record.
func (m *Manager) awaitDrain(ctx context.Context, key binding.Key, seen binding.Entry) (*binding.Entry, error) {
	e := &seen
	for tries := 1; e != nil && !drained(e, m.now()); tries++ {
		if err := sleep(ctx, backOff(2*time.Millisecond, 250*time.Millisecond, tries)); err != nil {
			return nil, err
		}
		b, err := m.read(ctx, key)
		if err != nil {
			return nil, err
		}
		e = b.Entry(seen.Token)
	}
	return e, nil
}

// discard tells the Discard hook of the request on b, and takes the request off the record.
func (m *Manager) discard(ctx context.Context, b binding.Binding) error {
	told := b.Discard
	d := Discarding{Key: b.Key, At: told.At, Destroyed: slices.Clone(told.Tokens), Final: told.Final}
	if current := b.Current(); current != nil {
		d.Keep = []binding.Token{current.Token}
	}
	if err := m.callHook(ctx, "Discard", func(ctx context.Context) error { return m.cfg.Hooks.Discard(ctx, d) }); err != nil {
		m.emitFailure(StepDiscard, b.Key, &binding.Entry{Reason: binding.ReasonDestroyed}, err)
		return err
	}
	_, err := m.update(ctx, b.Key, func(b *binding.Binding, _ time.Time) error {
		if d := b.Discard; d == nil || !d.At.Equal(told.At) || d.Final != told.Final || !slices.Equal(d.Tokens, told.Tokens) {
			return errUnchanged
		}
		b.Discard = nil
		return nil
	})
	return err
}
