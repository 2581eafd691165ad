package lifecycle

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// connection is how connecting to an existing sandbox ended.
type connection struct {
	state connectionState
	// These are set if it is connected.
	record binding.Binding
	handle *remote.Handle
	origin Origin
	// loss is set if it is confirmedLost.
	loss *loss
}

type connectionState int

// The first two come with an error.
const (
	unreached     connectionState = iota // nothing was started, or the sandbox may not be the entry's own
	maybeRunning                         // it is the entry's own, and may be running
	recordChanged                        // it is being deleted, or has lost its slots: read the record again
	confirmedLost
	connected
)

// notConnected returns the connection that ends with an observation which failed, or found the sandbox missing.
func notConnected(seen remote.Observation) connection {
	if seen.Missing() {
		return connection{state: confirmedLost, loss: lossIn(seen)}
	}
	return connection{state: unreached}
}

// connect observes an existing sandbox, and then wakes it if need be and opens a handle on it. The caller has
// a hold or a claim on it.
func (m *Manager) connect(ctx context.Context, env *envs.Env, b binding.Binding, e binding.Entry) (connection, error) {
	seen, err := m.remote.Observe(ctx, env, &e)
	if err != nil || seen.Missing() {
		return notConnected(seen), err
	}
	return m.connectObserved(ctx, env, b, e, seen)
}

// connectObserved is connect for a sandbox that was just seen to exist.
func (m *Manager) connectObserved(
	ctx context.Context,
	env *envs.Env,
	b binding.Binding,
	e binding.Entry,
	seen remote.Observation,
) (connection, error) {
	w := &wake{m: m, env: env, record: b, entry: e, wasStopped: seen.NeedsWake()}
	if marked, err := w.mark(ctx); !marked {
		return notMarked(err), err
	}
	w.connect(ctx)
	return w.finish(ctx)
}

// reconnect is connectObserved for background work that only restarts the provider's timer. It keeps the handle for
// next time. lost means that the sandbox is confirmed gone after all.
func (m *Manager) reconnect(
	ctx context.Context,
	env *envs.Env,
	b binding.Binding,
	e binding.Entry,
	seen remote.Observation,
) (lost bool, err error) {
	conn, err := m.connectObserved(ctx, env, b, e, seen)
	if conn.state == connected {
		m.holds.KeepHandle(rules.Ref{Key: b.Key, Token: e.Token}, conn.handle)
	}
	return conn.state == confirmedLost, err
}

// connectAtOnce is connect for a user who is waiting. It observes and connects side by side, and gives no handle
// unless both succeed. before is the entry from before the caller's hold.
func (m *Manager) connectAtOnce(
	ctx context.Context,
	env *envs.Env,
	b binding.Binding,
	e binding.Entry,
	before *binding.Entry,
) (connection, error) {
	own, err := m.remote.OwnAccount(ctx, env, &e)
	if err != nil {
		return connection{state: unreached}, err
	}
	if !own || e.Reason == binding.ReasonLost {
		return m.connect(ctx, env, b, e) // A sandbox that may be somebody else's is checked before it is woken.
	}

	w := &wake{m: m, env: env, record: b, entry: e, wasStopped: e.State == binding.Suspended}
	var headStart time.Duration
	inDoubt := !rules.MustBeRunning(before, m.records.Now()) || w.mayBeStopped()
	if inDoubt && !w.wasStopped {
		headStart = time.Millisecond // The observation must see whether it was stopped, before the wake hides that.
	}
	if marked, err := w.mark(ctx); !marked {
		return notMarked(err), err
	}
	return w.connectWhileObserving(ctx, headStart)
}

// connectWhileObserving starts to observe the sandbox, and after headStart also to connect to it.
func (w *wake) connectWhileObserving(ctx context.Context, headStart time.Duration) (connection, error) {
	var connecting sync.WaitGroup
	connecting.Go(func() {
		_ = wait.Sleep(ctx, headStart) // If ctx has ended, the call says so.
		w.connect(ctx)
	})
	seen, err := w.m.remote.Observe(ctx, w.env, &w.entry)

	if err == nil && !seen.Missing() && seen.NeedsWake() {
		w.wasStopped = true

	}
	connecting.Wait()
	if err != nil || seen.Missing() {
		_, _ = w.recordOutcome(ctx)
		return notConnected(seen), err
	}

	if errors.Is(w.err, providers.ErrNotFound) && providers.NoEffect(w.err) {
		// The sandbox was just observed, so that answer was wrong. Connect again, if the record still allows it.
		if marked, err := w.mark(ctx); !marked {
			_, _ = w.recordOutcome(ctx) // Best effort: the mark expires.
			return notMarked(err), err
		}
		w.connect(ctx)
	}
	return w.finish(ctx)
}
