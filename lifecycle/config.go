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
	// OnEvent is told what this manager does, in order, on a goroutine of its own. If it falls
	// 1,024 events behind, newer ones are dropped and the drop is logged.
	OnEvent func(Event)
	// OnSweep is told how far behind [Manager.Run] is, once in each SweepInterval. It must not block.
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
	for i := 0; i < len(c.extensions); i++ { // An edit may add another.
		c.extensions[i](&c)
	}
	c.extensions = nil
	return c
}

var namespacePattern = regexp.MustCompile(`^[a-z0-9-]{1,63}$`)

func (c Config) validate() error {
	if !namespacePattern.MatchString(c.Namespace) {
		return fmt.Errorf("the Namespace %q is not 1 to 63 characters of a-z, 0-9 and '-'", c.Namespace)
	}
	if len(c.Environments) == 0 && c.Lookup == nil {
		return errors.New("there are no Environments and no Lookup, so no provider")
	}
	names := c.environmentNames()
	for i, env := range c.Environments {
		if err := env.validate(); err != nil {
			return fmt.Errorf("Environments[%d].%w", i, err)
		}
		if slices.Contains(names[:i], env.Name) {
			return fmt.Errorf("Environments[%d].Name %q is a duplicate", i, env.Name)
		}
	}
	if c.DefaultEnvironment != "" && c.Lookup == nil && !slices.Contains(names, c.DefaultEnvironment) {
		return fmt.Errorf("DefaultEnvironment %q is not among the Environments", c.DefaultEnvironment)
	}
	if c.SweepWorkers < 0 || c.SweepSaves < 0 {
		return errors.New("SweepWorkers or SweepSaves is negative")
	}
	return cmp.Or(
		checkDuration("DrainTimeout", c.DrainTimeout),
		checkDuration("MaxLeaseAge", c.MaxLeaseAge),
		checkDuration("OperationTimeout", c.OperationTimeout),
		checkDuration("SweepInterval", c.SweepInterval),
	)
}

// checkDuration keeps a setting's deadlines within the years that a record can hold.
func checkDuration(field string, d time.Duration) error {
	switch {
	case d < 0:
		return fmt.Errorf("%s is negative", field)
	case d > 100*365*24*time.Hour:
		return fmt.Errorf("%s is over 100 years", field)
	}
	return nil
}

func (c Config) environmentNames() []string {
	names := make([]string, len(c.Environments))
	for i, env := range c.Environments {
		names[i] = env.Name
	}
	return names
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

// creationNeeds names what this manager gives a new sandbox besides a template, which the CLI cannot.
func (c Config) creationNeeds() []string {
	var needs []string
	addIf := func(has bool, need string) {
		if has {
			needs = append(needs, need)
		}
	}
	addIf(c.Limits != nil, "caps")
	addIf(c.Lookup != nil, "looked-up settings")
	addIf(c.Hooks.affectNewSandboxes(), "hooks")
	for _, env := range c.Environments {
		network := env.Spec.Network
		addIf(network.Open || network.Block || len(network.Allow) > 0, "network rules")
		addIf(env.Spec.Options != nil, "provider options")
		addIf(len(env.Spec.Env) > 0, "variables")
		addIf(env.MaxRunning > 0, "caps")
	}
	slices.Sort(needs)
	return slices.Compact(needs)
}
