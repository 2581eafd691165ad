package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Acquire returns a lease on the session's sandbox, which it creates, wakes or replaces if need be.
// Take one for each turn of a conversation, and release it when the turn ends.
//
// Concurrent callers share one creation, which goes on if they give up. While this manager holds the
// sandbox, Acquire is one read of the store and no call to the provider. Any doubt about whether a
// sandbox still exists is an error, and keeps the binding. If the sandbox is destroyed while Acquire waits
// for it, the error is [ErrDestroying], and no other is made.
func (m *Manager) Acquire(ctx context.Context, key binding.Key, opts ...AcquireOption) (*Lease, error) {
	return m.acquireOperation(ctx, newRequest(key, opts))
}

// Open returns a lease on one of the session's sandboxes by its token, a retained one included. It wakes
// the sandbox, and never makes one. A retained sandbox is stopped again afterwards.
func (m *Manager) Open(ctx context.Context, key binding.Key, token binding.Token) (*Lease, error) {
	if token == "" {
		return nil, operationError("acquire", key, fmt.Errorf("%w: the token is empty", ErrNoSandbox))
	}
	return m.acquireOperation(ctx, requestByToken(rules.Ref{Key: key, Token: token}, rules.Shared))
}

// requestByToken asks for one existing sandbox, whether or not it is current.
func requestByToken(ref rules.Ref, mode rules.Mode) request {
	return request{Request: rules.Request{Key: ref.Key, Token: ref.Token, ExistingOnly: true, Mode: mode}}
}

// acquireOperation does for an acquire what [Manager.operateOn] does for other operations, at less cost.
func (m *Manager) acquireOperation(ctx context.Context, req request) (lease *Lease, err error) {
	if err := rules.CheckSession(req.Key); err != nil {
		return nil, operationError("acquire", binding.Key{}, err)
	}
	if req.invalid != nil {
		return nil, operationError("acquire", req.Key, req.invalid)
	}
	if m.cfg.Trace != nil {
		var end func(Origin, error)
		ctx, end = m.cfg.Trace(ctx, "acquire", req.Key)
		defer func() { end(lease.Origin(), err) }()
	}
	if err := m.tasks.Admit(); err != nil {
		return nil, operationError("acquire", req.Key, err)
	}
	defer m.tasks.End()

	lease, err = m.acquireAndCheck(ctx, req)
	if req.checked && errors.Is(err, providers.ErrNotFound) {
		// The check has made the handle stale, so this time the loss is confirmed and the sandbox replaced.
		lease, err = m.acquireAndCheck(ctx, req)
	}
	return lease, operationError("acquire", req.Key, err)
}

func (m *Manager) acquireAndCheck(ctx context.Context, req request) (*Lease, error) {
	lease, err := m.acquire(ctx, req)
	if err != nil {
		return nil, err
	}
	lease.vars = req.vars
	if req.checked {
		if _, err := lease.Stat(ctx, "."); err != nil && !errors.Is(err, fs.ErrNotExist) {
			lease.Release()
			return nil, err
		}
	}
	return lease, nil
}

// acquire returns a lease for a valid request. An exclusive one first waits for this manager's earlier turns.
func (m *Manager) acquire(ctx context.Context, req request) (*Lease, error) {
	if req.Mode != rules.Exclusive {
		return m.acquireWhenRoom(ctx, req)
	}
	ctx, stop := wait.EndingWith(ctx, m.tasks.Context())
	defer stop()
	turn, err := m.holds.AwaitTurn(ctx, req.Key, req.FailIfBusy)
	if err != nil {
		return nil, wait.WithCause(ctx, err)
	}
	req.Turn = turn.Term
	lease, err := m.acquireWhenRoom(ctx, req)
	if err != nil {
		turn.Abandon()
		return nil, wait.WithCause(ctx, err)
	}
	if lease.PreviousTurnCut() || lease.PreviousTurnName() != req.turnName {
		// Best effort: if this fails, the next turn is told too.
		_, _ = m.records.Apply(ctx, req.Key, rules.NameTurn(lease.Token(), req.turnName))
	}
	return lease, nil
}

// acquireLease takes one read if this manager holds the sandbox. Otherwise the caller shares an attempt to get a hold
// with any others who want the same, and then asks again. If an attempt fails, its result comes with the error.
func (m *Manager) acquireLease(ctx context.Context, req rules.Request) (*Lease, holdResult, error) {
	var last holdResult
	for m.tasks.Context().Err() == nil {
		readAt := m.attempts.position()
		b, err := m.records.Read(ctx, req.Key)
		if err != nil {
			return nil, holdResult{}, err
		}
		if lease, err := m.tryLease(ctx, req, &b, &last); lease != nil || err != nil {
			return lease, holdResult{}, err
		}
		if rules.DestroyedSince(&last.record, &b, m.records.Now()) {
			return nil, holdResult{}, ErrDestroying
		}

		var started bool
		last, started, err = m.attempts.share(ctx, req, b, readAt, m.obtainHold)
		if err != nil {
			return nil, last, err
		}
		if !started {
			last.interrupts = nil
		}
		// An attempt that this caller started ends with a record that is new enough to spare another read.
		if started && last.state == held {
			if lease, err := m.tryLease(ctx, req, &last.record, &last); lease != nil || err != nil {
				return lease, holdResult{}, err
			}
		}
	}
	return nil, holdResult{}, ErrClosed
}

// tryLease returns a lease if this manager has a hold fit to back one, and otherwise nil. last is the result of the
// attempt that the caller last waited for, if any.
func (m *Manager) tryLease(
	ctx context.Context,
	req rules.Request,
	b *binding.Binding,
	last *holdResult,
) (*Lease, error) {
	need, e, err := rules.Admit(b, req, m.records.Now())
	if need != rules.NeedUse {
		return nil, err
	}
	// A new hold lingers only for a moment, which a slow lookup could use up. So the attempt's environment is reused.
	env := last.env
	if !last.handle.Matches(e) {
		env, err = m.envs.get(ctx, e.Environment)
		if err != nil {
			return nil, err
		}
	}
	if err := checkUpToDate(req, env, e); err != nil {
		return nil, err
	}
	share, handle := m.holds.TryLease(req, e, env.Env, last.handle)
	if share == nil {
		return nil, nil
	}
	lease := m.newLease(share, handle, env, b)
	lease.info.afterCutTurn = req.Mode == rules.Exclusive && e.Turns.Cut
	lease.info.previousTurn = e.Turns.Name
	if handle == last.handle {
		lease.info.origin = last.origin
		if last.interrupts != nil && *last.interrupts < e.Turns.Interrupts {
			share.CountInterruptsSince(*last.interrupts, e)
		}
	}
	return lease, nil
}

// checkUpToDate refuses an outdated sandbox if the policy says so. One that is asked for by its token is not refused.
func checkUpToDate(req rules.Request, env *environment, e *binding.Entry) error {
	if env.policy.RefuseOutdated && req.Token == "" && env.Outdated(e.Spec) {
		return ErrOutdated
	}
	return nil
}
