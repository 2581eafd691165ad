// Package gateway is a sandbox's way to the internet: to the hosts that you allow, with secrets that its code never
// sees.
//
// The sandbox has no network of its own. Its commands get a proxy on their loopback, whose connections are handed to
// this process, where the rules are applied. A program that ignores the proxy reaches nothing.
//
// Set sandbind.Config.Gateway to turn it on. Use [New] and [Gateway.Serve] only with leases of your own.
package gateway

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
)

// Config sets up a [Gateway]. The zero Config refuses everything.
type Config struct {
	// Allow is for every session, and for the Warm hook.
	Allow []Rule
	// Secrets are for every session.
	Secrets []Secret
	// RulesFor, if set, adds a session's own. It is called for each lease, and again each minute while that is in use.
	RulesFor func(ctx context.Context, key binding.Key) (Rules, error)
	// Decide, if set, may allow a host and a port that no rule names. It cannot allow a private address.
	Decide func(ctx context.Context, key binding.Key, host string, port int) bool
	// OnDecision is told of each request or tunnel once it has ended. It must be quick, and safe for concurrent use.
	OnDecision func(Decision)

	// MaxConnections bounds a session's open connections. The default is 128.
	MaxConnections int
	// MaxBytes bounds what a session sends and receives, until it has no lease on this replica. The default is 10 GiB.
	MaxBytes int64
	// IdleTimeout closes a connection that carries nothing for so long. The default is 5 minutes.
	IdleTimeout time.Duration

	// Key is 32 random bytes or more, the same on every replica. The authority that sandboxes trust is derived from it.
	// The default is one that the manager's store keeps.
	Key []byte
	// RootCAs verifies the servers whose requests the gateway reads. The default is the system's.
	RootCAs *x509.CertPool
	// Resolve finds a name's addresses, and Dial connects to one that has been checked. The defaults are package net's.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Decision is the record of one request, or of one tunnel whose requests the gateway cannot read. It has no URL or
// header, since those may hold users' data.
type Decision struct {
	// Key is zero for the Warm hook.
	Key binding.Key
	// Host is what the sandbox asked for, which is empty if that was no valid name.
	Host    string
	Port    int
	Verdict Verdict
	// Rule is the host of the rule or the secret that matched, or "callback".
	Rule string
	// Reason says why it was refused, or failed.
	Reason string
	// Secrets names those that were put into the request.
	Secrets []string
	// Sent and Received are the bytes of the bodies, or of the tunnel.
	Sent, Received int64
}

// Verdict is what came of a request.
type Verdict string

// The verdicts.
const (
	Allowed Verdict = "allowed"
	Refused Verdict = "refused"
	// Failed means that it was allowed, and that the host could not be reached or its answer not be passed on.
	Failed Verdict = "failed"
)

// Gateway serves any number of sandboxes. It is safe for concurrent use, and needs no closing. Make one with [New].
type Gateway struct {
	cfg       Config
	authority *authority

	mu      sync.Mutex
	budgets map[binding.Key]*budget
	values  cache.Cache[secretKey, []string]
}

// New checks cfg, and returns a gateway. m may be nil if cfg has a Key.
func New(ctx context.Context, m *lifecycle.Manager, cfg Config) (_ *Gateway, err error) {
	if err := cfg.Validate(); err != nil {
		return nil, fmt.Errorf("gateway: %w", err)
	}
	if cfg.Key == nil && m == nil {
		return nil, errors.New("gateway: it needs a manager, or a Key")
	}
	g := &Gateway{cfg: cfg.withDefaults(), budgets: map[binding.Key]*budget{}}
	g.values.Limit = 10_000
	key := cfg.Key
	if key == nil {
		key, err = m.SigningKey(ctx, "gateway")
	}
	if err == nil {
		g.authority, err = newAuthority(key)
	}
	if err != nil {
		return nil, fmt.Errorf("gateway: %w", err)
	}
	return g, nil
}

// Validate returns a [providers.ErrInvalid] that names the cause, if a field or a rule is not valid.
func (c Config) Validate() error {
	switch {
	case c.Key != nil && len(c.Key) < 32:
		return invalid("the Key is under 32 bytes long")
	case c.MaxConnections < 0 || c.MaxBytes < 0 || c.IdleTimeout < 0:
		return invalid("a limit is negative")
	}
	_, err := compile(Rules{Allow: c.Allow, Secrets: c.Secrets})
	return err
}

func (c Config) withDefaults() Config {
	c.Allow = slices.Clone(c.Allow)
	c.Secrets = slices.Clone(c.Secrets)
	c.MaxConnections = cmp.Or(c.MaxConnections, 128)
	c.MaxBytes = cmp.Or(c.MaxBytes, 10<<30)
	c.IdleTimeout = cmp.Or(c.IdleTimeout, 5*time.Minute)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Resolve == nil {
		c.Resolve = resolve
	}
	if c.Dial == nil {
		c.Dial = dial
	}
	return c
}

// policyFor returns a session's rules. The zero key has no session's own, and no secrets.
func (g *Gateway) policyFor(ctx context.Context, key binding.Key) (*policy, error) {
	if key == (binding.Key{}) {
		return compile(Rules{Allow: g.cfg.Allow})
	}
	var own Rules
	if g.cfg.RulesFor != nil {
		var err error
		if own, err = g.cfg.RulesFor(ctx, key); err != nil {
			return nil, err
		}
	}
	return compile(
		Rules{Allow: slices.Concat(g.cfg.Allow, own.Allow), Secrets: slices.Concat(g.cfg.Secrets, own.Secrets)},
	)
}

// Serve gives a lease's commands, and its sandbox's services, their way out until ctx or the lease ends. It returns
// once that is ready. The model's next result tells it of any refusal.
//
// It fails with [errors.ErrUnsupported] on a provider whose commands do not stream both ways, such as Daytona, and with
// [providers.ErrInvalid] if the sandbox has a network of its own, which would make the rules mean nothing.
func (g *Gateway) Serve(ctx context.Context, lease *lifecycle.Lease) (*Connection, error) {
	ctx, release := wait.EndingWith(ctx, lease.Context())
	c, err := g.connect(ctx, lease, lease.Key(), lease)
	if err != nil {
		release()
		return nil, fmt.Errorf("gateway: %w", err)
	}
	context.AfterFunc(c.ctx, release)
	return c, nil
}

// Within gives a way out to the commands that a hook runs on the sandbox that it is passed. For the Warm hook, give the
// zero key. It does not check that the sandbox's own network is closed.
func (g *Gateway) Within(
	ctx context.Context, s providers.Sandbox, key binding.Key, hook func(providers.Sandbox) error,
) error {
	held, release := guest.Hold(ctx, s)
	defer release()
	c, err := g.connect(ctx, held, key, nil)
	if err != nil {
		return fmt.Errorf("gateway: %w", err)
	}
	defer c.Close()
	return hook(held)
}

// Describe returns what a kit needs in order to tell the model what a session can reach.
func (g *Gateway) Describe(ctx context.Context, key binding.Key) (toolkit.Additions, error) {
	p, err := g.policyFor(ctx, key)
	if err != nil {
		return toolkit.Additions{}, fmt.Errorf("gateway: %w", err)
	}
	var reachable []string
	for _, r := range p.rules {
		reachable = append(reachable, r.String())
	}
	reachable = slices.Compact(slices.Sorted(slices.Values(reachable)))
	const maxNamed = 50
	if len(reachable) > maxNamed {
		reachable = append(reachable[:maxNamed], "and more")
	}
	if g.cfg.Decide != nil {
		reachable = append(reachable, "any other host that the application agrees to")
	}
	if len(reachable) == 0 {
		return toolkit.Additions{}, nil
	}

	additions := toolkit.Additions{
		Network: "The only network is HTTP and HTTPS through the proxy in the usual variables, " +
			"while a message is being answered. It reaches: " + strings.Join(reachable, ", ") + ".",
	}
	var lines []string
	for _, s := range p.secrets {
		lines = append(lines, fmt.Sprintf("$%s, for %s", s.Name, strings.Join(s.Hosts, ", ")))
	}
	if len(lines) > 0 {
		additions.Either = "Each of these variables holds a placeholder. Use it in a request's header, " +
			"or as a password, and the proxy puts in the real secret:\n" + strings.Join(
			lines,
			"\n",
		)
	}
	return additions, nil
}
