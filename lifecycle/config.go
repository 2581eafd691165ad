package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Config sets up a [Manager]. It needs a Namespace, and Environments or Lookup.
type Config struct {
	// Namespace names the deployment, such as "myapp-prod", in 1 to 63 characters of a-z, 0-9 and '-'.
	// It labels every sandbox. A store belongs for good to the first namespace that uses it.
	Namespace string

	// Environments is a fixed list of environments.
	Environments []Environment
	// Lookup finds the environments that are not in the list, such as one for each tenant's credentials.
	// It returns [ErrUnknownEnvironment] if there is none by that name. It is called on every use, so
	// it should be quick, and is abandoned after 30 s. The result is kept while its Version stays the same.
	Lookup func(ctx context.Context, name string) (Environment, error)
	// DefaultEnvironment names where new sandboxes are made. The default is the first of Environments.
	DefaultEnvironment string

	// Limits returns a tenant's limits. It is called before a sandbox that has no place under the tenant's cap is
	// created, woken or newly held, so it should be quick, and is abandoned after 30 s. If it fails, so does that call.
	// What it returns is written to the store, and a manager without Limits keeps each tenant to that.
	Limits func(ctx context.Context, tenant string) (Limits, error)

	Hooks Hooks
	// OnEvent hears of what this manager does, in order, on a goroutine of its own. If it falls
	// 1,024 events behind, newer ones are dropped and the drop is logged.
	OnEvent func(Event)
	// OnSweep hears how far behind [Manager.Run] is, once in each SweepInterval. It must not block.
	OnSweep func(SweepStatus)
	// Trace is called as each operation, such as "acquire" or "sweep", begins. The function it returns
	// is called at the end, with the lease's origin if there is one. The key may be zero.
	Trace func(ctx context.Context, operation string, key binding.Key) (context.Context, func(Origin, error))
	// Logger defaults to slog.Default. Routine events are logged at debug level.
	Logger *slog.Logger

	// DrainTimeout is how long teardown waits for leases before it cancels them. The default is 30 s.
	DrainTimeout time.Duration
	// MaxLeaseAge ends a lease that was never released. The default is one hour.
	MaxLeaseAge time.Duration
	// OperationTimeout bounds one creation, save or move, hooks included. The default is 15 minutes.
	OperationTimeout time.Duration
	// SweepInterval is how often [Manager.Run] looks for what is due. The default is 30 s.
	SweepInterval time.Duration
	// SweepWorkers is the most records that Run works on at once. It starts with a few in each environment, and
	// takes more while the provider keeps up, but never over half for one kind of work there. The default is 1,024.
	SweepWorkers int
	// SweepSaves is the most Save hooks that Run, or one Sweep, runs at once, and no more than half of them in
	// one environment. The default is 256.
	SweepSaves int

	extensions []func(*Config)
}

// Extend has [New] call edit on its copy of the config, once the host has set every field. It is how a package
// adds its hooks to the host's own, whichever are set first. Edits run in the order in which they were added, and
// one that an edit adds runs after the rest.
func (c *Config) Extend(edit func(*Config)) {
	c.extensions = append(slices.Clip(c.extensions), edit)
}

func (c Config) extended() Config {
	for i := 0; i < len(c.extensions); i++ {
		c.extensions[i](&c)
	}
	c.extensions = nil
	return c
}

// Environment is a place to make sandboxes. A sandbox stays with the environment that made it.
type Environment struct {
	// Name is unique across the deployment, and follows the rules for a part of a [binding.Key],
	// within 128 bytes.
	Name     string
	Provider providers.Provider
	// Spec describes new sandboxes. Label and annotation names that start with "sandbind-" are reserved.
	Spec   providers.Spec
	Policy Policy
	// Version is any text that changes whenever a looked-up environment does, its credentials included.
	Version string
	// Generation is stamped on new sandboxes. Raise it to make the older ones outdated. A manager with a lower one, as
	// in a rolling deploy, takes the newer ones for up to date, and will not move them back.
	Generation int
	// MaxRunning caps the sandboxes that run here at once, as for the provider's own quota.
	// Zero keeps the cap that any manager of the store last had here, if one did. [NoCap] lifts that.
	MaxRunning int
	// PartialSpec is for a tool that does not know the application's Spec. It leaves every existing sandbox's network
	// as it is, and with zero Options takes none for outdated by its options. Without it, one that was made open is
	// closed at its next acquire, unless Spec.Network is Open.
	PartialSpec bool
	// Pool has sandboxes made ahead of need. Give every process that calls [Manager.Run] the same one.
	Pool Pool
}

// Forever means never, as a duration of a [Policy].
const Forever time.Duration = 1<<63 - 1

