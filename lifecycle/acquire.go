package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// AcquireOption adjusts [Manager.Acquire].
type AcquireOption func(*request)

// InEnvironment names where to make a sandbox, if one must be made. An existing one stays where it is.
// Without it, a replacement is made where the lost one was, and any other in the default environment.
func InEnvironment(name string) AcquireOption {
	return func(r *request) { r.environment = name }
}

// ExistingOnly makes Acquire fail with [ErrNoSandbox] or [ErrLost] instead of making a sandbox.
// A suspended one is still woken.
func ExistingOnly() AcquireOption {
	return func(r *request) { r.existingOnly = true }
}

// request is what a caller wants. Concurrent callers with equal requests share one flight.
type request struct {
	key          binding.Key
	token        binding.Token // if set, this sandbox and no other
	environment  string
	existingOnly bool
}

// Acquire returns a lease on the session's sandbox, which it creates, wakes or replaces if need be.
// Take one for each turn of a conversation, and release it when the turn ends.
//
// Concurrent callers share one creation, which goes on if they give up. While this manager holds the
// sandbox, Acquire is one read of the store and no call to the provider. Any doubt about whether a
// sandbox still exists is an error, and keeps the binding.
func (m *Manager) Acquire(ctx context.Context, key binding.Key, opts ...AcquireOption) (*Lease, error) {
	if len(opts) == 0 {
		return m.traceAcquire(ctx, request{key: key})
	}
	req := request{key: key}
	for _, opt := range opts {
		opt(&req)
	}
	return m.traceAcquire(ctx, req)
}

// Open returns a lease on one of the session's sandboxes by its token, a retained one included. It wakes
// the sandbox, and never makes one. A retained sandbox is stopped again afterwards.
func (m *Manager) Open(ctx context.Context, key binding.Key, token binding.Token) (*Lease, error) {
	if token == "" {
		return nil, operationError("acquire", key, fmt.Errorf("%w: the token is empty", ErrNoSandbox))
	}
	return m.traceAcquire(ctx, request{key: key, token: token, existingOnly: true})
}

func (m *Manager) traceAcquire(ctx context.Context, req request) (lease *Lease, err error) {
	if err := req.key.Validate(); err != nil {
		return nil, operationError("acquire", binding.Key{}, err)
	}
	if m.cfg.Trace != nil {
		var end func(Origin, error)
		ctx, end = m.cfg.Trace(ctx, "acquire", req.key)
		defer func() { end(lease.Origin(), err) }()
	}
	lease, err = m.acquire(ctx, req)
	return lease, operationError("acquire", req.key, err)
}

func (m *Manager) acquire(ctx context.Context, req request) (*Lease, error) {
	var last arrival
	for haveRecord := false; ; {
		if m.open.Err() != nil {
			return nil, ErrClosed
		}
		b := last.record
		if !haveRecord {
			var err error
			if b, err = m.read(ctx, req.key); err != nil {
				return nil, err
			}
		}
		e, err := admit(&b, req, m.now())
		if err != nil && !errors.Is(err, errAgain) {
			return nil, err
		}
		if err == nil && e != nil {
			// A hold lingers only for a moment after its flight, which a slow Lookup could use up.
			var env *environment
			if last.handle != nil && last.handle.matches(e) {
				env = last.handle.env
			} else if env, err = m.environment(ctx, e.Environment); err != nil {
				return nil, err
			}
			if lease := m.lend(&b, e, env, last); lease != nil {
				return lease, nil
			}
		}
		f, leading := m.board(ctx, req, b)
		last, err = f.wait(ctx)
		// A flight that began before this call may know nothing of what this call has read.
		outdated := !leading && (errors.Is(err, ErrDestroying) || errors.Is(err, ErrEnded) || errors.Is(err, ErrNoSandbox))
		if err != nil && !errors.Is(err, errAgain) && !outdated {
			return nil, err
		}
		haveRecord = leading && err == nil
	}
}

// admit returns the entry that a request is for, or nil if one is to be made. It returns errAgain while
// another operation has the record.
func admit(b *binding.Binding, req request, now time.Time) (*binding.Entry, error) {
	if err := checkOpen(b, now); err != nil {
		return nil, err
	}
	e := b.Current()
	if req.token != "" {
		e = b.Entry(req.token)
	}
	switch {
	case e == nil && req.existingOnly && req.token == "" && unreplaced(b):
		return nil, fmt.Errorf("%w: %w", ErrNoSandbox, ErrLost)
	case e == nil && req.existingOnly, e != nil && e.State == binding.Deleting:
		return nil, ErrNoSandbox
	case e != nil && (e.State == binding.Creating || e == moveSource(b)):
		return nil, errAgain
	}
	if claim := liveClaim(b, now); claim != nil && (e == nil || claim.Token == e.Token) {
		if claim.Purpose != purposeSave || e != nil && turnOver(e) {
			return nil, errAgain
		}
	}
	return e, nil
}

// arrival is what a flight achieved: a sandbox that this manager holds.
type arrival struct {
	record binding.Binding
	handle *handle
	origin Origin
}

