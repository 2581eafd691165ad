// Package ratelimit has both sides of a provider's rate limit: a way to report refusals to the manager, and a
// limiter for the fake provider and the emulators.
package ratelimit

import (
	"context"
	"time"
)

type listenerKey struct{}

// WithListener returns a context under which an adapter reports each refusal that it meets, even one that
// it goes on to wait out. Otherwise the caller would see only a slow call, and send more.
func WithListener(ctx context.Context, refused func(retryAfter time.Duration)) context.Context {
	return context.WithValue(ctx, listenerKey{}, refused)
}

// Report tells the context's listener, if it has one, of a refusal. retryAfter may be zero.
func Report(ctx context.Context, retryAfter time.Duration) {
	if refused, ok := ctx.Value(listenerKey{}).(func(time.Duration)); ok {
		refused(retryAfter)
	}
}
