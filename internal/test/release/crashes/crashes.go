// Package crashes describes a deployment at the moment that its process died, and what a new process then makes of
// it. It builds with both release 0.2 and today's code, so that a test can compare the two on the same records.
// Everything here must run inside a synctest bubble.
package crashes

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// The sessions of every deployment. Their tenant may run one sandbox.
var (
	Chat  = binding.Key{Tenant: "acmé", Session: "chat"}
	Other = binding.Key{Tenant: "acmé", Session: "other"}
)

// Crash is a store and a provider's sandboxes at one moment.
type Crash struct {
	Name string
	At   time.Time
	// Export is the store, as the release exported it.
	Export    string
	Sandboxes []providers.Info
	// Created is how many sandboxes the provider has ever made.
	Created int

	// IfUsed and IfLeft are the release's own results of [Crash.Use] and [Crash.Leave].
	IfUsed []string
	IfLeft []string
}

// Config returns the settings of every manager. Its hooks do nothing, and succeed.
func Config(cloud *fake.Cloud) lifecycle.Config {
	provider := cloud.Provider("account")
	return lifecycle.Config{
		Namespace: "release",
		Logger:    slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{
			{Name: "main", Provider: provider, MaxRunning: 3, Policy: lifecycle.Policy{RetainFailed: time.Hour}},
			{Name: "pooled", Provider: provider, MaxRunning: 3, Pool: lifecycle.Pool{Size: 1}},
			{Name: "per-turn", Provider: provider, Policy: lifecycle.Policy{PerTurn: true}},
		},
		Limits: func(context.Context, string) (lifecycle.Limits, error) { return lifecycle.Limits{MaxRunning: 1}, nil },
		Hooks: lifecycle.Hooks{
			Save:          func(context.Context, lifecycle.Saving) error { return nil },
			BeforeReplace: func(context.Context, binding.Key, binding.Loss) error { return nil },
			Discard:       func(context.Context, lifecycle.Discarding) error { return nil },
			Usage:         func(context.Context, lifecycle.Run) error { return nil },
		},
	}
}

// restoreCloud makes the crash's sandboxes again, under their IDs. Each has its ID in a file named work.
func (c Crash) restoreCloud(t *testing.T) *fake.Cloud {
	ctx := t.Context()
	cloud := fake.New(fake.Config{})
	provider := cloud.Provider("account")
	byID := map[string]providers.Info{}
	for _, info := range c.Sandboxes {
		byID[info.ID] = info
	}
	for n := 1; n <= c.Created; n++ {
		id := fmt.Sprintf("fake-%08d", n)
		info, exists := byID[id]
		spec := providers.Spec{Labels: info.Labels, Annotations: info.Annotations, IdleTimeout: 30 * time.Minute}
		_, err := provider.Create(ctx, spec)
		check(t, err)
		if !exists {
			cloud.Remove(id)
			continue
		}
		sandbox, err := provider.Connect(ctx, id)
		check(t, err)
		check(t, sandbox.Write(ctx, "work", strings.NewReader(id), 0o644))
		cloud.SetState(id, info.State)
	}
	return cloud
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
