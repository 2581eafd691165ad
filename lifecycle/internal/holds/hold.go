package holds

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// lingerFor is how long a hold outlasts its last lease, in case another follows.
const lingerFor = time.Second

// Hold is this manager's side of a [binding.Hold], shared by all its leases on one sandbox. It runs on
// timers, with no goroutine of its own. Once closed it is never reused, and the manager's next write to
// the record takes it off.
type Hold struct {
	rules.Term
	t   *Table
	key binding.Key

	// The table's lock guards the rest.
	handle     *remote.Handle
	leases     []*Lease
	pins       int
	validUntil time.Time // counted from before the last write that is known to have landed
	idleSince  time.Time
	closed     bool
	lingering  bool

	// What the record said of the sandbox, in the write with the order noticed.
	noticed           uint64
	current, retained bool
	upsets            Upsets
	perTurn           bool
	// slots are those that the sandbox had when the hold was last written.
	slots rules.Slots
	// written is the record that the hold was put on, until it is renewed. It spares a short hold's end a read.
	written *binding.Binding

	renewal, linger, drain *time.Timer
	// An exclusive hold has these too.
	poll, surrender *time.Timer
}

func (h *Hold) ref() rules.Ref { return rules.Ref{Key: h.key, Token: h.Token} }

// Unpin undoes [Table.Pin].
func (h *Hold) Unpin() {
	h.t.mu.Lock()
	defer h.t.mu.Unlock()
	h.pins--
	// A hold with a handle has callers on their way to it.
	if h.handle == nil || h.handle.Stale() {
		h.closeIfUnusedLocked()
	} else {
		h.lingerLocked()
	}
}

// Write applies a rule that puts the hold on b, and on success starts the hold's next term. The outcome is
// Stale if the hold has closed, or is not on the record afterwards.
func (h *Hold) Write(ctx context.Context, b binding.Binding, rule rules.Rule) (records.Result, error) {
	sent := time.Now()
	result, err := h.t.cfg.Records.ApplyTo(ctx, b, func(b *binding.Binding, now time.Time) (rules.Outcome, error) {
		if !h.t.Holding(h.key, h.Term) {
			return rules.Stale, nil
		}
		return rule(b, now)
	})
	if err != nil || result.Outcome == rules.Stale {
		return result, err
	}
	e := result.Record.Entry(h.Token)
	if e == nil || !rules.HasHold(e, h.Term) {
		result.Outcome = rules.Stale
		return result, nil
	}
	slots := rules.SlotsOf(e)
	h.t.mu.Lock()
	defer h.t.mu.Unlock()
	if h.closed {
		return result, nil
	}
	if h.validUntil.IsZero() && !h.current && !h.retained {
		h.observeLocked(&result.Record, e) // the write landed without a notice
	}
	h.written = nil
	if h.validUntil.IsZero() {
		h.written = &result.Record
	}
	h.slots, h.validUntil = slots, rules.Later(h.validUntil, sent.Add(rules.TermLength))
	setTimer(&h.renewal, rules.RenewEvery, h.startRenewal)
	if h.Mode == rules.Exclusive {
		h.watchTurnLocked()
	}
	return result, nil
}

// Attach gives the hold a handle, so that it can back leases.
func (h *Hold) Attach(handle *remote.Handle) {
	h.t.mu.Lock()
	defer h.t.mu.Unlock()
	h.handle = handle
	h.t.handles.Put(h.ref(), handle)
	for other := range h.t.eachHoldLocked(h.ref()) {
		if other.handle != nil {
			other.handle = handle // it may have woken the sandbox for their leases
		}
	}
	h.keepAliveLocked()
}

func setTimer(timer **time.Timer, d time.Duration, fire func()) {
	if *timer == nil {
		*timer = time.AfterFunc(d, fire)
	} else {
		(*timer).Reset(d)
	}
}

// observeLocked acts on what the record says of the sandbox: that it is being drained, above all.
func (h *Hold) observeLocked(b *binding.Binding, e *binding.Entry) {
	h.interruptLocked(e)
	h.current = e.State.Current()
	h.retained = e.State == binding.Retained
	h.perTurn = e.PerTurn
	h.upsets = Upsets{HaltCause: e.HaltCause, HaltedAt: e.HaltedAt, ResetAt: e.ResetAt}
	if h.drain != nil {
		h.drain.Stop()
		h.drain = nil
	}
	deadline, cause := rules.Drain(b, e)
	if deadline.IsZero() {
		return
	}
	if left := deadline.Sub(h.t.cfg.Records.Now()); left > 0 {
		h.drain = time.AfterFunc(left, func() { h.revoke(cause) })
		for _, l := range h.leases {
			l.beginDrainLocked()
		}
		h.closeIfUnusedLocked()
	} else {
		h.revokeLocked(cause)
	}
}

