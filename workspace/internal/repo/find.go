package repo

import (
	"context"
	"io"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// List returns a session's backups, newest first, without reading them. It leaves out the provisional ones.
func (r Repository) List(ctx context.Context, key binding.Key) ([]Backup, error) {
	s, err := r.listSession(ctx, key)
	if err != nil {
		return nil, err
	}
	return s.filter(func(b Backup) bool { return !b.provisional }), nil
}

// Find returns a session's backup by its ID or its label, with what it left out.
func (r Repository) Find(ctx context.Context, key binding.Key, idOrLabel string) (Backup, error) {
	loaded, err := r.loadNamed(ctx, "find", key, idOrLabel)
	return loaded.Backup, err
}

func (r Repository) loadNamed(
	ctx context.Context, op string, key binding.Key, idOrLabel string,
) (loaded loadedBackup, err error) {
	err = r.inSession(ctx, op, key, func(s *session, c tree.Copier) (err error) {
		loaded, err = s.loadNamed(ctx, idOrLabel, c.Limits)
		return err
	})
	return loaded, err
}

// Latest verifies and returns the backup that a restore would use. lost is the sandbox that is being replaced, if any.
func (r Repository) Latest(ctx context.Context, key binding.Key, lost binding.Token) (latest Backup, err error) {
	err = r.inSession(ctx, "verify", key, func(s *session, c tree.Copier) (err error) {
		latest, err = s.verifyLatest(ctx, lost, c.Limits)
		return err
	})
	return latest, err
}

// Export writes a backup of either format to w as an archive.
func (r Repository) Export(ctx context.Context, key binding.Key, idOrLabel string, w io.Writer) error {
	return r.inSession(ctx, "export", key, func(s *session, c tree.Copier) error {
		loaded, err := s.loadNamed(ctx, idOrLabel, c.Limits)
		if err != nil {
			return err
		}
		return loaded.wrapError(writeArchive(ctx, w, loaded.asDraft(key, c)))
	})
}
