// Package parttest sets up what the tests of lifecycle's parts have in common.
package parttest

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

// Rig is the lower parts of one manager, on a store in memory and a fake provider.
type Rig struct {
	*testing.T
	Store   binding.Store
	Cloud   *fake.Cloud
	Env     *envs.Env
	Tasks   *tasks.Group
	Records *records.Store
	Remote  *remote.Client
	Holds   *holds.Table
}

// Run runs a test on fake time.
func Run(t *testing.T, test func(r *Rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &Rig{T: t, Store: memstore.New(), Cloud: fake.New(fake.Config{}), Tasks: tasks.New()}
		r.Env = envs.New("main", r.Cloud.Provider("account"), providers.Spec{})
		r.Records = records.New(r.Store, "me")
		r.Remote = remote.New(settings.Deployment{Namespace: "test", StoreID: "store"}, r.Records, time.Minute)
		r.Holds = holds.New(holds.Config{Records: r.Records, Tasks: r.Tasks, Log: slog.New(slog.DiscardHandler)})
		defer r.Tasks.Close(r.Holds.Close)
		test(r)
	})
}

// Read returns a record, once background work has finished.
func (r *Rig) Read(key binding.Key) binding.Binding {
	synctest.Wait()
	return Must(r.Records.Read(r.Context(), key))(r)
}

// Edit changes a record as a rule would.
func (r *Rig) Edit(key binding.Key, edit func(*binding.Binding)) binding.Binding {
	rule := func(b *binding.Binding, _ time.Time) (rules.Outcome, error) {
		edit(b)
		return rules.Done, nil
	}
	return Must(r.Records.Apply(r.Context(), key, rule))(r).Record
}

// NewEntry makes a running sandbox, and returns a ready entry for it that is not yet on record.
func (r *Rig) NewEntry(key binding.Key) binding.Entry {
	e := Record(key).Entries[0]
	e.Environment = r.Env.Name
	spec := providers.Spec{Labels: e.Labels, IdleTimeout: e.Power.IdleTimeout}
	e.ID = Must(r.Env.Provider.Create(r.Context(), spec))(r).ID
	return e
}
