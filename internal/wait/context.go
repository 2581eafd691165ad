package wait

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"
)

// For gives a call a deadline. If that is what ends it, the error says who did not answer.
func For[T any](
	ctx context.Context,
	who string,
	limit time.Duration,
	call func(context.Context) (T, error),
) (T, error) {
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	value, err := call(bounded)
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", unanswered{who, limit}, err)
	}
	return value, err
}

// ForEach gives each item of a listing a deadline. Time spent in the loop body does not count.
func ForEach[T any](
	ctx context.Context,
	who string,
	limit time.Duration,
	list func(context.Context) iter.Seq2[T, error],
) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		bounded, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		timer := time.AfterFunc(limit, func() { cancel(unanswered{who, limit}) })
		defer timer.Stop()
		for item, err := range list(bounded) {
			timer.Stop()
			if err != nil && bounded.Err() != nil && ctx.Err() == nil {
				err = context.Cause(bounded)
			}
			if !yield(item, err) {
				return
			}
			timer.Reset(limit)
		}
	}
}

// Unanswered reports whether err is that of a call which reached a deadline: a context's, or a connection's.
func Unanswered(err error) bool {
	if errors.Is(err, context.DeadlineExceeded) {
		return true
	}
	var timeout interface{ Timeout() bool }
	return errors.As(err, &timeout) && timeout.Timeout()
}

type unanswered struct {
	who   string
	limit time.Duration
}

func (t unanswered) Error() string { return fmt.Sprintf("%s did not answer within %v", t.who, t.limit) }
func (unanswered) Unwrap() error   { return context.DeadlineExceeded }

// EndingWith returns a child of ctx that also ends, with the same cause, when other does.
func EndingWith(ctx, other context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unlink := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		unlink()
		cancel(nil)
	}
}

// WithCause adds to an error the reason why ctx ended, if it has and the error does not tell it.
func WithCause(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
		return fmt.Errorf("%w: %w", cause, err)
	}
	return err
}

// CleanupContext returns a context for work that must happen even if ctx has ended, such as removing a
// temporary file. It has ctx's values, and ends after timeout.
func CleanupContext(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), timeout)
}
