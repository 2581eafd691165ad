// Package erasehook lets several packages add to a manager's Erase hook.
package erasehook

import (
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/lifecycle"
)

// Func is the type of lifecycle.Hooks.Erase.
type Func = func(context.Context, lifecycle.Erasing) (again time.Duration, err error)

// Join returns a hook that runs first, which may be nil, and then second, even if first fails. It asks to be called
// again when the sooner of the two does.
func Join(first, second Func) Func {
	if first == nil {
		return second
	}
	return func(ctx context.Context, e lifecycle.Erasing) (time.Duration, error) {
		firstAgain, firstErr := first(ctx, e)
		secondAgain, secondErr := second(ctx, e)
		return Sooner(firstAgain, secondAgain), errors.Join(firstErr, secondErr)
	}
}

// Sooner returns the shorter of two waits, where zero is none.
func Sooner(a, b time.Duration) time.Duration {
	if a <= 0 || b <= 0 {
		return max(a, b)
	}
	return min(a, b)
}
