package lifecycle

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/providers"
)

// lostError is a loss that two reads on the sandbox's own account agree on.
type lostError struct{ detail string }

func (e *lostError) Error() string { return ErrLost.Error() + ": " + e.detail }
func (e *lostError) Unwrap() error { return ErrLost }

// notFound is the state that look gives a sandbox which its own account cannot see.
const notFound providers.State = "not found"

// examine inspects a sandbox under the loss rule. Providers answer "not found" for other accounts'
// sandboxes, and sometimes for their own faults, so one answer proves nothing.
func (m *Manager) examine(ctx context.Context, env *environment, e *binding.Entry) (providers.Info, error) {
	info, err := m.look(ctx, env, e)
	if err != nil || !missing(info) {
		return info, err
	}
	if info, err = m.lookAgain(ctx, env, e); err != nil || !missing(info) {
		return info, err
	}
	detail := string(info.State)
	if info.Detail != "" {
		detail += ": " + info.Detail
	}
	return info, &lostError{detail: recordable(detail, env.Spec.Env)}
}

func missing(info providers.Info) bool { return info.State == notFound || info.State == providers.Lost }

func (m *Manager) lookAgain(ctx context.Context, env *environment, e *binding.Entry) (providers.Info, error) {
	if err := sleep(ctx, confirmAfter); err != nil {
		return providers.Info{}, err
	}
	return m.look(ctx, env, e)
}

// look reads a sandbox once, and checks the answer against its entry and the account against its maker.
func (m *Manager) look(ctx context.Context, env *environment, e *binding.Entry) (providers.Info, error) {
	identity, same, err := m.sameAccount(ctx, env, e)
	if err != nil {
		return providers.Info{}, err
	}
	info, err := env.Provider.Inspect(ctx, e.ID)
	switch {
	case errors.Is(err, providers.ErrNotFound) && same:
		return providers.Info{ID: e.ID, State: notFound}, nil
	case errors.Is(err, providers.ErrNotFound):
		return info, accountChanged(e, identity)
	case err != nil:
		return info, err
	}
	if err := verify(info, e); err != nil || same {
		return info, err
	}
	if len(e.Labels) == 0 {
		return info, accountChanged(e, identity) // an ID alone could be anybody's on another account
	}
	// The new credentials see a sandbox that the old ones made, so a key was rotated.
	return info, m.uniteAccounts(ctx, accountName(e.Kind, e.Account), accountName(identity.Kind, identity.Account))
}

// verify checks that a provider's answer is about the entry's sandbox.
func verify(info providers.Info, e *binding.Entry) error {
	if info.ID == "" || info.ID != e.ID {
		return fmt.Errorf("%w: its ID is %q, not %q", providers.ErrMismatch, info.ID, e.ID)
	}
	for name, want := range e.Labels {
		if got := info.Labels[name]; got != want {
			return fmt.Errorf("%w: the label %s of %q is %.80q, not %q", providers.ErrMismatch, name, e.ID, got, want)
		}
	}
	if _, labelled := info.Labels[labelToken]; labelled && len(e.Labels) == 0 {
		return fmt.Errorf("%w: %q was imported, yet has the label %s", providers.ErrMismatch, e.ID, labelToken)
	}
	return nil
}

func accountChanged(e *binding.Entry, now providers.Identity) error {
	return fmt.Errorf("%w: the sandbox was made by %s account %q, and environment %q now has %s account %q",
		ErrAccountChanged, e.Kind, e.Account, e.Environment, now.Kind, now.Account)
}

// sameAccount reports whether the environment is known to be on the account that made the entry.
// Another kind of provider is an error.
func (m *Manager) sameAccount(ctx context.Context, env *environment, e *binding.Entry) (_ providers.Identity, same bool, _ error) {
	identity, err := env.identity(ctx)
	switch {
	case err != nil:
		return identity, false, err
	case identity.Kind != e.Kind:
		return identity, false, accountChanged(e, identity)
	case identity.Account == e.Account:
		return identity, true, nil
	}
	a, b, err := m.accountRoots(ctx, accountName(e.Kind, e.Account), accountName(identity.Kind, identity.Account))
	return identity, err == nil && a == b, err
}

// Identities that are known to be one account form a tree in the store's settings. Each points to one
// with a lesser name, so there is no cycle.

func accountName(kind, account string) string { return "account/" + digest(kind, account) }

func digest(kind, name string) string {
	sum := sha256.Sum256([]byte(kind + "\x00" + name))
	return hex.EncodeToString(sum[:16])
}

func (m *Manager) accountRoots(ctx context.Context, a, b string) (string, string, error) {
	for _, name := range []*string{&a, &b} {
		for {
			parent, err := m.store.Setting(ctx, *name)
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

func (m *Manager) uniteAccounts(ctx context.Context, a, b string) (err error) {
	for {
		if a, b, err = m.accountRoots(ctx, a, b); err != nil || a == b {
			return err
		}
		child := max(a, b)
		if parent, err := settings.SetIfAbsent(ctx, m.store, child, min(a, b)); err != nil {
			return err
		} else if parent >= child {
			return fmt.Errorf("the store's setting %q is damaged", child)
		}
	}
}
