package guest

import (
	"context"
	"maps"
	"slices"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// target is a sandbox as a caller has given it.
type target struct {
	providers.Sandbox
	// lease is set if the sandbox is a lease that has not ended, or wraps one. isLease means the former. A wrapper's
	// own Exec is never bypassed.
	lease   providerkit.Lease
	isLease bool
}

func newTarget(s providers.Sandbox) target {
	t := target{Sandbox: s}
	t.isLease = s.As(&t.lease) && t.lease.Is(s)
	return t
}

// workContext ends when the lease does, or is interrupted.
func (t target) workContext() context.Context {
	if t.lease == nil {
		return context.Background()
	}
	return t.lease.WorkContext()
}

// variables returns those that each request has to carry. Through a wrapper, a relay has them as its own.
func (t target) variables() map[string]string {
	if !t.isLease {
		return nil
	}
	return t.lease.Variables()
}

func (t target) settings() map[string]string {
	if t.lease == nil {
		return nil
	}
	return t.lease.Settings()
}

// inherited returns the names of the lease's variables, if a relay has them as its own.
func (t target) inherited() []string {
	if t.isLease || t.lease == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(t.lease.Variables()))
}

// call gives a function the sandbox on which to run our own commands. A lease adds no variables to those, and its
// interrupt or its end does not kill them.
func (t target) call(ctx context.Context, do func(context.Context, providers.Sandbox) error) error {
	if !t.isLease {
		return do(ctx, t.Sandbox)
	}
	return t.lease.Call(ctx, do)
}

// isShared reports whether one relay carries all exchanges.
func (t target) isShared() bool { return t.isLease && t.As(new(providers.Duplex)) }
