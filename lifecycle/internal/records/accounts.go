package records

import (
	"context"
	"fmt"

	"github.com/sandbind/sandbind/internal/settings"
)

// accountSetting names a setting that points to another identity, whose setting's name sorts first, and which is
// known to be the same account. So the identities of one account form a tree. It is part of the stored format.
func accountSetting(kind, account string) string { return "account/" + digest(kind, account) }

// SameAccount reports whether two accounts at one kind of provider are known to be one.
func (s *Store) SameAccount(ctx context.Context, kind, a, b string) (bool, error) {
	rootA, rootB, err := s.accountRoots(ctx, accountSetting(kind, a), accountSetting(kind, b))
	return err == nil && rootA == rootB, err
}

// UniteAccounts records that two accounts at one kind of provider are one.
func (s *Store) UniteAccounts(ctx context.Context, kind, a, b string) error {
	for {
		rootA, rootB, err := s.accountRoots(ctx, accountSetting(kind, a), accountSetting(kind, b))
		if err != nil || rootA == rootB {
			return err
		}
		child := max(rootA, rootB)
		parent, err := settings.SetIfAbsent(ctx, s.store, child, min(rootA, rootB))
		if err != nil {
			return err
		}
		if parent >= child {
			return fmt.Errorf("the store's setting %q is damaged", child)
		}
	}
}

func (s *Store) accountRoots(ctx context.Context, a, b string) (rootA, rootB string, err error) {
	rootA, err = s.accountRoot(ctx, a)
	if err != nil {
		return "", "", err
	}
	rootB, err = s.accountRoot(ctx, b)
	return rootA, rootB, err
}

func (s *Store) accountRoot(ctx context.Context, name string) (string, error) {
	for {
		parent, err := s.store.Setting(ctx, name)
		if err != nil {
			return "", err
		}
		if parent == "" || parent >= name {
			return name, nil
		}
		name = parent
	}
}
