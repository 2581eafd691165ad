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
	table *Table
	key   binding.Key

	// The table's lock guards the rest.
	handle     *remote.Handle
	leases     []*Lease
	pins       int
	validUntil time.Time // counted from before the last write that is known to have landed
	idleSince  time.Time
	closed     bool
	lingering  bool

	// These are what the record said of the sandbox, in the write with the order observedOrder.
	observedOrder uint64
	current       bool
	retained      bool
	lastHalt      binding.Halt
	resetAt       time.Time
	perTurn       bool
	// slots are those that the sandbox had when the hold was last written.
	slots binding.Slots
	// written is the record that the hold was put on, until it is renewed. It saves a read when a short hold ends.
	written *binding.Binding

	renewal *time.Timer
	linger  *time.Timer
	drain   *time.Timer
	// An exclusive hold has these too.
	poll   *time.Timer
	giveUp *time.Timer // ends its lease before the hold can lapse
}

func (h *Hold) ref() rules.Ref { return rules.Ref{Key: h.key, Token: h.Token} }

// Unpin undoes [Table.Pin].
func (h *Hold) Unpin() {
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	h.pins--
	// If it has a working handle, callers are about to take leases on it.
	if h.handle == nil || h.handle.Stale() {
		h.closeIfUnusedLocked()
	} else {
		h.lingerLocked()
	}
}

// Write applies a rule that puts the hold on b, and on success extends the hold. The outcome is
// Stale if the hold has closed, or is not on the record afterwards.
func (h *Hold) Write(ctx context.Context, b binding.Binding, rule rules.Rule) (records.Result, error) {
	sent := time.Now()
	result, err := h.table.cfg.Records.ApplyTo(ctx, b, func(b *binding.Binding, now time.Time) (rules.Outcome, error) {
		if !h.table.Holding(h.key, h.Term) {
			return rules.Stale, nil
		}
		return rule(b, now)
	})
	if err != nil || result.Outcome == rules.Stale {
		return result, err
	}
	e := result.Record.Entry(h.Token)
	if e == nil || !rules.HasHold(e, h.ID) {
		result.Outcome = rules.Stale
		return result, nil
	}
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	if h.closed {
		return result, nil
	}
	isFirstWrite := h.validUntil.IsZero()
	if isFirstWrite && !h.current && !h.retained {
		h.observeLocked(&result.Record, e) // The write landed without a notice.
	}
	h.written = nil
	if isFirstWrite {
		h.written = &result.Record
	}
	h.slots = e.Slots
	h.validUntil = rules.Later(h.validUntil, sent.Add(rules.TermLength))
	setTimer(&h.renewal, rules.RenewEvery, h.startRenewal)
	if h.Mode == rules.Exclusive {
		h.watchTurnLocked()
	}
	return result, nil
}

// Attach gives the hold a handle, so that it can back leases.
func (h *Hold) Attach(handle *remote.Handle) {
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	h.handle = handle
	h.table.handles.Put(h.ref(), handle)
	for other := range h.table.eachHoldLocked(h.ref()) {
		if other.handle != nil {
			other.handle = handle // The old handle may be from before a wake.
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
	h.perTurn = e.Turns.Single
	h.lastHalt = e.Power.LastHalt
	h.resetAt = e.System.ResetAt
	if h.drain != nil {
		h.drain.Stop()
		h.drain = nil
	}
	deadline, cause := rules.Drain(b, e)
	if deadline.IsZero() {
		return
	}
	left := deadline.Sub(h.table.cfg.Records.Now())
	if left <= 0 {
		h.revokeLocked(cause)
		return
	}
	h.drain = time.AfterFunc(left, func() { h.revoke(cause) })
	for _, l := range h.leases {
		l.beginDrainLocked()
	}
	h.closeIfUnusedLocked()
}

// endsWithLastLease means that the sandbox is then stopped or deleted, so the hold does not linger.
func (h *Hold) endsWithLastLease() bool { return h.perTurn && h.Mode.IsTurn() || !h.current }

func (h *Hold) keepAliveLocked() {
	if handle := h.handle; handle != nil && handle.KeepAliveDue() {
		_ = h.table.cfg.Tasks.Go(func() { _ = handle.KeepAlive(h.table.cfg.Tasks.Context()) })
	}
}

func (h *Hold) startRenewal() {
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	if h.closed {
		return
	}
	// The next renewal and the keep-alive do not wait for the store, which may be down.
	h.renewal.Reset(rules.RenewEvery)
	h.keepAliveLocked()
	_ = h.table.cfg.Tasks.Go(h.renew)
}

func (h *Hold) renew() {
	manager := h.table.cfg.Tasks.Context()
	ctx, cancel := context.WithTimeout(manager, rules.RenewEvery)
	defer cancel()
	var result records.Result
	b, err := h.table.cfg.Records.Read(ctx, h.key)
	if err == nil {
		result, err = h.Write(ctx, b, h.renewalRule())
	}
	switch {
	case result.Outcome == rules.Refused:
		h.revoke(err)
	case err != nil && manager.Err() == nil:
		h.table.cfg.Log.Warn("sandbind: a hold could not be renewed",
			"token", h.Token, "error", redact.Text(err.Error()))
	}
}

// renewalRule renews the hold, and with an exclusive one its turn's claim.
func (h *Hold) renewalRule() rules.Rule {
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	var turn rules.Term
	if h.Mode == rules.Exclusive {
		turn = h.table.turnLocked(h.key)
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
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	left := lingerFor - time.Since(h.idleSince)
	h.lingering = left > 0 && !h.closed
	if h.lingering {
		h.linger.Reset(left)
	} else {
		h.closeIfUnusedLocked()
	}
}

func (h *Hold) revoke(cause error) {
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	h.revokeLocked(cause)
}

func (h *Hold) revokeLocked(cause error) {
	leases := h.leases
	h.leases = nil
	h.closeLocked()
	for _, lease := range leases {
		lease.stop(fmt.Errorf("%w: %w", ErrLeaseEnded, cause))
	}
}

func (h *Hold) closeIfUnusedLocked() {
	if h.unusedLocked() {
		h.closeLocked()
	}
}

// closeLocked closes the hold, and takes it off the record in the background. The channel, if it is
// not nil, is closed once that has worked or failed. After a failure the hold lapses.
func (h *Hold) closeLocked() (dropped <-chan struct{}) {
	if h.closed {
		return nil
	}
	h.closed = true
	delete(h.table.holds, holdKey{h.ref(), h.Mode})
	for _, timer := range []*time.Timer{h.renewal, h.linger, h.drain, h.poll, h.giveUp} {
		if timer != nil {
			timer.Stop()
		}
	}
	cfg := &h.table.cfg
	needsFollowUp := h.endsWithLastLease() && !h.validUntil.IsZero()
	done := make(chan struct{})
	written := h.written
	err := cfg.Tasks.GoWork(func() {
		ctx, cancel := records.CleanupContext(cfg.Tasks.Context())
		result, err := h.drop(ctx, written)
		cancel()
		close(done)
		if err == nil && needsFollowUp {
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
		return h.table.cfg.Records.ApplyTo(ctx, *written, rules.OnlyTidy)
	}
	return h.table.cfg.Records.Apply(ctx, h.key, rules.OnlyTidy)
}
