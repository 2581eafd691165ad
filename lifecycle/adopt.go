package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/pool"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// ErrOnRecord means that a sandbox is not the caller's to adopt, import or delete as a stray, because a
// record has it already, or the session has a current sandbox of its own.
var ErrOnRecord = rules.ErrOnRecord

// Adopt takes back on record a sandbox that [Manager.Reconcile] found stray or foreign, for the session
// that its labels name, and returns that session. It becomes the current sandbox, or if there is one, it
// is retained for a full idle lifetime. Be sure that no other deployment uses it. One that was made for a
// [Pool] names no session, and is refused.
func (m *Manager) Adopt(ctx context.Context, environment, id string) (key binding.Key, err error) {
	err = m.operate(ctx, "adopt", binding.Key{}, func(ctx context.Context) error {
		s, err := m.describeStray(ctx, environment, id)
		if err != nil {
			return err
		}
		if rules.IsPool(s.key) {
			return fmt.Errorf("%w: %w", providers.ErrMismatch, errUntraceable)
		}
		key = s.key
		_, err = m.takeIntoUse(ctx, s.key, s.Existing, rules.Adopt(s.Existing, m.has))
		return err
	})
	return key, err
}

// DeleteStray deletes a sandbox that [Manager.Reconcile] found stray or foreign. It reads the session's
// record again first, and refuses with [ErrOnRecord] if that has the sandbox. Its results are otherwise
// those of [Manager.Destroy]. Be sure that no other deployment uses it.
func (m *Manager) DeleteStray(ctx context.Context, environment, id string) error {
	return m.operate(ctx, "delete stray", binding.Key{}, func(ctx context.Context) error {
		s, err := m.describeStray(ctx, environment, id)
		if err != nil {
			return err
		}
		e, _, err := m.addExisting(ctx, s.key, s.Existing, rules.MarkStray(s.Existing))
		if err != nil {
			return err
		}
		_, err = m.deleteSandbox(ctx, s.env, s.key, e)
		return asPending(err)
	})
}

// stray is a sandbox that has this namespace's labels, and the record that it would go on.
type stray struct {
	rules.Existing
	env *envs.Env
	key binding.Key
}

func (m *Manager) describeStray(ctx context.Context, environment, id string) (stray, error) {
	env, err := m.envs.get(ctx, environment)
	if err != nil {
		return stray{}, err
	}
	labelled, err := m.remote.Identify(ctx, env.Env, id)
	if err != nil {
		return stray{}, err
	}
	key := labelled.Ref.Key
	if labelled.Pooled {
		unrecorded, err := m.findUnrecorded(ctx, []remote.Labelled{labelled})
		if err != nil {
			return stray{}, err
		}
		if len(unrecorded) == 0 {
			return stray{}, fmt.Errorf("%w: %q", ErrOnRecord, id)
		}
		// It gets a record of its own, beside the pool's.
		key = binding.Key{Tenant: pool.Query(env.Name).Tenant, Session: string(labelled.Ref.Token)}
	}
	x, err := m.describeExisting(ctx, env, labelled.Ref.Token, id)
	// Labels cannot be changed, so the entry expects those that it was found with.
	x.Entry.Labels = labelled.Labels
	// It may have been made with other settings, such as an open network.
	x.Entry.Spec.Network = ""
	x.Entry.Spec.Options = ""
	return stray{Existing: x, env: env.Env, key: key}, err
}

func (m *Manager) describeExisting(
	ctx context.Context,
	env *environment,
	token binding.Token,
	id string,
) (rules.Existing, error) {
	e, err := m.newEntry(ctx, env, token)
	e.ID = id
	e.CreatedAt = m.records.Now()
	return rules.Existing{Entry: e, Spare: binding.NewToken()}, err
}

// Import makes a sandbox that the host created without this library the session's current one. From then
// on the environment's policy applies to it. It has no labels, so it is checked by its ID and account,
// and Reconcile cannot find it if the store is lost. The provider's own timers on it stay as they were.
//
// It fails with [ErrOnRecord] if the session has another sandbox, or another session has this one.
func (m *Manager) Import(ctx context.Context, key binding.Key, environment, id string) error {
	return m.operateOn(ctx, "import", key, func(ctx context.Context) error {
		return m.importSandbox(ctx, key, environment, id)
	})
}

func (m *Manager) importSandbox(ctx context.Context, key binding.Key, environment, id string) error {
	env, err := m.envs.get(ctx, environment)
	if err != nil {
		return err
	}
	if err := m.remote.CheckUnlabelled(ctx, env.Env, id); err != nil {
		return err
	}
	x, err := m.describeExisting(ctx, env, binding.NewToken(), id)
	if err != nil {
		return err
	}
	// Its own timer is unknown, so it is kept alive as often as any could need.
	x.Entry.Power.IdleTimeout = time.Minute

	reserved, err := m.records.ReserveImport(ctx, key, &x.Entry)
	if err != nil {
		return err
	}
	if !reserved {
		return fmt.Errorf("%w: %q was imported for another session", ErrOnRecord, id)
	}
	rejected, err := m.takeIntoUse(ctx, key, x, rules.Import(x, m.has))
	if rejected {
		// The sandbox is free again, unless this session had it already.
		if b, err := m.records.Read(ctx, key); err == nil && !rules.AccountsFor(&b, "", id) {
			m.records.ReleaseImport(ctx, key, &x.Entry)
		}
	}
	return err
}

// takeIntoUse puts an existing sandbox on record by a rule. rejected means that it certainly did not stay there.
func (m *Manager) takeIntoUse(
	ctx context.Context,
	key binding.Key,
	x rules.Existing,
	rule rules.Rule,
) (rejected bool, _ error) {
	if err := m.records.CheckNotRetired(ctx, x.Entry.Environment); err != nil {
		return true, err
	}
	e, rejected, err := m.addExisting(ctx, key, x, rule)
	if err != nil {
		return rejected, err
	}
	// As in a creation, the setting is read again after the write, in case a retirement has listed meanwhile.
	if err := m.records.CheckNotRetired(ctx, e.Environment); errors.Is(err, ErrRetired) {
		return true, errors.Join(err, m.forget(ctx, key, e.Token))
	}
	m.report(EventAdopted, key, &e)
	return false, nil
}

// addExisting applies a rule that adds a sandbox to a record, and returns its entry as it was stored.
func (m *Manager) addExisting(
	ctx context.Context,
	key binding.Key,
	x rules.Existing,
	rule rules.Rule,
) (_ binding.Entry, rejected bool, _ error) {
	added, err := m.records.Apply(ctx, key, rule)
	// A rule that meets its own earlier edit refuses, as it would anybody else's.
	if e := x.In(&added.Record); e != nil && added.Sent {
		return *e, false, nil
	}
	return binding.Entry{}, added.Outcome == rules.Refused, err
}
