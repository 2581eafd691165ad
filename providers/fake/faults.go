package fake

import (
	"context"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/ratelimit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

// Op names a kind of call.
type Op string

// The calls that can be counted and given faults.
const (
	OpAny       Op = ""
	OpIdentity  Op = "identity"
	OpCreate    Op = "create"
	OpInspect   Op = "inspect"
	OpConnect   Op = "connect"
	OpSuspend   Op = "suspend"
	OpDelete    Op = "delete"
	OpList      Op = "list" // one for each page
	OpKeepAlive Op = "keep-alive"
	OpExec      Op = "exec"
	OpOpen      Op = "open"
	OpWrite     Op = "write"
	OpStat      Op = "stat"
	OpReadDir   Op = "read-dir"
	OpMkdirAll  Op = "mkdir-all"
	OpRemoveAll Op = "remove-all"

	OpCloseNetwork Op = "close-network"
)

var limitedOps = []Op{OpIdentity, OpCreate, OpInspect, OpConnect, OpSuspend, OpDelete, OpList, OpKeepAlive}

// Fault scripts what happens to the calls that it matches.
type Fault struct {
	Op Op     // the calls to match; OpAny matches all
	ID string // if set, only calls on this sandbox
	// Skip lets this many matching calls pass first.
	Skip int
	// Times is how many calls it then applies to. Zero is all of them.
	Times int

	// Wait, if set, blocks the call until it is closed or the call's context ends.
	Wait <-chan struct{}
	// Err, if set, is what the call returns. Use [providers.ErrNotFound] for a false not-found, and
	// [providers.ErrUnavailable] or any other error for a failure of unknown outcome.
	Err error
	// AfterEffect applies Wait and Err once the call has taken effect, as when a reply is lost.
	AfterEffect bool
}

// Inject adds a fault, and returns a function that removes it. A call meets the earliest fault that
// matches it.
func (c *Cloud) Inject(f Fault) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.faults = append(c.faults, &f)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.faults = slices.DeleteFunc(c.faults, func(other *Fault) bool { return other == &f })
	}
}

// Calls returns how many calls of a kind were made, failed ones included. OpAny counts them all.
func (c *Cloud) Calls(op Op) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls[op]
}

// admit counts a call and returns the fault that it meets, or the zero Fault.
func (c *Cloud) admit(op Op, id string) (Fault, Config) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls[op]++
	c.calls[OpAny]++
	for i, f := range c.faults {
		if !f.matches(op, id) {
			continue
		}
		if f.Skip > 0 {
			f.Skip--
			continue
		}
		f.Times--
		if f.Times == 0 {
			c.faults = slices.Delete(c.faults, i, i+1)
		}
		return *f, c.cfg
	}
	return Fault{}, c.cfg
}

// call runs effect, without the lock, inside whatever the script holds for it.
func (p *provider) call(ctx context.Context, op Op, id string, effect func(Config) error) (err error) {
	defer providerkit.Describe(ctx, &err, "fake: "+string(op), id)
	if err := providerkit.CheckContext(ctx); err != nil {
		return err
	}
	fault, cfg := p.cloud.admit(op, id)
	if err := wait.Sleep(ctx, cfg.Latency); err != nil {
		return err
	}
	if slices.Contains(limitedOps, op) && !p.cloud.limiter.Allow(p.account, cfg.RateLimit, time.Now()) {
		return &providers.Error{Kind: providers.ErrCapacity, NoEffect: true, RetryAfter: ratelimit.RetryAfter}
	}
	if !fault.AfterEffect {
		if err := fault.apply(ctx); err != nil {
			return err
		}
		return effect(cfg)
	}
	err = effect(cfg)
	if injected := fault.apply(ctx); injected != nil {
		return injected
	}
	return err
}

func (f Fault) matches(op Op, id string) bool {
	return (f.Op == OpAny || f.Op == op) && (f.ID == "" || f.ID == id)
}

// refusals are the kinds of error that a service answers with in place of acting.
var refusals = []error{
	providers.ErrNotFound, providers.ErrNotRunning, providers.ErrUnauthorized, providers.ErrInvalid,
	providers.ErrCapacity,
}

func (f Fault) apply(ctx context.Context) error {
	if f.Wait != nil {
		select {
		case <-f.Wait:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if f.Err == providers.ErrUnavailable { //nolint:errorlint // the bare kind, not an error of that kind
		return &providers.Error{}
	}
	if slices.Contains(refusals, f.Err) {
		return &providers.Error{Kind: f.Err, NoEffect: !f.AfterEffect}
	}
	return f.Err
}
