package repo

import (
	"context"
	"fmt"
	"io"
	"path"

	"github.com/sandbind/sandbind/internal/folders"
	"github.com/sandbind/sandbind/workspace/internal/repo/packs"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// StoredBytes returns how much a tenant's backups and packs take in the storage, before any encryption.
func (r Repository) StoredBytes(ctx context.Context, tenant string) (int64, error) {
	if err := r.validate(); err != nil {
		return 0, err
	}
	if err := validateTenant(tenant); err != nil {
		return 0, err
	}
	total, err := r.sizeUnder(ctx, folders.Tenant(tenant))
	if err != nil {
		return 0, fmt.Errorf("workspace: counting bytes: %w", err)
	}
	return total, nil
}

func (r Repository) sizeUnder(ctx context.Context, prefix string) (total int64, _ error) {
	names, err := r.Storage.List(ctx, prefix)
	if err != nil {
		return 0, err
	}
	for _, name := range names {
		size, err := r.sizeOf(ctx, name)
		if err != nil {
			return 0, err
		}
		total += size
	}
	return total, nil
}

// sizeOf takes an object's size from its name. Only an archive's name lacks it.
func (r Repository) sizeOf(ctx context.Context, name string) (int64, error) {
	if pack, isPack := packs.Parse(path.Base(name)); isPack {
		return pack.Size, nil
	}
	backup, isBackup := parseBackup(name)
	if !isBackup {
		return 0, nil
	}
	if backup.Incremental {
		return backup.manifestSize, nil
	}
	object, err := r.Storage.Open(ctx, name)
	if err != nil {
		return 0, tree.IgnoreMissing(err)
	}
	defer object.Close()
	if seeker, ok := object.(io.Seeker); ok {
		return seeker.Seek(0, io.SeekEnd)
	}
	return io.Copy(io.Discard, object)
}
