package remote

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/ratelimit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/providers"
)

const (
	theProvider = "the provider"
	// briefWait is the longest Retry-After that a call waits out, up to maxTries in all.
	briefWait = 2 * time.Second
	maxTries  = 4

	maxAccounts = 16384
)

// ErrOperationTimeout is the cause of a context that reached the operation timeout.
var ErrOperationTimeout = fmt.Errorf("OperationTimeout passed: %w", context.DeadlineExceeded)

// paceOf returns the pace of an environment's account. Until the account is known, it is one that nothing shares.
func (c *Client) paceOf(env *envs.Env) *pace {
	identity, known := env.KnownIdentity()
	if !known {
		return &pace{}
	}
	return c.paceOfAccount(identity)
}

func (c *Client) paceOfAccount(identity providers.Identity) *pace {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, ok := c.paces.Get(identity)
	if !ok {
		p = &pace{}
		c.paces.Put(identity, p)
	}
	return p
}

// Background is work that no user waits for, on the account that made an entry.
type Background struct{ pace *pace }

// Background needs no call to the provider, so that even the first calls of many environments are paced.
func (c *Client) Background(e *binding.Entry) Background {
	return Background{c.paceOfAccount(accountOf(e))}
}

// Reserve lets one step start and returns zero, or returns how long to wait before asking again.
func (b Background) Reserve() time.Duration { return b.pace.reserve() }

type backgroundKey struct{}

// Mark returns a context for the step's calls, so that their refusals slow the steps that follow.
func (b Background) Mark(ctx context.Context) context.Context {
	return context.WithValue(ctx, backgroundKey{}, b)
}

// Await waits until a step may start, and returns the marked context for its calls.
func (b Background) Await(ctx context.Context) (context.Context, error) {
	for pause := b.Reserve(); pause > 0; pause = b.Reserve() {
		if err := wait.Sleep(ctx, pause); err != nil {
			return ctx, err
		}
	}
	return b.Mark(ctx), nil
}

// AwaitCreates waits out the provider's last Retry-After for a create. If that has long to run it fails instead.
func (c *Client) AwaitCreates(ctx context.Context, env *envs.Env) error {
	left, refusal := c.paceOf(env).createsRefusedFor()
	if left <= briefWait {
		return wait.Sleep(ctx, left)
	}
	return &providers.Error{
		Kind:       providers.ErrCapacity,
		NoEffect:   true,
		RetryAfter: left,
		Err: fmt.Errorf("no create is sent for another %v, after this answer: %s",
			left.Round(time.Second), env.Redact(refusal.Error())),
	}
}

// callOnce makes one call to a provider, and notes its refusals. adapterRetried means that the adapter met a rate
// limit, and has tried again itself.
func callOnce[T any](
	ctx context.Context,
	p *pace,
	timeout time.Duration,
	do func(context.Context) (T, error),
) (_ T, adapterRetried bool, _ error) {
	noteRefusal := p.userRefused
	if background, ok := ctx.Value(backgroundKey{}).(Background); ok {
		noteRefusal = background.pace.refused
	}
	var retried atomic.Bool
	ctx = ratelimit.WithListener(ctx, func(retryAfter time.Duration) {
		retried.Store(true)
		noteRefusal(retryAfter)
	})
	value, err := wait.For(ctx, theProvider, timeout, do)
	// To a provider these deadlines are its caller's own, but to the host they are an outage.
	ownDeadline := ctx.Err() == nil || errors.Is(context.Cause(ctx), ErrOperationTimeout)
	if ownDeadline && errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, providers.ErrUnavailable) {
		err = fmt.Errorf("%w: %w", providers.ErrUnavailable, err)
	}
	if Throttled(err) {
		noteRefusal(providers.RetryAfter(err))
	}
	return value, retried.Load(), err
}

// call is callOnce, and waits out a brief refusal if the adapter does not.
func call[T any](ctx context.Context, p *pace, timeout time.Duration, do func(context.Context) (T, error)) (T, error) {
	for tries := 1; ; tries++ {
		value, adapterRetried, err := callOnce(ctx, p, timeout, do)
		if adapterRetried || tries == maxTries || !isBriefRefusal(err) {
			return value, err
		}
		if wait.Sleep(ctx, providers.RetryAfter(err)) != nil {
			return value, err
		}
	}
}

func isBriefRefusal(err error) bool {
	return Throttled(err) && providers.NoEffect(err) && providers.RetryAfter(err) <= briefWait
}

// send is call for one that returns only an error.
func send(ctx context.Context, p *pace, timeout time.Duration, do func(context.Context) error) error {
	_, err := call(ctx, p, timeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, do(ctx) })
	return err
}
