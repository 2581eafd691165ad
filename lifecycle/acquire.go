package lifecycle

import (
	"context"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// AcquireOption adjusts [Manager.Acquire].
type AcquireOption func(*request)

// InEnvironment names where to make a sandbox, if one must be made. An existing one stays where it is.
// Without it, a replacement is made where the lost one was, and any other in the default environment.
func InEnvironment(name string) AcquireOption {
	return func(r *request) { r.Environment = name }
}

// ExistingOnly makes Acquire fail with [ErrNoSandbox] or [ErrLost] instead of making a sandbox.
// A suspended one is still woken.
func ExistingOnly() AcquireOption {
	return func(r *request) { r.ExistingOnly = true }
}

type request struct{ rules.Request }

// Acquire returns a lease on the session's sandbox, which it creates, wakes or replaces if need be.
// Take one for each turn of a conversation, and release it when the turn ends.
//
// Concurrent callers share one creation, which goes on if they give up. While this manager holds the
// sandbox, Acquire is one read of the store and no call to the provider. Any doubt about whether a
// sandbox still exists is an error, and keeps the binding. If the sandbox is destroyed while Acquire waits
// for it, the error is [ErrDestroying], and no other is made.
func (m *Manager) Acquire(ctx context.Context, key binding.Key, opts ...AcquireOption) (*Lease, error) {
	if len(opts) == 0 {
		return m.acquire(ctx, rules.Request{Key: key})
	}
	req := request{rules.Request{Key: key}}
	for _, opt := range opts {
		opt(&req)
	}
	return m.acquire(ctx, req.Request)
}

// Open returns a lease on one of the session's sandboxes by its token, a retained one included. It wakes
// the sandbox, and never makes one. A retained sandbox is stopped again afterwards.
func (m *Manager) Open(ctx context.Context, key binding.Key, token binding.Token) (*Lease, error) {
	if token == "" {
		return nil, operationError("acquire", key, fmt.Errorf("%w: the token is empty", ErrNoSandbox))
	}
	return m.acquire(ctx, rules.Request{Key: key, Token: token, ExistingOnly: true})
}

func (m *Manager) acquire(ctx context.Context, req rules.Request) (lease *Lease, err error) {
	if err := req.Key.Validate(); err != nil {
		return nil, operationError("acquire", binding.Key{}, err)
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
	held, err := m.ops.Acquire(ctx, req)
	if err != nil {
		return nil, operationError("acquire", req.Key, err)
	}
	return &Lease{m: m, held: held}, nil
}
