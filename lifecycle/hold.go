package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
)

// hold is this manager's side of a binding.Hold, shared by all its leases on one sandbox. It runs on
// timers, with no goroutine of its own. Once closed it is never reused, and the manager's next write to
// the record takes it off.
type hold struct {
	m   *Manager
	ref sandboxRef
	id  string

	// The rest is guarded by m.mu.
	handle     *handle
	leases     []*Lease
	pins       int       // flights that are setting it up
	validUntil time.Time // counted from before the last write that is known to have landed
	idleSince  time.Time
	closed     bool
	lingering  bool
	// brief means that the sandbox stops or ends with its last lease, so the hold does not linger.
	brief    bool
	retained bool

	renewal, linger, drain *time.Timer
}

var errMoving = errors.New("the session is being moved")

// pin returns the manager's hold on a sandbox, new if need be, and keeps it open until unpin.
func (m *Manager) pin(ref sandboxRef) *hold {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := m.holds[ref]
	if h == nil {
		h = &hold{m: m, ref: ref, id: random.Hex(8), closed: m.closed}
		if !h.closed {
			m.holds[ref] = h
		}
	}
	h.pins++
	return h
}

func (h *hold) unpin() {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	h.pins--
	// A hold with a handle has callers on their way to it, so it lingers even if it is brief.
	h.restLocked(h.handle == nil || h.handle.stale.Load())
}

func (m *Manager) holding(ref sandboxRef, id string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := m.holds[ref]
	return h != nil && h.id == id
}

// put adds the hold to an entry or renews it, and takes the record from a save that is under way.
func (h *hold) put(b *binding.Binding, e *binding.Entry, now time.Time) error {
	if !h.m.holding(h.ref, h.id) {
		return errAgain
	}
	if b.Claim != nil && b.Claim.Purpose == purposeSave && b.Claim.Token == e.Token {
		b.Claim = nil
	}
	return putHold(e, h.id, h.m.owner, now)
}

// write makes an update that calls put, and on success starts the hold's next term.
func (h *hold) write(ctx context.Context, b binding.Binding, edit change) (binding.Binding, error) {
	sent := time.Now()
	b, err := h.m.updateFrom(ctx, b, edit)
	if err != nil {
		return b, err
	}
	e := b.Entry(h.ref.token)
	if e == nil || !hasHold(e, h.id) {
		return b, errAgain
	}
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	if !h.closed {
		h.validUntil = later(h.validUntil, sent.Add(termLength))
		h.armLocked(&h.renewal, renewEvery, h.renewSoon)
		h.observeLocked(e)
	}
	return b, nil
}

func (h *hold) armLocked(timer **time.Timer, d time.Duration, fire func()) {
	if *timer == nil {
		*timer = time.AfterFunc(d, fire)
	} else {
		(*timer).Reset(d)
	}
}

// observeLocked acts on what the record says of the sandbox: that it is being drained, above all.
func (h *hold) observeLocked(e *binding.Entry) {
	h.retained = e.State == binding.Retained
	h.brief = e.PerTurn || !e.State.Current()
	if h.drain != nil {
		h.drain.Stop()
		h.drain = nil
	}
	if e.DrainUntil.IsZero() {
		return
	}
	cause := drainCause(e)
	if left := e.DrainUntil.Sub(h.m.now()); left > 0 {
		h.drain = time.AfterFunc(left, func() { h.revoke(cause) })
		h.restLocked(true)
	} else {
		h.revokeLocked(cause)
	}
}

func drainCause(e *binding.Entry) error {
	if e != nil && (e.Reason == binding.ReasonMoving || e.Reason == binding.ReasonMoved) {
		return errMoving
	}
	return ErrDestroying
}

// observe tells this manager's holds of a record that it has just written, ahead of their next renewal.
func (m *Manager) observe(b binding.Binding) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range b.Entries {
		if h := m.holds[sandboxRef{b.Key, b.Entries[i].Token}]; h != nil {
			h.observeLocked(&b.Entries[i])
		}
	}
}

func (h *hold) attach(opened *handle) {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	h.handle = opened
	h.m.handles.put(h.ref, opened)
	h.keepAliveLocked()
}

// keepAliveLocked restarts the provider's idle timer in the background, if a quarter of it has run.
func (h *hold) keepAliveLocked() {
	opened := h.handle
	if opened == nil {
		return
	}
	age := time.Since(opened.openedAt)
	if age-time.Duration(opened.keptAlive.Load()) < opened.idleTimeout/4 {
		return
	}
	h.m.spawnLocked(func() {
		ctx, cancel := context.WithTimeout(h.m.open, renewEvery)
		defer cancel()
		err := opened.sandbox.KeepAlive(ctx)
		if opened.notice(err); err == nil {
			opened.keptAlive.Store(int64(age))
		}
	})
}

