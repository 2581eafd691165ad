package lifecycle

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

// attempts lets concurrent callers with equal requests share the slow part of an Acquire.
type attempts struct {
	tasks *tasks.Group
	// sequence orders callers' reads against the moments at which attempts learn of their sandboxes.
	sequence atomic.Uint64

	mu      sync.Mutex
	running map[rules.Request]*attempt
}

func newAttempts(group *tasks.Group) *attempts {
	return &attempts{tasks: group, running: map[rules.Request]*attempt{}}
}

// position returns where the sequence stands.
func (s *attempts) position() uint64 { return s.sequence.Load() }

// attempt is one try at getting a hold. It is independent of any one caller, and of their deadlines.
type attempt struct {
	all *attempts
	req rules.Request

	done   chan struct{}
	result holdResult
	err    error

	// all.mu guards the rest.
	waiters int
	watch   rules.Watch
	// onRecordAt is when the watched sandbox was first known to be on record, or zero if it is not yet.
	onRecordAt uint64
}

// share waits for the attempt that joinOrStart gives. Callers share its result, with one exception. A refusal
// that concerned no sandbox may come from an older record than a joiner has read, so the joiner must ask again.
func (s *attempts) share(
	ctx context.Context,
	req rules.Request,
	b binding.Binding,
	readAt uint64,
	run attemptFunc,
) (_ holdResult, started bool, _ error) {
	a, started := s.joinOrStart(ctx, req, b, readAt, run)
	result, err := a.wait(ctx)
	if !started && result.state == refused && a.watched() == "" {
		return holdResult{state: tryAgain}, false, nil
	}
	return result, started, err
}

type attemptFunc func(ctx context.Context, a *attempt, b binding.Binding) (holdResult, error)

// joinOrStart joins the attempt for a request, or starts one from b, which the caller began to read at readAt.
func (s *attempts) joinOrStart(
	ctx context.Context,
	req rules.Request,
	b binding.Binding,
	readAt uint64,
	run attemptFunc,
) (_ *attempt, started bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.running[req]; a != nil && !a.isObsoleteLocked(&b, readAt) {
		a.waiters++
		return a, false
	}
	a := &attempt{all: s, req: req, waiters: 1, done: make(chan struct{})}
	err := s.tasks.GoWork(func() {
		growStack(0)
		ctx, stop := wait.EndingWith(context.WithoutCancel(ctx), s.tasks.Context())
		defer stop()
		a.result, a.err = run(ctx, a, b)
		if a.err != nil && s.tasks.Context().Err() != nil {
			a.err = tasks.ErrClosed
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.running[req] == a {
			delete(s.running, req)
		}
		close(a.done)
	})
	if err != nil {
		a.err = err
		close(a.done)
	} else {
		s.running[req] = a
	}
	return a, true
}

// growStack gives a new goroutine the stack that an attempt needs, in one step and while there is little to copy.
// Growing it in several, deep in a write, is about a twentieth of a later turn's time. i must be zero.
//
//go:noinline
func growStack(i int) byte {
	var frame [20 << 10]byte
	return frame[i]
}

// isObsoleteLocked reports whether a caller's read shows that the attempt's sandbox is gone or going. That
// caller came afterwards, and must not share the attempt's result.
func (a *attempt) isObsoleteLocked(b *binding.Binding, readAt uint64) bool {
	if e := b.Entry(a.watch.Token); e != nil {
		return e.State == binding.Deleting
	}
	return a.onRecordAt != 0 && readAt >= a.onRecordAt
}

func (a *attempt) wait(ctx context.Context) (holdResult, error) {
	select {
	case <-a.done:
		return a.result, a.err
	case <-ctx.Done():
		a.all.mu.Lock()
		defer a.all.mu.Unlock()
		a.waiters--
		return holdResult{}, ctx.Err()
	}
}

// wanted reports whether any caller is still waiting.
func (a *attempt) wanted() bool {
	a.all.mu.Lock()
	defer a.all.mu.Unlock()
	return a.waiters > 0
}

// observe follows the attempt's sandbox in a record, and fails if the host has destroyed it.
func (a *attempt) observe(b *binding.Binding, now time.Time) error {
	a.all.mu.Lock()
	defer a.all.mu.Unlock()
	next, err := a.watch.Next(b, now)
	switch {
	case next.Token == "":
		a.onRecordAt = 0
	case next.Token != a.watch.Token || a.onRecordAt == 0:
		a.onRecordAt = a.all.sequence.Add(1)
	}
	a.watch = next
	return err
}

// noteHeld records that the attempt has a hold on the sandbox that it has observed.
func (a *attempt) noteHeld(token binding.Token, now time.Time) {
	a.all.mu.Lock()
	defer a.all.mu.Unlock()
	a.watch = rules.WatchHeld(token, now)
}

// swapWatch sets a watch on a sandbox that is not yet known to be on record, and returns the one it replaces.
func (a *attempt) swapWatch(watch rules.Watch) rules.Watch {
	a.all.mu.Lock()
	defer a.all.mu.Unlock()
	previous := a.watch
	a.watch = watch
	a.onRecordAt = 0
	return previous
}

// watched returns the sandbox that the attempt has seen on record, if any.
func (a *attempt) watched() binding.Token {
	a.all.mu.Lock()
	defer a.all.mu.Unlock()
	if a.onRecordAt == 0 {
		return ""
	}
	return a.watch.Token
}
