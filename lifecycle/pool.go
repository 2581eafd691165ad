package lifecycle

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/pool"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Pool is a stock of running sandboxes that have had the Warm hook, so that a session's first message waits
// for neither that nor a create. [Manager.Run] keeps it full, in any number of processes together. Each
// sandbox goes to one session, ever, even if the store is restored from a backup, and only if the Configure
// hook leaves the spec as it is.
//
// They count against [Environment.MaxRunning], and are deleted when sessions need the room. A change to the
// environment's Spec, Version, Generation, MaxRunning or account replaces them. The zero Pool is none.
type Pool struct {
	// Size is how many to keep, up to 1,000.
	Size int
	// MaxAge is the longest that one is on offer before it is replaced. The default is 30 minutes.
	MaxAge time.Duration
}

const maxPoolSize = 1000

// validate names the field that makes the pool unworkable, if one does.
func (p Pool) validate() error {
	if p.Size < 0 || p.Size > maxPoolSize {
		return fmt.Errorf("Pool.Size is %d: it must be from 1 to %d, or zero for no pool", p.Size, maxPoolSize)
	}
	if p.MaxAge > 0 && p.MaxAge < time.Second {
		return fmt.Errorf("Pool.MaxAge is %v, which is under a second", p.MaxAge)
	}
	return checkDuration("Pool.MaxAge", p.MaxAge)
}

// PoolStatus is what the store says of a pool, across all processes.
type PoolStatus struct {
	Environment string
	// Size is what it should have. Ready sandboxes are on offer, and Warming ones are being made.
	Size, Ready, Warming int
	// Hits counts the sessions that got a sandbox from it, and Misses those that had one created. Reconfigured
	// counts the misses whose spec the Configure hook had changed. A crash can lose a count.
	Hits, Misses, Reconfigured int
	// KeptAt is when a manager last said that it keeps the pool, which it does once a minute. It is zero if none has.
	KeptAt time.Time
	// LastError is why the pool cannot be filled, if it cannot.
	LastError string
}

// Pools returns the status of each pool, by its environment's name. It calls no provider.
func (m *Manager) Pools(ctx context.Context) (all []PoolStatus, err error) {
	err = m.query(ctx, "pools", binding.Key{}, func(ctx context.Context) error {
		found, err := m.records.Pools(ctx)
		for _, p := range found {
			all = append(all, PoolStatus{
				Environment:  p.Environment,
				Size:         p.Size,
				Ready:        p.Ready,
				Warming:      p.Warming,
				Hits:         p.Hits,
				Misses:       p.Misses,
				Reconfigured: p.Reconfigured,
				KeptAt:       p.KeptAt,
				LastError:    p.LastError,
			})
		}
		return err
	})
	return all, err
}

// poolSettings describes an environment's pool to package pool.
func (m *Manager) poolSettings(env *environment) pool.Settings {
	return pool.Settings{
		Env:    env.Env,
		Size:   env.pool.Size,
		Wanted: func(ctx context.Context) (rules.WantedPool, error) { return m.wantedPool(ctx, env) },
		Fill: func(ctx context.Context, b binding.Binding, wanted rules.WantedPool, index int) (pool.Result, error) {
			return m.fillPool(ctx, env, b, wanted, index)
		},
	}
}

func (m *Manager) wantedPool(ctx context.Context, env *environment) (rules.WantedPool, error) {
	account, err := m.remote.Identity(ctx, env.Env)
	return rules.WantedPool{
		Size:       env.pool.Size,
		MaxAge:     cmp.Or(env.pool.MaxAge, 30*time.Minute),
		Digest:     env.poolDigest(account, m.cfg.Hooks.Warm != nil),
		Generation: env.Generation,
	}, err
}

// poolDigest stands for everything that the pool's sandboxes are made from. It is short, so that it is of little use
// for guessing a variable's value.
func (env *environment) poolDigest(account providers.Identity, hasWarmHook bool) string {
	spec := env.Spec
	spec.IdleTimeout = env.idleTimeout(spec)
	spec.Options = nil
	// A change to options that JSON cannot hold needs a new Version.
	data, _ := json.Marshal(env.Spec.Options)
	data = fmt.Appendf(data, "%#v %#v %q %d %d %t",
		spec, account, env.version, env.Generation, env.maxRunning, hasWarmHook)
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:4])
}

// poolHost implements [pool.Host], whose methods a Manager should not export.
type poolHost struct{ m *Manager }

func (h poolHost) Settings(ctx context.Context, environment string) (pool.Settings, error) {
	env, err := h.m.envs.get(ctx, environment)
	if err != nil {
		return pool.Settings{}, err
	}
	return h.m.poolSettings(env), nil
}

func (h poolHost) Reconnect(
	ctx context.Context,
	env *envs.Env,
	b binding.Binding,
	e binding.Entry,
	seen remote.Observation,
) (lost bool, err error) {
	return h.m.reconnect(ctx, env, b, e, seen)
}

func (h poolHost) Delete(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry) error {
	_, err := h.m.deleteSandbox(ctx, env, key, e)
	return err
}

func (h poolHost) ReportUnreachable(key binding.Key, e *binding.Entry, err error) {
	h.m.reportFailure(StepConnect, key, e, err)
}

func (h poolHost) Redact(environment string, err error) string {
	return h.m.envs.redact(environment, err)
}