// endsWithLastLease means that the sandbox is then stopped or deleted, so the hold does not linger.
func (h *Hold) endsWithLastLease() bool { return h.perTurn && h.Mode.IsTurn() || !h.current }

func (h *Hold) keepAliveLocked() {
	if handle := h.handle; handle != nil && handle.KeepAliveDue() {
		_ = h.t.cfg.Tasks.Go(func() { _ = handle.KeepAlive(h.t.cfg.Tasks.Context()) })
	}
}

func (h *Hold) startRenewal() {
	h.t.mu.Lock()
	defer h.t.mu.Unlock()
	if h.closed {
		return
	}
	// Both are set going before the store is asked, so that its outage stops neither.
	h.renewal.Reset(rules.RenewEvery)
	h.keepAliveLocked()
	_ = h.t.cfg.Tasks.Go(h.renew)
}

func (h *Hold) renew() {
	open := h.t.cfg.Tasks.Context()
	ctx, cancel := context.WithTimeout(open, rules.RenewEvery)
	defer cancel()
	var result records.Result
	b, err := h.t.cfg.Records.Read(ctx, h.key)
	if err == nil {
		result, err = h.Write(ctx, b, h.renewalRule())
	}
	switch {
	case result.Outcome == rules.Refused:
		h.revoke(err)
	case err != nil && open.Err() == nil:
		h.t.cfg.Log.Warn("sandbind: a hold could not be renewed", "token", h.Token, "error", redact.Text(err.Error()))
	}
}

// renewalRule renews the hold, and with an exclusive one its turn's claim.
func (h *Hold) renewalRule() rules.Rule {
	h.t.mu.Lock()
	defer h.t.mu.Unlock()
	var turn rules.Term
	if h.Mode == rules.Exclusive {
		turn = h.t.turnLocked(h.key)
	}
	return rules.RenewHold(h.Term, turn, h.slots)
}

func (h *Hold) unusedLocked() bool { return !h.closed && len(h.leases) == 0 && h.pins == 0 }

// lingerLocked closes the hold after a moment, if nothing uses it meanwhile.
func (h *Hold) lingerLocked() {
	if !h.unusedLocked() {
		return
	}
	h.idleSince = time.Now()
	if !h.lingering {
		h.lingering = true
		setTimer(&h.linger, lingerFor, h.endLinger)
	}
}

func (h *Hold) endLinger() {
	h.t.mu.Lock()
	defer h.t.mu.Unlock()
	left := lingerFor - time.Since(h.idleSince)
	h.lingering = left > 0 && !h.closed
	if h.lingering {
		h.linger.Reset(left)
	} else {
		h.closeIfUnusedLocked()
	}
}

func (h *Hold) revoke(cause error) {
	h.t.mu.Lock()
	defer h.t.mu.Unlock()
	h.revokeLocked(cause)
}

func (h *Hold) revokeLocked(cause error) {
	leases := h.leases
	h.leases = nil
	h.closeIfOpenLocked()
	for _, lease := range leases {
		lease.stop(fmt.Errorf("%w: %w", ErrLeaseEnded, cause))
	}
}

func (h *Hold) closeIfUnusedLocked() {
	if h.unusedLocked() {
		h.closeIfOpenLocked()
	}
}

// closeIfOpenLocked closes the hold, and takes it off the record in the background. The channel, if it is
// not nil, is closed once that has worked or failed. After a failure the hold lapses.
func (h *Hold) closeIfOpenLocked() (dropped <-chan struct{}) {
	if h.closed {
		return nil
	}
	h.closed = true
	delete(h.t.holds, holdKey{h.ref(), h.Mode})
	for _, timer := range []*time.Timer{h.renewal, h.linger, h.drain, h.poll, h.surrender} {
		if timer != nil {
			timer.Stop()
		}
	}
	cfg := &h.t.cfg
	followUp := h.endsWithLastLease() && !h.validUntil.IsZero()
	done := make(chan struct{})
	written := h.written
	err := cfg.Tasks.GoWork(func() {
		ctx, cancel := records.Afterwards(cfg.Tasks.Context())
		result, err := h.drop(ctx, written)
		cancel()
		close(done)
		if err == nil && followUp {
			cfg.Released(result.Record, h.Token)
		}
	})
	if err != nil {
		return nil
	}
	return done
}

// drop takes a closed hold off its record. If that has changed since it was written, the write is tried again.
func (h *Hold) drop(ctx context.Context, written *binding.Binding) (records.Result, error) {
	if written != nil {
		return h.t.cfg.Records.ApplyTo(ctx, *written, rules.OnlyTidy)
	}
	return h.t.cfg.Records.Apply(ctx, h.key, rules.OnlyTidy)
}
