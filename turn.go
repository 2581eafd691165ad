package sandbind

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/internal/calllog"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
)

// Turn is the answer to one message. It is safe for concurrent use, until the function that was given it returns.
type Turn struct {
	client *Client
	key    Key
	// label stands for the message. A call on its own has none.
	label string
	// outer is the turn within which this one runs, if any.
	outer *Turn
	// ctx ends when the turn is stopped, or is over.
	ctx    context.Context
	cancel context.CancelCauseFunc
	watch  *lifecycle.Watch
	mark   *mark
	log    *calllog.Writer

	// offering is a lock on offer.
	offering chan struct{}
	offer    *offer

	// leasing is a lock on lease, for which a wait can be cancelled.
	leasing chan struct{}
	lease   *lifecycle.Lease
	// lastTurnAt is when an earlier turn last held the sandbox. It is set with the lease.
	lastTurnAt time.Time
	network    *gateway.Connection
	// stops end what serves the sandbox for the turn.
	stops []func()

	mu     sync.Mutex
	isOver bool
	// lastCall is closed once every call so far has returned.
	lastCall chan struct{}
	// made counts the calls that have had a result, by their content.
	made    map[callDigest]int
	notices []Notice
}

// Turn calls answer, in which to run the model for one message. The message's ID is any text that is unique in the
// session. Repeat an ID only to try the same message again.
//
// The turn gets the session's sandbox when it first needs one, and from then on other turns wait for it. Before Turn
// returns, the sandbox is saved, whether answer has succeeded, failed or been stopped. So nil means that the files and
// Python's variables will be there for the next message.
//
// answer's context ends after a [Client.Stop]. An error of answer's own, such as a model's, is returned as it is.
func (c *Client) Turn(ctx context.Context, key Key, messageID string, answer func(context.Context, *Turn) error) error {
	label, err := labelOf(messageID)
	if err != nil {
		return wrap(err)
	}
	return c.runTurn(ctx, key, label, func(t *Turn) (needsSave bool, _ error) { return true, answer(t.ctx, t) })
}

// Call runs one tool as a turn of its own, for a caller that knows of no messages, such as MCP. There is nothing to
// rewind to. An ID is remembered as [toolkit.Call] says, so give none unless it is unique. With [ErrNotSaved], the
// result is whole.
func (c *Client) Call(ctx context.Context, key Key, call toolkit.Call) (result toolkit.Result, err error) {
	err = c.runTurn(ctx, key, "", func(t *Turn) (needsSave bool, err error) {
		result, err = t.Call(t.ctx, call)
		if result.Yielded {
			t.awaitDownloads()
		}
		return !c.kit.IsReadOnly(call.Name), err
	})
	return result, err
}

func (c *Client) runTurn(ctx context.Context, key Key, label string, run func(*Turn) (bool, error)) (err error) {
	if c.isInsideTurn(ctx, func(other Key) bool { return other == key }) {
		return wrap(errInsideTurn)
	}
	ctx, leave, err := c.work.enter(ctx)
	if err != nil {
		return wrap(err)
	}
	defer leave()
	watch, err := c.manager.Watch(ctx, key)
	if err != nil {
		return wrap(err)
	}
	defer watch.Stop()

	t := c.newTurn(watch, key, label)
	needsSave := true // also after a panic
	defer func() {
		if saveErr := t.finish(needsSave); saveErr != nil {
			err = errors.Join(err, fmt.Errorf("%w: %w", ErrNotSaved, saveErr))
		}
		err = classify(err, errorKinds)
	}()
	needsSave, err = run(t)
	if err != nil && !errors.Is(err, context.Cause(t.ctx)) {
		return wait.WithCause(t.ctx, err)
	}
	return err
}

func (c *Client) newTurn(watch *lifecycle.Watch, key Key, label string) *Turn {
	ctx := watch.Context()
	t := &Turn{
		client:   c,
		key:      key,
		label:    label,
		watch:    watch,
		outer:    turnOf(ctx),
		offering: make(chan struct{}, 1),
		leasing:  make(chan struct{}, 1),
		lastCall: make(chan struct{}),
		made:     map[callDigest]int{},
	}
	close(t.lastCall)
	t.ctx, t.cancel = context.WithCancelCause(context.WithValue(ctx, turnKey{}, t))
	t.mark = c.startMark(ctx, key, label)
	t.log = calllog.NewWriter(context.WithoutCancel(ctx), c.cfg.Backups.Storage, key)
	return t
}

// finish ends whatever is still at work in the turn, saves it, and releases its lease.
func (t *Turn) finish(needsSave bool) error {
	wasStopped := t.ctx.Err() != nil
	t.cancel(errTurnOver)
	t.mu.Lock()
	t.isOver = true
	lastCall := t.lastCall
	t.mu.Unlock()
	<-lastCall
	t.leasing <- struct{}{} // for good, since no lease may be taken from now on
	defer t.lease.Release()
	defer t.closeLog()()

	ctx, cancel := t.client.work.lasting(t.ctx)
	defer cancel()
	if t.lease == nil {
		return t.noticeUnmarked(t.mark.ensure(ctx))
	}
	if wasStopped && t.label != "" {
		t.stopCalls(ctx)
	}
	t.stopServing()
	if !needsSave {
		return nil
	}
	return t.save(ctx)
}

func (t *Turn) stopServing() {
	for _, stop := range t.stops {
		stop()
	}
	t.stops = nil
}

// within returns a context that also ends with the turn.
func (t *Turn) within(ctx context.Context) (_ context.Context, release func()) {
	return wait.EndingWith(context.WithValue(ctx, turnKey{}, t), t.ctx)
}

type turnKey struct{}

// turnOf returns the turn that a context comes from, or nil if there is none or it is over.
func turnOf(ctx context.Context) *Turn {
	t, _ := ctx.Value(turnKey{}).(*Turn)
	if t == nil || t.hasFinished() {
		return nil
	}
	return t
}

func (t *Turn) hasFinished() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.isOver
}

// isInsideTurn reports whether a context comes from a running turn of one of some sessions.
func (c *Client) isInsideTurn(ctx context.Context, match func(Key) bool) bool {
	for t := turnOf(ctx); t != nil; t = t.outer {
		if t.client == c && match(t.key) && !t.hasFinished() {
			return true
		}
	}
	return false
}

// Stop stops the session's turns, on any replica, within 2 s. That includes one that has no sandbox yet, or is waiting
// for another. The commands and cells that they began are stopped, and their work is saved. It does not wait for that.
func (c *Client) Stop(ctx context.Context, key Key) error {
	_, err := c.manager.Interrupt(ctx, key)
	return wrap(err)
}
