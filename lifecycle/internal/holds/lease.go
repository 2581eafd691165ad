package holds

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Package lifecycle exports these, and says what they mean.
var (
	ErrLeaseEnded  = errors.New("the lease has ended")
	ErrInterrupted = errors.New("the turn was interrupted")
)

// afterInterrupt is how long an interrupted lease can still be used.
const afterInterrupt = 30 * time.Second

var (
	errReleased    = fmt.Errorf("%w: it was released", ErrLeaseEnded)
	errInterrupted = fmt.Errorf("%w: %w", ErrLeaseEnded, ErrInterrupted)
	errExpired     = fmt.Errorf("%w: %w", ErrLeaseEnded, rules.ErrLeaseExpired)
)

// reuseMargin is the least time that a hold must have left to back a new lease.
const reuseMargin = 10 * time.Second

// Lease is one caller's share of a hold. It counts as work until it ends.
type Lease struct {
	hold   *Hold
	ctx    context.Context
	cancel context.CancelCauseFunc
	expiry *time.Timer
	turn   *Turn // if it is exclusive
	// interrupts is the entry's count when the lease began.
	interrupts int
	// overtime is set, under the table's lock, once the lease is interrupted. It is for the work that follows.
	overtime atomic.Pointer[overtime]
	// draining is made when it is first asked for. The table's lock guards it.
	draining     context.Context
	noteDraining func()
	// dropped is set if the lease was the last of a turn. The table's lock guards it.
	dropped <-chan struct{}
}

type overtime struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// TryLease returns a lease on the entry's sandbox and its handle, or nil if there is no hold fit to back
// one. justOpened, if set, is a handle that the caller has waited for, and so needs no proof of freshness.
func (t *Table) TryLease(
	req rules.Request,
	e *binding.Entry,
	env *envs.Env,
	justOpened *remote.Handle,
) (*Lease, *remote.Handle) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.holds[holdKey{rules.Ref{Key: req.Key, Token: e.Token}, req.Mode}]
	if h == nil || !rules.HasHold(e, h.ID) || time.Until(h.validUntil) < reuseMargin {
		return nil, nil
	}
	isFresh := h.handle == justOpened && h.handle.Matches(e)
	if !isFresh && !h.handle.Reusable(e, env) {
		return nil, nil
	}
	l := &Lease{hold: h, interrupts: e.Turns.Interrupts}
	if req.Mode == rules.Exclusive {
		l.turn = t.turns[req.Key][0]
	}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.expiry = time.AfterFunc(t.cfg.MaxLeaseAge, func() { l.end(errExpired) })
	h.leases = append(h.leases, l)
	t.cfg.Tasks.Begin()
	return l, h.handle
}

// CountInterruptsSince interrupts the lease if there have been any since an earlier count, as from before a wake.
func (l *Lease) CountInterruptsSince(count int, e *binding.Entry) {
	l.hold.table.mu.Lock()
	defer l.hold.table.mu.Unlock()
	l.interrupts = count
	l.hold.interruptLocked(e)
}

// Ref names the sandbox.
func (l *Lease) Ref() rules.Ref { return l.hold.ref() }

// Context ends with the lease, or when it is interrupted, and its cause says why.
func (l *Lease) Context() context.Context { return l.ctx }

// WorkContext is what work that begins now must end with. After an interrupt, it outlasts Context for a while.
func (l *Lease) WorkContext() context.Context {
	if overtime := l.overtime.Load(); overtime != nil {
		return overtime.ctx
	}
	return l.ctx
}

// Draining returns a channel that is closed once a drain or a shutdown waits for the lease, or it has ended.
func (l *Lease) Draining() <-chan struct{} {
	h := l.hold
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	if l.draining == nil {
		l.draining, l.noteDraining = context.WithCancel(h.table.cfg.Tasks.Admitting())
		if h.drain != nil || !slices.Contains(h.leases, l) {
			l.noteDraining()
		}
	}
	return l.draining.Done()
}

func (l *Lease) beginDrainLocked() {
	if l.draining != nil {
		l.noteDraining()
	}
}

// interruptLocked interrupts the leases that began before the entry's latest interrupt.
func (h *Hold) interruptLocked(e *binding.Entry) {
	for _, l := range h.leases {
		if h.Mode.IsTurn() && l.interrupts < e.Turns.Interrupts && l.overtime.Load() == nil {
			ctx, cancel := context.WithCancelCause(context.Background())
			l.overtime.Store(&overtime{ctx, cancel})
			l.cancel(ErrInterrupted)
			l.expiry.Stop()
			l.expiry = time.AfterFunc(afterInterrupt, func() { l.end(errInterrupted) })
		}
	}
}

// Handle returns the latest handle on the sandbox.
func (l *Lease) Handle() *remote.Handle {
	l.hold.table.mu.Lock()
	defer l.hold.table.mu.Unlock()
	return l.hold.handle
}

// Retained reports whether the sandbox was retained when this manager last wrote its record.
func (l *Lease) Retained() bool {
	l.hold.table.mu.Lock()
	defer l.hold.table.mu.Unlock()
	return l.hold.retained
}

// LastHalt returns the sandbox's last halt, as of this manager's last write to its record.
func (l *Lease) LastHalt() binding.Halt {
	l.hold.table.mu.Lock()
	defer l.hold.table.mu.Unlock()
	return l.hold.lastHalt
}

// ResetAt returns when the sandbox was last reset, as of that write.
func (l *Lease) ResetAt() time.Time {
	l.hold.table.mu.Lock()
	defer l.hold.table.mu.Unlock()
	return l.hold.resetAt
}

// Release ends the lease. If that ends a turn, it waits for one store call's time until the record says so,
// since another manager would otherwise take its own next turn for one that overlaps.
func (l *Lease) Release() {
	if dropped := l.end(errReleased); dropped != nil {
		select {
		case <-dropped:
		case <-time.After(rules.StoreTimeout):
		}
	}
}

// ReleaseWithoutLinger is Release for a lease that no other is likely to follow, so that its hold does not linger.
func (l *Lease) ReleaseWithoutLinger() {
	l.end(errReleased)
	l.hold.table.mu.Lock()
	defer l.hold.table.mu.Unlock()
	l.hold.closeIfUnusedLocked()
}

// end ends the lease. If it was the last of a turn, the channel is closed once its hold is off the record.
func (l *Lease) end(cause error) (dropped <-chan struct{}) {
	h := l.hold
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	i := slices.Index(h.leases, l)
	if i < 0 {
		return l.dropped
	}
	defer l.stop(cause) // This comes last, so that a shutdown sees the work that follows.
	h.leases = slices.Delete(h.leases, i, i+1)
	switch {
	case l.turn != nil:
		l.dropped = h.closeLocked() // The next turn may be waiting.
	case !h.endsWithLastLease():
		h.lingerLocked()
	case !h.current:
		h.closeIfUnusedLocked()
	case len(h.leases) == 0:
		l.dropped = h.closeLocked() // A caller who has it pinned has yet to start a turn.
	}
	return l.dropped
}

func (l *Lease) stop(cause error) {
	l.expiry.Stop()
	l.cancel(cause)
	l.beginDrainLocked()
	if overtime := l.overtime.Load(); overtime != nil {
		overtime.cancel(cause)
	}
	if l.turn != nil {
		l.turn.endLocked()
	}
	l.hold.table.cfg.Tasks.End()
}
