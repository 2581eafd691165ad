package records

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Package lifecycle exports these, and says what they mean.
var (
	ErrNamespace    = errors.New("the store belongs to another namespace")
	ErrRetired      = errors.New("the environment is retired")
	ErrTenantClosed = fmt.Errorf("%w: its tenant is closed", rules.ErrEnded)
)

// The names of settings are part of the stored format.

// closedSetting does not hold the tenant's name, which has been purged.
func closedSetting(tenant string) string { return "closed/" + binding.Key{Tenant: tenant}.Hash() }

// importSetting ties an imported sandbox, which has no labels, to one session.
func importSetting(e *binding.Entry) string { return "import/" + digest(e.Kind, e.Account+"\x00"+e.ID) }

// accountSetting points to an identity, with a lesser name, that is known to be the same account. So the
// identities of one account form a tree.
func accountSetting(kind, account string) string { return "account/" + digest(kind, account) }

func digest(kind, name string) string {
	sum := sha256.Sum256([]byte(kind + "\x00" + name))
	return hex.EncodeToString(sum[:16])
}

// Join makes the manager one of the store's deployment, which the first to come founds.
func (s *Store) Join(ctx context.Context, namespace string, has rules.Hooks) (d settings.Deployment, err error) {
	if copying, err := s.store.Setting(ctx, settings.CopyName); err != nil || copying != "" {
		return d, cmp.Or(err, errors.New("a copy into this store has not finished: run it again"))
	}
	proposal, err := json.Marshal(settings.Deployment{Namespace: namespace, StoreID: random.Hex(16)})
	if err != nil {
		return d, err
	}
	value, err := settings.SetIfAbsent(ctx, s.store, settings.DeploymentName, string(proposal))
	if err != nil {
		return d, err
	}
	if d, err = settings.ParseDeployment(value); err != nil {
		return d, err
	}
	if d.Namespace != namespace {
		return d, fmt.Errorf("%w: %q, not %q", ErrNamespace, d.Namespace, namespace)
	}
	if has.Discard {
		err = settings.Set(ctx, s.store, settings.DiscardHookName, "yes")
	}
	if has.Erase && err == nil {
		err = settings.Set(ctx, s.store, settings.EraseHookName, "yes")
	}
	return d, err
}

// NoteCreationNeeds is [settings.NoteCreationNeeds].
func (s *Store) NoteCreationNeeds(ctx context.Context, needs []string) error {
	return settings.NoteCreationNeeds(ctx, s.store, needs)
}

// Listeners returns the hooks that must hear of a destroy: those that this manager has, or any other has had.
func (s *Store) Listeners(ctx context.Context, has rules.Hooks) (tell rules.Listeners, err error) {
	anyHas := func(here bool, setting string) (bool, error) {
		if here {
			return true, nil
		}
		value, err := s.store.Setting(ctx, setting)
		return value != "", err
	}
	tell.Discard, err = anyHas(has.Discard, settings.DiscardHookName)
	if err != nil {
		return tell, err
	}
	tell.Erase, err = anyHas(has.Erase, settings.EraseHookName)
	return tell, err
}

// Secret returns the store's random secret, and makes it if there is none.
func (s *Store) Secret(ctx context.Context) (string, error) {
	return settings.SetIfAbsent(ctx, s.store, settings.SecretName, random.Hex(32))
}

// Setting is [binding.Store.Setting].
func (s *Store) Setting(ctx context.Context, name string) (string, error) {
	return s.store.Setting(ctx, name)
}

// SwapSetting is [binding.Store.SwapSetting].
func (s *Store) SwapSetting(ctx context.Context, name, prev, next string) error {
	return s.store.SwapSetting(ctx, name, prev, next)
}

// SetSetting is [settings.Set].
func (s *Store) SetSetting(ctx context.Context, name, value string) error {
	return settings.Set(ctx, s.store, name, value)
}

// NotePool is [pools.Update].
func (s *Store) NotePool(ctx context.Context, environment string, edit func(*pools.Note)) error {
	return pools.Update(ctx, s.store, environment, edit)
}

// Pools is [pools.Survey].
func (s *Store) Pools(ctx context.Context) ([]pools.Status, error) {
	return pools.Survey(ctx, s.store, s.Now())
}

// SetClosed closes a tenant to new sandboxes, or opens it again.
func (s *Store) SetClosed(ctx context.Context, tenant string, closed bool) error {
	return settings.Set(ctx, s.store, closedSetting(tenant), map[bool]string{true: "yes"}[closed])
}

// CheckNotClosed fails with [ErrTenantClosed] if the tenant is closed.
func (s *Store) CheckNotClosed(ctx context.Context, tenant string) error {
	mark, err := s.store.Setting(ctx, closedSetting(tenant))
	if err == nil && mark != "" {
		return ErrTenantClosed
	}
	return err
}

// SetRetired closes an environment to new sandboxes, or opens it again.
func (s *Store) SetRetired(ctx context.Context, environment string, retired bool) error {
	var value string
	if retired {
		value = "yes"
	}
	return settings.Set(ctx, s.store, settings.RetiredName(environment), value)
}

// CheckNotRetired fails with [ErrRetired] if the environment is retired.
func (s *Store) CheckNotRetired(ctx context.Context, environment string) error {
	mark, err := s.store.Setting(ctx, settings.RetiredName(environment))
	if err == nil && mark != "" {
		return fmt.Errorf("%w: %q", ErrRetired, environment)
	}
	return err
}

// ReserveImport ties an unlabelled sandbox to a session, and reports false if another session has it.
func (s *Store) ReserveImport(ctx context.Context, key binding.Key, e *binding.Entry) (bool, error) {
	owner, err := settings.SetIfAbsent(ctx, s.store, importSetting(e), key.Hash())
	return err == nil && owner == key.Hash(), err
}

// ReleaseImport undoes [Store.ReserveImport]. If it fails, the ID only cannot be imported for another session.
func (s *Store) ReleaseImport(ctx context.Context, key binding.Key, e *binding.Entry) {
	_ = s.store.SwapSetting(ctx, importSetting(e), key.Hash(), "")
}

// SameAccount reports whether two accounts at one kind of provider are known to be one.
func (s *Store) SameAccount(ctx context.Context, kind, a, b string) (bool, error) {
	a, b, err := s.accountRoots(ctx, accountSetting(kind, a), accountSetting(kind, b))
	return err == nil && a == b, err
}

// UniteAccounts records that two accounts at one kind of provider are one.
func (s *Store) UniteAccounts(ctx context.Context, kind, a, b string) (err error) {
	for a, b = accountSetting(kind, a), accountSetting(kind, b); ; {
		if a, b, err = s.accountRoots(ctx, a, b); err != nil || a == b {
			return err
		}
		child := max(a, b)
		if parent, err := settings.SetIfAbsent(ctx, s.store, child, min(a, b)); err != nil {
			return err
		} else if parent >= child {
			return fmt.Errorf("the store's setting %q is damaged", child)
		}
	}
}

func (s *Store) accountRoots(ctx context.Context, a, b string) (string, string, error) {
	for _, name := range []*string{&a, &b} {
		for {
			parent, err := s.store.Setting(ctx, *name)
			if err != nil {
				return "", "", err
			}
			if parent == "" || parent >= *name {
				break
			}
			*name = parent
		}
	}
	return a, b, nil
}
