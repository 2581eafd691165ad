package repo

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// Session is one that has backups.
type Session struct {
	Key     binding.Key
	SavedAt time.Time
}

// Sessions returns a tenant's sessions that have a backup which can be read.
func (r Repository) Sessions(ctx context.Context, tenant string) (all []Session, _ error) {
	if err := errors.Join(r.validate(), validateTenant(tenant)); err != nil {
		return nil, err
	}
	err := r.eachSession(ctx, tenant, func(ctx context.Context, s *session) error {
		for _, backup := range s.filter(func(b Backup) bool { return !b.Discarded }) {
			key, err := s.readOwner(ctx, backup)
			if errors.Is(err, tree.ErrDamaged) {
				continue
			}
			if err == nil {
				latest, _ := s.newest(Backup.wasCurrent)
				all = append(all, Session{Key: key, SavedAt: latest.SavedAt})
			}
			return err
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("workspace: listing sessions: %w", err)
	}
	return all, nil
}

// readOwner returns the key in a backup's manifest. The folder's name has only its hash.
func (s *session) readOwner(ctx context.Context, backup Backup) (binding.Key, error) {
	if backup.Incremental {
		m, _, err := s.readManifest(ctx, backup)
		return binding.Key{Tenant: m.Tenant, Session: m.Session}, err
	}
	object, err := s.open(ctx, backup.Name)
	if err != nil {
		return binding.Key{}, err
	}
	defer object.Close()
	stream, err := gzip.NewReader(object)
	if err != nil {
		return binding.Key{}, fmt.Errorf("%w: %w", tree.ErrDamaged, err)
	}
	m, err := (&archivePass{session: s}).parseManifest(tar.NewReader(stream))
	if err != nil {
		return binding.Key{}, fmt.Errorf("%w: %w", tree.ErrDamaged, err)
	}
	return binding.Key{Tenant: m.Tenant, Session: m.Session}, nil
}
