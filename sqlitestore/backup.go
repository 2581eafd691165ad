package sqlitestore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/jmoiron/sqlx"
)

// Backup writes a consistent copy of the whole database to a new file of mode 0600, while the store stays in
// use. If the application shares the file, its tables are copied too. It never overwrites a file.
func (s *Store) Backup(ctx context.Context, path string) error {
	if err := s.backUp(ctx, path); err != nil {
		return s.wrap(fmt.Errorf("backing up to %q: %w", path, err))
	}
	return nil
}

func (s *Store) backUp(ctx context.Context, path string) error {
	path, err := filepath.Abs(path)
	_, statErr := os.Lstat(path)
	exists := statErr == nil
	if err != nil || exists {
		return errors.Join(err, fs.ErrExist)
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".sandbind-backup-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	defer temp.Close()
	// The readers are query-only, which forbids even this, and the writer must not be held up.
	db, err := sqlx.Open("sqlite", dsn(s.abs, "busy_timeout(5000)"))
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, `VACUUM INTO ?`, temp.Name()); err != nil {
		return err
	}
	if err := temp.Sync(); err != nil {
		return err
	}
	return os.Link(temp.Name(), path)
}

// Check runs SQLite's integrity check on the whole file, and returns the problems that it finds.
func (s *Store) Check(ctx context.Context) (problems []string, err error) {
	err = s.read(ctx, func() error { return s.readers.SelectContext(ctx, &problems, `PRAGMA integrity_check`) })
	return slices.DeleteFunc(problems, func(problem string) bool { return problem == "ok" }), err
}
