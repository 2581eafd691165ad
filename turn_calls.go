package sandbind

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/toolkit"
)

// Tools is [Client.Tools] for the turn's session.
func (t *Turn) Tools(ctx context.Context) ([]toolkit.Tool, error) {
	ctx, release := t.within(ctx)
	defer release()
	return t.client.tools(ctx, t.key, t.offerOnce)
}

// Call runs one of the model's calls, after those that were made before it. Whatever the model can mend is a result
// with IsError, to send back to it.
//
// A model may use its IDs again. A call is known by the message, its ID, its content, and how many such calls the turn
// has made. So if the message is tried again, a call that has run is not run again, and its result says so.
func (t *Turn) Call(ctx context.Context, call toolkit.Call) (toolkit.Result, error) {
	ctx, release := t.within(ctx)
	defer release()
	result, err := t.call(ctx, call)
	return result, wrap(wait.WithCause(ctx, err))
}

// callKey marks the context of a call. Its value is the turn.
type callKey struct{}

func (t *Turn) call(ctx context.Context, call toolkit.Call) (toolkit.Result, error) {
	// A custom tool's own calls would otherwise wait for it.
	if isNested := ctx.Value(callKey{}) == t; !isNested {
		leave, err := t.awaitEarlierCalls(ctx)
		if err != nil {
			return toolkit.Result{}, err
		}
		defer leave()
		ctx = context.WithValue(ctx, callKey{}, t)
	}
	o, err := t.offerOnce(ctx)
	if err != nil {
		return toolkit.Result{}, err
	}
	if !o.kit.NeedsSandbox(call.Name) {
		return t.callAndLog(ctx, o.kit, nil, call)
	}
	lease, err := t.acquireOnce(ctx)
	if err != nil {
		return toolkit.Result{}, err
	}
	digest := digestOf(call)
	call.Turn = t.label
	call.Repeat = t.countCalls(digest, 0)
	result, err := t.callAndLog(ctx, o.kit, lease, call)
	if err == nil { // Otherwise the same call may be made again.
		t.countCalls(digest, 1)
	}
	t.noticeUpsets(lease)
	return result, err
}

// awaitEarlierCalls returns once the call is first in line.
func (t *Turn) awaitEarlierCalls(ctx context.Context) (leave func(), _ error) {
	t.mu.Lock()
	if t.isOver {
		t.mu.Unlock()
		return nil, errTurnOver
	}
	earlier, done := t.lastCall, make(chan struct{})
	t.lastCall = done
	t.mu.Unlock()
	select {
	case <-earlier:
		return func() { close(done) }, nil
	case <-ctx.Done():
		go func() {
			<-earlier
			close(done)
		}()
		return nil, context.Cause(ctx)
	}
}

type callDigest [sha256.Size]byte

func digestOf(call toolkit.Call) callDigest {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %s", call.ID, call.Name, call.Arguments))
}

// countCalls adds to the count of such calls, and returns it.
func (t *Turn) countCalls(digest callDigest, more int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.made[digest] += more
	return t.made[digest]
}
