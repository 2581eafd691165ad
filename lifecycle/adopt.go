package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/providers"
)

// ErrOnRecord means that a sandbox is not the caller's to adopt, import or delete as a stray, because a
// record has it already, or the session has a current sandbox of its own.
var ErrOnRecord = errors.New("already on record")

// Adopt takes back on record a sandbox that [Manager.Reconcile] found stray or foreign, for the session
// that its labels name, and returns that session. It becomes the current sandbox, or if there is one, it
// is retained for a full idle lifetime. Be sure that no other deployment uses it.
func (m *Manager) Adopt(ctx context.Context, environment, id string) (key binding.Key, err error) {
	err = m.operate(ctx, "adopt", binding.Key{}, func(ctx context.Context) error {
		env, ref, e, err := m.describeStray(ctx, environment, id)
		if key = ref.key; err != nil {
			return err
		}
		return m.enrol(ctx, env, key, e, func(b *binding.Binding, e *binding.Entry, now time.Time) error {
			if b.Current() != nil {
				retain(e, binding.ReasonAdopted, e.DeleteAfter, now)
			} else {
				makeCurrent(e, binding.ReasonAdopted, now)
			}
			return nil
		})
	})
	return key, err
}

// DeleteStray deletes a sandbox that [Manager.Reconcile] found stray or foreign. It reads the session's
// record again first, and refuses with [ErrOnRecord] if that has the sandbox. Its results are otherwise
// those of [Manager.Destroy]. Be sure that no other deployment uses it.
func (m *Manager) DeleteStray(ctx context.Context, environment, id string) error {
	return m.operate(ctx, "delete stray", binding.Key{}, func(ctx context.Context) error {
		_, ref, e, err := m.describeStray(ctx, environment, id)
		if err != nil {
			return err
		}
		e, err = m.append(ctx, ref.key, e, func(_ *binding.Binding, e *binding.Entry, now time.Time) error {
			condemn(e, binding.ReasonStray, now, now)
			return nil
		})
		if err != nil {
			return err
		}
		if err = m.reap(ctx, ref.key, e); err != nil && !errors.Is(err, ErrPending) {
			return fmt.Errorf("%w: %w", ErrPending, err)
		}
		return err
	})
}

func (m *Manager) describeStray(ctx context.Context, environment, id string) (env *environment, ref sandboxRef, e binding.Entry, err error) {
	env, info, err := m.inspectIn(ctx, environment, id)
	if err != nil {
		return nil, ref, e, err
	}
	if ref, err = m.identify(info); err != nil {
		return nil, sandboxRef{}, e, err
	}
	e, err = env.newEntry(ctx, ref.token)
	// Labels cannot be changed, so the entry expects those that it was found with.
	e.ID, e.Labels = id, map[string]string{}
	for _, name := range []string{labelNamespace, labelStore, labelToken, labelKey} {
		e.Labels[name] = info.Labels[name]
	}
	return env, ref, e, err
}

func (m *Manager) inspectIn(ctx context.Context, environment, id string) (*environment, providers.Info, error) {
	env, err := m.environment(ctx, environment)
	if err != nil {
		return nil, providers.Info{}, err
	}
	info, err := env.Provider.Inspect(ctx, id)
	if err == nil && info.ID != id {
		err = fmt.Errorf("%w: its ID is %q, not %q", providers.ErrMismatch, info.ID, id)
	}
	return env, info, err
}

// Import makes a sandbox that the host created without this library the session's current one. From then
// on the environment's policy applies to it. It has no labels, so it is checked by its ID and account,
// and Reconcile cannot find it if the store is lost. The provider's own timers on it stay as they were.
//
// It fails with [ErrOnRecord] if the session has another sandbox, or another session has this one.
func (m *Manager) Import(ctx context.Context, key binding.Key, environment, id string) error {
	return m.operateOn(ctx, "import", key, func(ctx context.Context) error {
		env, info, err := m.inspectIn(ctx, environment, id)
		if err != nil {
			return err
		}
		if _, labelled := info.Labels[labelToken]; labelled {
			return fmt.Errorf("%w: %q was made by sandbind: see Adopt", providers.ErrMismatch, id)
		}
		e, err := env.newEntry(ctx, binding.NewToken())
		if err != nil {
			return err
		}
		// Its own timer is unknown, so it is kept alive as often as any could need.
		e.ID, e.IdleTimeout = id, time.Minute
		if owner, err := settings.SetIfAbsent(ctx, m.store, importSetting(&e), key.Hash()); err != nil || owner != key.Hash() {
			return cmp.Or(err, fmt.Errorf("%w: %q was imported for another session", ErrOnRecord, id))
		}
		err = m.enrol(ctx, env, key, e, func(b *binding.Binding, e *binding.Entry, now time.Time) error {
			if b.Current() != nil {
				return fmt.Errorf("%w: the session has another sandbox", ErrOnRecord)
			}
			makeCurrent(e, binding.ReasonImported, now)
			return nil
		})
		if errors.Is(err, ErrOnRecord) || errors.Is(err, ErrEnded) || errors.Is(err, ErrRetired) {
			// Nothing was written, so the sandbox is free again, unless this session had it already.
			if b, err := m.read(ctx, key); err == nil && !accountsFor(&b, "", id) {
				_ = m.store.SwapSetting(ctx, importSetting(&e), key.Hash(), "")
			}
		}
		return err
	})
}

