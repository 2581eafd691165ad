package rest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
)

// watchdog cancels a request that waits on the network for too long. Time spent waiting on the caller,
// for input or to take output, does not count.
type watchdog struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	limit    time.Duration
	answered atomic.Bool
}

type stalledError struct{}

func (stalledError) Error() string { return "the connection stalled" }
func (stalledError) Timeout() bool { return true }

var errStalled error = stalledError{}

func newWatchdog(ctx context.Context, limit time.Duration) *watchdog {
	d := &watchdog{limit: limit}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	d.timer = time.AfterFunc(limit, func() { d.cancel(errStalled) })
	d.timer.Stop()
	return d
}

func (d *watchdog) arm() { d.timer.Reset(d.limit) }

func (d *watchdog) replied() {
	d.answered.Store(true)
	d.timer.Stop()
}

func (d *watchdog) close() {
	d.timer.Stop()
	d.cancel(nil)
}

func (d *watchdog) explain(err error) error {
	switch cause := context.Cause(d.ctx); {
	case cause == nil:
		return err
	case errors.Is(cause, errStalled):
		return fmt.Errorf("%w for %v", errStalled, d.limit)
	}
	return d.ctx.Err()
}

func (d *watchdog) watchUpload(body io.ReadCloser) io.ReadCloser {
	// The transport waits for a blocked Read before it reports a cancellation.
	context.AfterFunc(d.ctx, func() { _ = body.Close() })
	return providerkit.ReadCloser{Closer: body, Reader: providerkit.ReaderFunc(func(p []byte) (int, error) {
		if d.answered.Load() {
			return body.Read(p)
		}
		d.timer.Stop()
		defer d.arm()
		return body.Read(p)
	})}
}

func (d *watchdog) watchReply(body io.ReadCloser) io.ReadCloser { return &watchedReply{d, body} }

type watchedReply struct {
	dog  *watchdog
	body io.ReadCloser
}

func (r *watchedReply) Read(p []byte) (int, error) {
	r.dog.arm()
	n, err := r.body.Read(p)
	r.dog.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = r.dog.explain(err)
	}
	return n, err
}

func (r *watchedReply) Close() error {
	defer r.dog.close()
	return r.body.Close()
}
