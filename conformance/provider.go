package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
)

// ProviderHarness connects [TestProvider] to a provider.
type ProviderHarness struct {
	// New returns a provider for one case. Its account need not be empty: the suite touches only the
	// sandboxes that it makes.
	New func(t *testing.T) ProviderFixture
	// Abilities may hold [Suspend], [Shell], [Strict], [Lasting], [ServesPorts], [ClosesNetwork], [OtherAccount],
	// [Unauthorized], [Unreachable], [OverCapacity] and [LoseReply].
	Abilities Ability
	// Timeout is the limit for each case, and again for its clean-up. The default is three minutes.
	Timeout time.Duration
	// ListSize is how many sandboxes the listing case makes. The default is 5. Set the provider's page
	// size below it.
	ListSize int
	// MaxNameLength is the longest name of a file, in bytes, on the sandboxes' file system. The default is 255.
	MaxNameLength int
}

// ProviderFixture is one provider, and the variants of it that the declared abilities need.
type ProviderFixture struct {
	// Provider and Second are separate values for the same account.
	Provider, Second providers.Provider
	// Spec is the base of every sandbox made: a template, say.
	Spec providers.Spec

	// OtherAccount is on the same service, with another account's credentials.
	OtherAccount providers.Provider
	// Unauthorized has credentials that the service refuses.
	Unauthorized providers.Provider
	// Unreachable gets no answer from the service, or only a gateway's error page.
	Unreachable providers.Provider
	// OverCapacity is on an account that may create nothing more.
	OverCapacity providers.Provider
	// LoseReply arranges for the reply to the next command to be lost after the command has started.
	LoseReply func()
	// FindWayOut is a shell line for [ClosesNetwork] that prints something if, and only if, a sandbox has a network.
	// The default lists its routes, which does not suit a provider that drops the traffic outside it.
	FindWayOut string
}

// TestProvider checks a provider against every rule of [providers.Provider] and [providers.Sandbox],
// each in a subtest. It deletes the sandboxes that it makes, even when a case fails. They carry the label
// "sandbind-conformance", in case the test process is killed.
func TestProvider(t *testing.T, h ProviderHarness) {
	t.Helper()
	runAll(t, h.Abilities, providerCases, h.try)
}

// TestSandbox is the part of [TestProvider] that checks commands and files, and nothing that Create sets.
func TestSandbox(t *testing.T, h ProviderHarness) {
	t.Helper()
	runAll(t, h.Abilities, sandboxCases, h.try)
}

var (
	sandboxCases  = slices.Concat(execCases, fileCases, strictExecCases, strictFileCases)
	providerCases = slices.Concat(
		controlCases, []testCase[*providerCheck]{specEnvCase}, lastingCases, networkCases, sandboxCases,
	)
)

const runLabel = "sandbind-conformance"

func (h ProviderHarness) try(t *testing.T, tc testCase[*providerCheck]) []string {
	if h.New == nil {
		return []string{"the harness has no New"}
	}
	f := h.New(t)
	if f.Provider == nil || f.Second == nil {
		return []string{"the fixture needs both Provider and Second"}
	}
	err := checkDeclared(h.Abilities,
		supplied{OtherAccount, "OtherAccount", f.OtherAccount != nil},
		supplied{Unauthorized, "Unauthorized", f.Unauthorized != nil},
		supplied{Unreachable, "Unreachable", f.Unreachable != nil},
		supplied{OverCapacity, "OverCapacity", f.OverCapacity != nil},
		supplied{LoseReply, "LoseReply", f.LoseReply != nil},
	)
	if err != nil {
		return []string{err.Error()}
	}
	limit := cmp.Or(h.Timeout, 3*time.Minute)
	c := &providerCheck{ProviderFixture: f, harness: h, run: random.Hex(8)}
	failures := within(limit, func(base *check) {
		c.check = base
		tc.run(c)
	})
	return append(failures, c.cleanUp(limit)...)
}

type providerCheck struct {
	*check
	ProviderFixture
	harness ProviderHarness
	run     string

	madeMu sync.Mutex
	made   []madeSandbox
}

// madeSandbox is one Create. Without an ID, its outcome is unknown.
type madeSandbox struct {
	by providers.Provider
	id string
}

func (c *providerCheck) spec() providers.Spec {
	spec := c.Spec
	spec.Token = random.Hex(16)
	spec.IdleTimeout = cmp.Or(spec.IdleTimeout, 10*time.Minute)
	spec.Labels = map[string]string{runLabel: c.run}
	maps.Copy(spec.Labels, c.Spec.Labels)
	return spec
}

// tryCreate is the only caller of Create, so that everything made is cleaned up.
func (c *providerCheck) tryCreate(
	ctx context.Context,
	p providers.Provider,
	spec providers.Spec,
) (providers.Info, error) {
	c.madeMu.Lock()
	slot := len(c.made)
	c.made = append(c.made, madeSandbox{by: p})
	c.madeMu.Unlock()
	info, err := p.Create(ctx, spec)
	c.madeMu.Lock()
	defer c.madeMu.Unlock()
	c.made[slot].id = info.ID
	return info, err
}

func (c *providerCheck) cleanUp(limit time.Duration) (failures []string) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	c.madeMu.Lock()
	made := slices.Clone(c.made)
	c.madeMu.Unlock()
	for _, m := range made {
		ids := []string{m.id}
		if m.id == "" {
			ids = c.listOwn(ctx, m.by)
		}
		for _, id := range ids {
			if err := m.by.Delete(ctx, id); err != nil && !errors.Is(err, providers.ErrNotFound) {
				failure := fmt.Sprintf("sandbox %s could not be cleaned up, and may be running: %v", id, err)
				failures = append(failures, failure)
			}
		}
	}
	return failures
}

// listOwn returns the IDs of this case's sandboxes.
func (c *providerCheck) listOwn(ctx context.Context, p providers.Provider) (ids []string) {
	for info, err := range p.List(ctx, map[string]string{runLabel: c.run}) {
		// The label is checked again, so that a broken filter cannot get other sandboxes deleted.
		if err == nil && info.Labels[runLabel] == c.run {
			ids = append(ids, info.ID)
		}
	}
	return ids
}

func (c *providerCheck) create(spec providers.Spec) providers.Info {
	info, err := c.tryCreate(c.ctx, c.Provider, spec)
	c.ok("Create", err)
	if info.ID == "" {
		c.failf("Create returned no ID")
	}
	return info
}

func (c *providerCheck) connect(p providers.Provider, id string) providers.Sandbox {
	s, err := p.Connect(c.ctx, id)
	c.ok("Connect", err)
	c.equal("the handle's ID", id, s.ID())
	return s
}

func (c *providerCheck) inspect(id string) providers.Info {
	info, err := c.Second.Inspect(c.ctx, id)
	c.ok("Inspect", err)
	c.equal("the ID from Inspect", id, info.ID)
	return info
}

// noise returns size bytes that are the same every time, and not text.
func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

var errSource = errors.New("the test's reader failed")

// failWith returns a reader that fails at once.
func failWith(err error) io.Reader {
	return providerkit.ReaderFunc(func([]byte) (int, error) { return 0, err })
}

func failingAfter(r io.Reader) io.Reader { return io.MultiReader(r, failWith(errSource)) }
