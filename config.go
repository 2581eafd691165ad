package sandbind

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/functions"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
)

// Key names a session, which is one conversation. Take its Tenant from your own authentication.
type Key = binding.Key

// Config sets up a [Client]. It needs Provider, and either Dir or both Store and Backups. Give every replica the same.
type Config struct {
	// Dir is a folder on a local disk for the store, the ledger and the checkpoints. It is made if need be. Any number
	// of processes on one machine may share it.
	Dir string
	// Store replaces Dir, for several machines. It stays the caller's to close.
	Store binding.Store
	// Backups says where checkpoints go, and which are kept. Its Storage defaults to a folder in Dir. Incremental,
	// EraseOnEnd and ReplaceUnsaved are always set.
	Backups workspace.Backups
	// Ledger counts running time. It defaults to one in Dir. With a Store and no Ledger, time is not counted.
	Ledger *usage.Ledger

	// Provider makes the sandboxes.
	Provider providers.Provider
	// Spec describes new sandboxes. By default they reach nothing private.
	Spec providers.Spec
	// Policy says when they sleep and expire. By default that is after 15 idle minutes, and 7 idle days.
	Policy lifecycle.Policy
	// Generation is a number to raise when an image has changed under the same name. A sandbox of a lower one is
	// outdated, as is one with another template, other options, or network rules that it lacks. It is replaced, with
	// its files, at the start of a turn.
	Generation int
	// KeepOutdated leaves outdated sandboxes as they are.
	KeepOutdated bool
	// Pool has sandboxes made ahead of need. By default there are none.
	Pool lifecycle.Pool
	// MaxRunning caps the sandboxes that run at once, and MaxPerTenant those of one tenant. At a cap, the one that has
	// been idle for longest is put to sleep. The defaults are 100 and 10, and [lifecycle.NoCap] lifts either.
	MaxRunning, MaxPerTenant int

	// Environment is the name on record for Provider and its settings. The default is "default".
	Environment string
	// Others has more environments, such as one that sessions are leaving. They inherit none of the settings above.
	Others []lifecycle.Environment
	// EnvironmentFor, if set, names where a session's sandbox is made, if it needs one.
	EnvironmentFor func(ctx context.Context, key Key) (string, error)
	// EnvVars, if set, gives a turn's environment variables, as [lifecycle.WithEnvVars] does.
	EnvVars func(ctx context.Context, key Key) (map[string]string, error)

	// Tools sets up the model's tools. Leave its Previews unset.
	Tools toolkit.Config
	// Functions are the application's own, which code in any session's sandbox may call. FunctionsFor, if set, adds one
	// session's for a turn.
	Functions    []Function
	FunctionsFor func(ctx context.Context, key Key) ([]Function, error)
	// FunctionsAtOnce is how many of a turn's calls of them run at once, and MaxFunctionCalls how many it may make. The
	// defaults are 16 and 1,000.
	FunctionsAtOnce, MaxFunctionCalls int
	// Inputs, if set, gives the trees of files that a session's code can read in a turn.
	Inputs func(ctx context.Context, key Key) ([]Input, error)
	// Gateway, if set, lets sandboxes reach the hosts that it allows, and nothing else. That covers turns, the services
	// of previews, and the Warm, Prepare and AfterFill hooks. Leave Spec.Network unset: the client closes it.
	Gateway *gateway.Config
	// Previews, if it has a URL, adds the preview tool. Serve [Client.Previews] at that URL.
	Previews preview.Config
	// Hooks take part in a sandbox's life. Warm is for installing packages, and AfterFill for a session's own set-up.
	Hooks lifecycle.Hooks
	// Logger defaults to slog.Default.
	Logger *slog.Logger
	// Extend, if set, edits the manager's config, as for telemetry or a cap that differs between tenants.
	Extend func(*lifecycle.Config)
}

const (
	defaultNamespace    = "sandbind"
	defaultMaxRunning   = 100
	defaultMaxPerTenant = 10
)

func (c Config) validate() error {
	switch {
	case c.Provider == nil:
		return errors.New("set Provider, such as one from docker.New")
	case c.Dir == "" && c.Store == nil:
		return errors.New("set Dir to a folder that lasts, or for several machines set Store and Backups")
	case c.Dir != "" && c.Store != nil:
		return errors.New("set Dir or Store, and not both: with a Store, set Backups and Ledger too")
	case c.Store != nil && c.Backups.Storage == nil:
		return errors.New("with a Store, set Backups.Storage to one that every replica reaches, " +
			"such as a bucket from package blobstorage, or a lost sandbox would take its files with it")
	case min(c.MaxRunning, c.MaxPerTenant) < 0:
		return errors.New("MaxRunning or MaxPerTenant is negative: for no cap, use lifecycle.NoCap")
	case min(c.Backups.Keep, c.Backups.KeepLabelled) < 0 || c.Backups.MaxAge < 0:
		return errors.New("Backups has a negative Keep, KeepLabelled or MaxAge")
	case c.Tools.Previews != nil:
		return errors.New("set Previews, and not Tools.Previews")
	case min(c.FunctionsAtOnce, c.MaxFunctionCalls) < 0:
		return errors.New("FunctionsAtOnce or MaxFunctionCalls is negative")
	}
	return functions.Check(c.Functions)
}

func (c Config) withDefaults() Config {
	c.Functions = slices.Clone(c.Functions)
	c.Backups.Incremental = true
	c.Backups.EraseOnEnd = true
	c.Backups.ReplaceUnsaved = true // Open checks that the storage is the right one.
	c.MaxRunning = cmp.Or(c.MaxRunning, defaultMaxRunning)
	c.MaxPerTenant = cmp.Or(c.MaxPerTenant, defaultMaxPerTenant)
	c.Environment = cmp.Or(c.Environment, "default")
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

// managerConfig returns the manager's config as the host has it, without the client's own hooks.
func (c Config) managerConfig(namespace string) lifecycle.Config {
	first := lifecycle.Environment{
		Name:       c.Environment,
		Provider:   c.Provider,
		Spec:       c.Spec,
		Policy:     c.Policy,
		Generation: c.Generation,
		MaxRunning: c.MaxRunning,
		Pool:       c.Pool,
	}
	cfg := lifecycle.Config{
		Namespace:    cmp.Or(namespace, defaultNamespace),
		Environments: append([]lifecycle.Environment{first}, c.Others...),
		Limits: func(context.Context, string) (lifecycle.Limits, error) {
			if c.MaxPerTenant == lifecycle.NoCap {
				return lifecycle.Limits{}, nil
			}
			return lifecycle.Limits{MaxRunning: c.MaxPerTenant}, nil
		},
		Hooks:  c.Hooks,
		Logger: c.Logger,
	}
	if c.Extend != nil {
		c.Extend(&cfg)
	}
	return cfg
}

// environmentFor returns "" if the host has no wish.
func (c Config) environmentFor(ctx context.Context, key Key) (string, error) {
	if c.EnvironmentFor == nil {
		return "", nil
	}
	return c.EnvironmentFor(ctx, key)
}

// leaseOptions returns the options of every lease on a session.
func (c Config) leaseOptions(ctx context.Context, key Key) ([]lifecycle.AcquireOption, error) {
	environment, err := c.environmentFor(ctx, key)
	if err != nil {
		return nil, err
	}
	options := []lifecycle.AcquireOption{lifecycle.MakeRoom(), lifecycle.InEnvironment(environment)}
	if c.EnvVars == nil {
		return options, nil
	}
	variables, err := c.EnvVars(ctx, key)
	return append(options, lifecycle.WithEnvVars(variables)), err
}