// Policy says when sandboxes stop and end. The zero Policy reuses a session's sandbox, suspends it after
// 15 idle minutes, and deletes it after 7 idle days.
//
// The durations are stamped on a sandbox when it is made, and again at each use under a policy that is
// not zero. So a manager with the zero Policy never shortens the life that another gave.
type Policy struct {
	// SuspendAfter is the idle time after which a sandbox is stopped with its files.
	SuspendAfter time.Duration
	// DeleteAfter is the idle time after which it is deleted. It is not less than SuspendAfter.
	DeleteAfter time.Duration
	// PerTurn deletes a sandbox once its last lease is released. Leases that overlap share one. If the Save
	// hook fails, the sandbox is stopped instead, and the next turn gets it, so that it can be mended.
	PerTurn bool
	// RetainFailed is how long [Lease.Fail] keeps a sandbox. If it is zero, Fail does nothing.
	RetainFailed time.Duration
	// FailOnLoss makes Acquire return [ErrLost] instead of replacing a lost sandbox.
	FailOnLoss bool
	// RefuseOutdated makes Acquire return [ErrOutdated] instead of an outdated sandbox. See [Lease.Outdated].
	RefuseOutdated bool
	// MaxKeepAwake is the longest that one call of [Lease.KeepAwake] may ask for. The default is an hour.
	MaxKeepAwake time.Duration
}

var namespacePattern = regexp.MustCompile(`^[a-z0-9-]{1,63}$`)

func (c Config) validate() error {
	if !namespacePattern.MatchString(c.Namespace) {
		return fmt.Errorf("the Namespace %q is not 1 to 63 characters of a-z, 0-9 and '-'", c.Namespace)
	}
	if len(c.Environments) == 0 && c.Lookup == nil {
		return errors.New("there are no Environments and no Lookup, so no provider")
	}
	for i, env := range c.Environments {
		if err := env.internal().Validate(); err != nil {
			return fmt.Errorf("Environments[%d].%w", i, err)
		}
		if slices.ContainsFunc(c.Environments[:i], named(env.Name)) {
			return fmt.Errorf("Environments[%d].Name %q is a duplicate", i, env.Name)
		}
	}
	if c.DefaultEnvironment != "" && c.Lookup == nil && !slices.ContainsFunc(c.Environments, named(c.DefaultEnvironment)) {
		return fmt.Errorf("DefaultEnvironment %q is not among the Environments", c.DefaultEnvironment)
	}
	if c.SweepWorkers < 0 || c.SweepSaves < 0 {
		return errors.New("SweepWorkers or SweepSaves is negative")
	}
	return cmp.Or(
		rules.CheckDuration("DrainTimeout", c.DrainTimeout), rules.CheckDuration("MaxLeaseAge", c.MaxLeaseAge),
		rules.CheckDuration("OperationTimeout", c.OperationTimeout), rules.CheckDuration("SweepInterval", c.SweepInterval))
}

func named(name string) func(Environment) bool {
	return func(env Environment) bool { return env.Name == name }
}

func (c Config) withDefaults() Config {
	if len(c.Environments) > 0 {
		c.DefaultEnvironment = cmp.Or(c.DefaultEnvironment, c.Environments[0].Name)
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.DrainTimeout = cmp.Or(c.DrainTimeout, 30*time.Second)
	c.MaxLeaseAge = cmp.Or(c.MaxLeaseAge, time.Hour)
	c.OperationTimeout = cmp.Or(c.OperationTimeout, 15*time.Minute)
	c.SweepInterval = cmp.Or(c.SweepInterval, 30*time.Second)
	c.SweepWorkers = cmp.Or(c.SweepWorkers, 1024)
	c.SweepSaves = cmp.Or(c.SweepSaves, 256)
	return c
}

func (e Environment) internal() envs.Config {
	return envs.Config{Name: e.Name, Provider: e.Provider, Spec: e.Spec, Policy: rules.Policy(e.Policy), Version: e.Version,
		Generation: e.Generation, MaxRunning: e.MaxRunning, PartialSpec: e.PartialSpec, Pool: rules.Pool(e.Pool)}
}

// creationNeeds names what this manager gives a new sandbox besides a template, which the CLI cannot.
func (c Config) creationNeeds() (needs []string) {
	anySpec := func(has func(providers.Spec) bool) bool {
		return slices.ContainsFunc(c.Environments, func(env Environment) bool { return has(env.Spec) })
	}
	for need, has := range map[string]bool{
		"network rules": anySpec(func(s providers.Spec) bool {
			return s.Network.Open || s.Network.Block || len(s.Network.Allow) > 0
		}),
		"provider options": anySpec(func(s providers.Spec) bool { return s.Options != nil }),
		"variables":        anySpec(func(s providers.Spec) bool { return len(s.Env) > 0 }),
		"caps": c.Limits != nil || slices.ContainsFunc(c.Environments, func(env Environment) bool {
			return env.MaxRunning > 0
		}),
		"looked-up settings": c.Lookup != nil,
		"hooks": c.Hooks.Configure != nil || c.Hooks.Warm != nil || c.Hooks.Prepare != nil || c.Hooks.AfterFill != nil ||
			c.Hooks.Usage != nil || c.Hooks.Save != nil || c.Hooks.BeforeReplace != nil,
	} {
		if has {
			needs = append(needs, need)
		}
	}
	slices.Sort(needs)
	return needs
}
