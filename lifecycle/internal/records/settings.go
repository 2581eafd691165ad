package records

import (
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
func importSetting(e *binding.Entry) string {
	return "import/" + digest(e.Provider.Kind, e.Provider.Account+"\x00"+e.ID)
}

func digest(kind, name string) string {
	sum := sha256.Sum256([]byte(kind + "\x00" + name))
	return hex.EncodeToString(sum[:16])
}

// Join adds the manager to the store's deployment, which the first manager creates.
func (s *Store) Join(ctx context.Context, namespace string, has rules.Hooks) (settings.Deployment, error) {
	copying, err := s.store.Setting(ctx, settings.CopyName)
	if err != nil {
		return settings.Deployment{}, err
	}
	if copying != "" {
		return settings.Deployment{}, errors.New("a copy into this store has not finished: run it again")
	}
	deployment, err := s.ensureDeployment(ctx, namespace)
	if err != nil {
		return deployment, err
	}
	if deployment.Namespace != namespace {
		return deployment, fmt.Errorf("%w: %q, not %q", ErrNamespace, deployment.Namespace, namespace)
	}
	if has.Discard {
		err = s.setFlag(ctx, settings.DiscardHookName, true)
	}
	if has.Erase && err == nil {
		err = s.setFlag(ctx, settings.EraseHookName, true)
	}
	return deployment, err
}

func (s *Store) ensureDeployment(ctx context.Context, namespace string) (settings.Deployment, error) {
	proposal, err := json.Marshal(settings.Deployment{Namespace: namespace, StoreID: random.Hex(16)})
	if err != nil {
		return settings.Deployment{}, err
	}
	value, err := settings.SetIfAbsent(ctx, s.store, settings.DeploymentName, string(proposal))
	if err != nil {
		return settings.Deployment{}, err
	}
	return settings.ParseDeployment(value)
}

// setFlag adds or removes a setting whose presence is all that matters.
func (s *Store) setFlag(ctx context.Context, name string, present bool) error {
	var value string
	if present {
		value = "yes"
	}
	return settings.Set(ctx, s.store, name, value)
}

func (s *Store) hasFlag(ctx context.Context, name string) (bool, error) {
	value, err := s.store.Setting(ctx, name)
	return err == nil && value != "", err
}

// NoteCreationNeeds is [settings.NoteCreationNeeds].
func (s *Store) NoteCreationNeeds(ctx context.Context, needs []string) error {
	return settings.NoteCreationNeeds(ctx, s.store, needs)
}

// Listeners returns the hooks that must run for a destroy: those that this manager has, or any other has had.
func (s *Store) Listeners(ctx context.Context, has rules.Hooks) (rules.Listeners, error) {
	listeners := rules.Listeners{Discard: has.Discard, Erase: has.Erase}
	var err error
	if !listeners.Discard {
		listeners.Discard, err = s.hasFlag(ctx, settings.DiscardHookName)
	}
	if !listeners.Erase && err == nil {
		listeners.Erase, err = s.hasFlag(ctx, settings.EraseHookName)
	}
	return listeners, err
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

// UpdatePoolNote is [pools.Update].
func (s *Store) UpdatePoolNote(ctx context.Context, environment string, edit func(*pools.Note)) error {
	return pools.Update(ctx, s.store, environment, edit)
}

// Pools is [pools.Survey].
func (s *Store) Pools(ctx context.Context) ([]pools.Summary, error) {
	return pools.Survey(ctx, s.store, s.Now())
}

// SetClosed closes a tenant to new sandboxes, or opens it again.
func (s *Store) SetClosed(ctx context.Context, tenant string, closed bool) error {
	return s.setFlag(ctx, closedSetting(tenant), closed)
}

// CheckNotClosed fails with [ErrTenantClosed] if the tenant is closed.
func (s *Store) CheckNotClosed(ctx context.Context, tenant string) error {
	closed, err := s.hasFlag(ctx, closedSetting(tenant))
	if closed {
		return ErrTenantClosed
	}
	return err
}

// SetRetired closes an environment to new sandboxes, or opens it again.
func (s *Store) SetRetired(ctx context.Context, environment string, retired bool) error {
	return s.setFlag(ctx, settings.RetiredName(environment), retired)
}

// CheckNotRetired fails with [ErrRetired] if the environment is retired.
func (s *Store) CheckNotRetired(ctx context.Context, environment string) error {
	retired, err := s.hasFlag(ctx, settings.RetiredName(environment))
	if retired {
		return fmt.Errorf("%w: %q", ErrRetired, environment)
	}
	return err
}

// ReserveImport ties an unlabelled sandbox to a session, and reports false if another session has it.
func (s *Store) ReserveImport(ctx context.Context, key binding.Key, e *binding.Entry) (bool, error) {
	owner, err := settings.SetIfAbsent(ctx, s.store, importSetting(e), key.Hash())
	return err == nil && owner == key.Hash(), err
}

// ReleaseImport undoes [Store.ReserveImport]. Best effort: a failure only keeps other sessions from importing the ID.
func (s *Store) ReleaseImport(ctx context.Context, key binding.Key, e *binding.Entry) {
	_ = s.store.SwapSetting(ctx, importSetting(e), key.Hash(), "")
}