type placement func(b *binding.Binding, e *binding.Entry, now time.Time) error

// enrol puts an existing sandbox on record for use.
func (m *Manager) enrol(ctx context.Context, env *environment, key binding.Key, e binding.Entry, place placement) error {
	if err := m.checkNotRetired(ctx, env.Name); err != nil {
		return err
	}
	e.Unsaved = true
	stampGuards(&e, &m.cfg.Hooks)
	e, err := m.append(ctx, key, e, func(b *binding.Binding, e *binding.Entry, now time.Time) error {
		if err := cmp.Or(checkOpen(b, now), place(b, e, now)); err != nil {
			return err
		}
		if e.State.Current() && unreplaced(b) {
			b.LastLoss.ReplacedBy = e.Token
		}
		return nil
	})
	if err != nil {
		return err
	}
	// As in a creation, the mark is read after the write, in case a retirement has listed meanwhile.
	if err := m.checkNotRetired(ctx, env.Name); errors.Is(err, ErrRetired) {
		return errors.Join(err, m.forget(ctx, key, e.Token))
	}
	m.emit(EventAdopted, key, &e)
	return nil
}

// append adds an entry for a sandbox that the record does not have, and returns it as it was stored.
func (m *Manager) append(ctx context.Context, key binding.Key, entry binding.Entry, place placement) (binding.Entry, error) {
	var written binding.Entry
	_, err := m.update(ctx, key, func(b *binding.Binding, now time.Time) error {
		if e := b.Entry(written.Token); e != nil && e.ID == written.ID && e.CreatedAt.Equal(written.CreatedAt) {
			return errUnchanged
		}
		if accountsFor(b, entry.Token, entry.ID) {
			return fmt.Errorf("%w: %q", ErrOnRecord, entry.ID)
		}
		e := entry
		if e.CreatedAt, e.UsedAt = now, now; b.Entry(e.Token) != nil {
			e.Token = binding.NewToken() // a second sandbox of one try
		}
		if err := place(b, &e, now); err != nil {
			return err
		}
		b.Entries, written = append(b.Entries, e), e
		return nil
	})
	return written, err
}

// Forget takes one sandbox off the record, or with an empty token removes the whole record, even a
// corrupt one. It never calls the provider, so a sandbox that exists goes on costing money until
// [Manager.Reconcile] finds it. It is the operator's way out when an account is gone for good.
func (m *Manager) Forget(ctx context.Context, key binding.Key, token binding.Token) error {
	return m.operateOn(ctx, "forget", key, func(ctx context.Context) error { return m.forget(ctx, key, token) })
}

func (m *Manager) forget(ctx context.Context, key binding.Key, token binding.Token) error {
	first, err := m.read(ctx, key)
	if corrupt, ok := errors.AsType[*binding.CorruptError](err); ok && token == "" {
		if err := m.store.Delete(ctx, key, corrupt.Revision); err != nil {
			return err
		}
		m.emit(EventForgotten, key, &binding.Entry{})
		return nil
	}
	if err != nil {
		return err
	}
	targets := slices.DeleteFunc(slices.Clone(first.Entries), func(e binding.Entry) bool { return token != "" && e.Token != token })
	if token != "" && len(targets) == 0 {
		return ErrNoSandbox
	}
	b, err := m.updateFrom(ctx, first, func(b *binding.Binding, _ time.Time) error {
		for _, e := range targets {
			if removeEntry(b, e.Token); b.Claim != nil && b.Claim.Token == e.Token {
				b.Claim = nil
			}
		}
		if token == "" && len(b.Entries) == 0 {
			*b = binding.Binding{Key: key}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, e := range targets {
		m.leave(ctx, sandboxRef{key, e.Token}, &e)
		m.emit(EventForgotten, key, &e)
	}
	if token == "" && len(b.Entries) > 0 {
		return ErrBindingChanged
	}
	return nil
}