func (h *hold) renewSoon() {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	if h.closed {
		return
	}
	// Both are set going before the store is asked, so that its outage stops neither.
	h.renewal.Reset(renewEvery)
	h.keepAliveLocked()
	h.m.spawnLocked(h.renew)
}

func (h *hold) renew() {
	ctx, cancel := context.WithTimeout(h.m.open, storeTimeout)
	defer cancel()
	var ended error
	b, err := h.m.read(ctx, h.ref.key)
	if err == nil {
		_, err = h.write(ctx, b, func(b *binding.Binding, now time.Time) error {
			e := b.Entry(h.ref.token)
			if ended = checkRenewable(b, e, h.id, now); ended != nil {
				return ended
			}
			return h.put(b, e, now)
		})
	}
	switch {
	case ended != nil:
		h.revoke(ended)
	case err != nil && !errors.Is(err, errAgain) && h.m.open.Err() == nil:
		h.m.log.Warn("sandbind: a hold could not be renewed", "token", h.ref.token, "error", recordable(err.Error(), nil))
	}
}

// checkRenewable says why the leases behind a hold must end, if they must. A hold that lapsed is put
// back, unless its sandbox was stopped, or began to be drained, meanwhile.
func checkRenewable(b *binding.Binding, e *binding.Entry, id string, now time.Time) error {
	switch {
	case e == nil || !e.DrainUntil.IsZero() && !now.Before(e.DrainUntil):
		return drainCause(e)
	case hasHold(e, id):
		return nil
	case !e.DrainUntil.IsZero():
		return drainCause(e)
	case e.State == binding.Suspended, b.Claim != nil && b.Claim.Purpose == purposeSuspend && b.Claim.Token == e.Token:
		return ErrLeaseExpired
	}
	return nil
}

// lend returns a lease on the manager's hold, or nil if there is none fit to back one. last is the
// flight that the caller has just waited for, if any.
func (m *Manager) lend(b *binding.Binding, e *binding.Entry, env *environment, last arrival) *Lease {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := m.holds[sandboxRef{b.Key, e.Token}]
	if h == nil || h.handle == nil || !h.handle.matches(e) || !hasHold(e, h.id) || time.Until(h.validUntil) < reuseMargin {
		return nil
	}
	origin := last.origin
	if h.handle != last.handle {
		if origin = Reused; h.handle.env != env || !h.handle.fresh() {
			return nil
		}
	}
	lease := newLease(h, b, e, env, origin)
	h.leases = append(h.leases, lease)
	return lease
}

// end ends one lease, for the given reason.
func (h *hold) end(lease *Lease, cause error) {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	if i := slices.Index(h.leases, lease); i >= 0 {
		h.leases = slices.Delete(h.leases, i, i+1)
		lease.stop(cause)
		h.restLocked(h.brief)
	}
}

// restLocked drops the hold if nothing uses it: at once, or after a moment in which it may be reused.
func (h *hold) restLocked(atOnce bool) {
	switch {
	case h.closed || len(h.leases) > 0 || h.pins > 0:
	case atOnce:
		h.closeLocked()
	default:
		h.idleSince = time.Now()
		if !h.lingering {
			h.lingering = true
			h.armLocked(&h.linger, lingerFor, h.lingered)
		}
	}
}

func (h *hold) lingered() {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	left := lingerFor - time.Since(h.idleSince)
	if h.lingering = left > 0 && !h.closed; h.lingering {
		h.linger.Reset(left)
	} else {
		h.restLocked(true)
	}
}

func (h *hold) revoke(cause error) {
	h.m.mu.Lock()
	defer h.m.mu.Unlock()
	h.revokeLocked(cause)
}

func (h *hold) revokeLocked(cause error) {
	for _, lease := range h.leases {
		lease.stop(fmt.Errorf("%w: %w", ErrLeaseEnded, cause))
	}
	h.leases = nil
	h.closeLocked()
}

func (h *hold) closeLocked() {
	if h.closed {
		return
	}
	h.closed = true
	delete(h.m.holds, h.ref)
	for _, timer := range []*time.Timer{h.renewal, h.linger, h.drain} {
		if timer != nil {
			timer.Stop()
		}
	}
	brief := h.brief
	h.m.spawnLocked(func() {
		ctx, cancel := afterwards(h.m.open)
		defer cancel()
		b, err := h.m.update(ctx, h.ref.key, onlyTidy) // if this fails, the hold lapses
		if e := b.Entry(h.ref.token); err == nil && e != nil && brief {
			h.m.followUp(b, *e)
		}
	})
}
