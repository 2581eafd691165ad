package workspace

import (
	"context"
	"errors"
	"strings"

	"github.com/sandbind/sandbind/binding"
)

// Erase deletes all of a session's backups.
func (b Backups) Erase(ctx context.Context, key binding.Key) error {
	if err := key.Validate(); err != nil {
		return err
	}
	return b.eraseUnder(ctx, sessionPrefix(key))
}

// EraseTenant deletes the backups of all of a tenant's sessions, even those that have long had no sandbox.
func (b Backups) EraseTenant(ctx context.Context, tenant string) error {
	if err := checkTenant(tenant); err != nil {
		return err
	}
	return b.eraseUnder(ctx, tenantPrefix(tenant))
}

func checkTenant(tenant string) error { return binding.Key{Tenant: tenant, Session: "-"}.Validate() }

// eraseUnder leaves the marks, which hold nothing, so that a save that is still under way is never restored.
// Packs go last, so that whatever is listed can be restored.
func (b Backups) eraseUnder(ctx context.Context, prefix string) error {
	if b.Storage == nil {
		return errors.New("workspace: Backups has no Storage")
	}
	names, err := b.Storage.List(ctx, prefix)
	for _, packs := range []bool{false, true} {
		for _, name := range names {
			if err == nil && !strings.HasSuffix(name, discardedSuffix) && strings.Contains(name, "/"+packsFolder) == packs {
				err = b.Storage.Delete(ctx, name)
			}
		}
	}
	return err
}