// flight is the slow part of Acquire, shared by its callers and independent of any one of them.
type flight struct {
	m       *Manager
	waiters int // guarded by m.mu
	done    chan struct{}
	arrival arrival
	err     error
}

// board joins the flight for a request, or starts it from the record b.
func (m *Manager) board(ctx context.Context, req request, b binding.Binding) (f *flight, leading bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f := m.flights[req]; f != nil {
		f.waiters++
		return f, false
	}
	f = &flight{m: m, waiters: 1, done: make(chan struct{})}
	started := m.spawnLocked(func() {
		ctx, stop := m.untilClosed(context.WithoutCancel(ctx))
		defer stop()
		f.arrival, f.err = f.fly(ctx, req, b)
		if f.err != nil && m.open.Err() != nil {
			f.err = ErrClosed
		}
		m.mu.Lock()
		delete(m.flights, req)
		m.mu.Unlock()
		close(f.done)
	})
	if !started {
		f.err = ErrClosed
		close(f.done)
		return f, true
	}
	m.flights[req] = f
	return f, true
}

func (f *flight) wait(ctx context.Context) (arrival, error) {
	select {
	case <-f.done:
		return f.arrival, f.err
	case <-ctx.Done():
		f.m.mu.Lock()
		defer f.m.mu.Unlock()
		f.waiters--
		return arrival{}, ctx.Err()
	}
}

func (f *flight) wanted() bool {
	f.m.mu.Lock()
	defer f.m.mu.Unlock()
	return f.waiters > 0
}

func (f *flight) fly(ctx context.Context, req request, b binding.Binding) (arrival, error) {
	for tries := 1; ; tries++ {
		got, err := f.m.advance(ctx, req, b)
		if !errors.Is(err, errAgain) {
			return got, err
		}
		if sleep(ctx, backOff(time.Millisecond, 250*time.Millisecond, tries)) != nil || !f.wanted() {
			return arrival{}, errAgain
		}
		reading, cancel := context.WithTimeout(ctx, storeTimeout)
		b, err = f.m.read(reading, req.key)
		if cancel(); err != nil {
			return arrival{}, err
		}
	}
}

// advance takes the one step that the record calls for.
func (m *Manager) advance(ctx context.Context, req request, b binding.Binding) (arrival, error) {
	// Nobody's deadline reaches a flight, so it has its own. A claim's runs out first.
	ctx, cancel := context.WithTimeout(ctx, 2*m.cfg.OperationTimeout)
	defer cancel()
	b, err := m.updateFrom(ctx, b, onlyTidy)
	if err != nil {
		return arrival{}, err
	}
	e, err := admit(&b, req, m.now())
	switch {
	case err != nil:
		return arrival{}, err
	case e == nil:
		return m.create(ctx, req, b)
	case turnOver(e):
		return arrival{}, m.endTurn(ctx, b.Key, *e)
	}
	return m.use(ctx, req, b, e.Token)
}

// use puts a hold on an existing sandbox, and gets a handle on it.
func (m *Manager) use(ctx context.Context, req request, b binding.Binding, token binding.Token) (arrival, error) {
	env, err := m.environment(ctx, b.Entry(token).Environment)
	if err != nil {
		return arrival{}, err
	}
	h := m.pin(sandboxRef{b.Key, token})
	defer h.unpin()
	b, err = h.write(ctx, b, func(b *binding.Binding, now time.Time) error {
		e, err := admit(b, req, now)
		if err != nil {
			return err
		}
		if e == nil || e.Token != token || turnOver(e) {
			return errAgain
		}
		stampUse(e, env.Policy, &m.cfg.Hooks)
		return h.put(b, e, now)
	})
	if err != nil {
		return arrival{}, err
	}
	e := b.Entry(token)
	if cached := m.cachedHandle(h.ref); cached.serves(e, env) && cached.fresh() {
		return h.arrive(ctx, arrival{record: b, handle: cached, origin: Reused})
	}
	got, err := m.connect(ctx, env, b, *e)
	if lost, ok := errors.AsType[*lostError](err); ok {
		err = m.giveUp(ctx, req, b, *e, lost)
	}
	if err != nil {
		if !errors.Is(err, errAgain) {
			m.emitFailure(StepConnect, b.Key, e, err)
		}
		return arrival{}, err
	}
	return h.arrive(ctx, got)
}

// arrive gives the hold its handle. Only now does an existing sandbox become one for a single turn, so
// that a failure to reach it is never taken for the end of that turn.
func (h *hold) arrive(ctx context.Context, got arrival) (_ arrival, err error) {
	if e := got.record.Entry(h.ref.token); got.handle.env.Policy.PerTurn && e != nil && e.State.Current() && !e.PerTurn {
		got.record, err = h.write(ctx, got.record, func(b *binding.Binding, now time.Time) error {
			e := b.Entry(h.ref.token)
			if e == nil || !e.State.Current() {
				return errAgain
			}
			e.PerTurn = true
			return h.put(b, e, now)
		})
	}
	if err == nil {
		h.attach(got.handle)
	}
	return got, err
}
