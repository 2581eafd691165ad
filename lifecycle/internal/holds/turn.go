package holds

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// pollEvery is how soon an exclusive lease learns of an interrupt.
const pollEvery = time.Second

var errNotRenewed = fmt.Errorf("%w: it could not be renewed, and another turn may follow", rules.ErrLeaseExpired)

// Turn is one exclusive request's place in its session's queue, and its claim. The claim is this manager's for as
// long as the turn is first there, and any write takes it off afterwards.
type Turn struct {
	rules.Term
	table *Table
	key   binding.Key
	first chan struct{} // closed once it is first
}

// AwaitTurn returns once this manager's earlier turns in a session have ended. Unless a lease takes the turn, the
// caller must [Turn.Abandon] it.
func (t *Table) AwaitTurn(ctx context.Context, key binding.Key, failIfBusy bool) (*Turn, error) {
	turn := &Turn{Term: t.cfg.Records.NewTerm(""), table: t, key: key, first: make(chan struct{})}
	t.mu.Lock()
	if len(t.turns[key]) > 0 && failIfBusy {
		t.mu.Unlock()
		return nil, rules.ErrOtherTurn
	}
	t.turns[key] = append(t.turns[key], turn)
	if len(t.turns[key]) == 1 {
		close(turn.first)
	}
	t.mu.Unlock()
	select {
	case <-turn.first:
		return turn, nil
	case <-ctx.Done():
		t.mu.Lock()
		defer t.mu.Unlock()
		turn.endLocked()
		return nil, ctx.Err()
	}
}

// Abandon ends a turn that got no lease, and takes any claim that it has off the record.
func (turn *Turn) Abandon() {
	turn.table.mu.Lock()
	defer turn.table.mu.Unlock()
	turn.endLocked()
	cfg := &turn.table.cfg
	// Best effort: the claim lapses in 30 s.
	_ = cfg.Tasks.GoWork(func() {
		ctx, cancel := records.CleanupContext(cfg.Tasks.Context())
		defer cancel()
		_, _ = cfg.Records.Apply(ctx, turn.key, rules.OnlyTidy)
	})
}

func (turn *Turn) endLocked() {
	queue := turn.table.turns[turn.key]
	i := slices.Index(queue, turn)
	if i < 0 {
		return
	}
	queue = slices.Delete(queue, i, i+1)
	if len(queue) == 0 {
		delete(turn.table.turns, turn.key)
		return
	}
	turn.table.turns[turn.key] = queue
	if i == 0 {
		close(queue[0].first)
	}
}

// turnLocked returns the claim of the session's turn that is under way here, or the zero Term.
func (t *Table) turnLocked(key binding.Key) rules.Term {
	if queue := t.turns[key]; len(queue) > 0 {
		return queue[0].Term
	}
	return rules.Term{}
}

// watchTurnLocked makes an exclusive hold poll for interrupts, and end its lease before it can lapse on any clock.
func (h *Hold) watchTurnLocked() {
	setTimer(&h.giveUp, time.Until(h.validUntil)-rules.MaxSkew, func() { h.revoke(errNotRenewed) })
	if h.poll == nil {
		h.poll = time.AfterFunc(pollEvery, func() { _ = h.table.cfg.Tasks.Go(h.pollOnce) })
	}
}

func (h *Hold) pollOnce() {
	b, err := h.table.cfg.Records.Read(h.table.cfg.Tasks.Context(), h.key)
	e := b.Entry(h.Token)
	if err == nil && (e == nil || !rules.HasHold(e, h.ID)) {
		h.renew() // The renewal is refused, which ends the lease with the reason.
	}
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	if h.closed {
		return
	}
	h.poll.Reset(pollEvery)
	if e != nil {
		h.interruptLocked(e)
	}
}
