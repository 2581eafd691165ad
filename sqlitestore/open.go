// Package sqlitestore keeps bindings in a SQLite file, with no cgo. It is the default store.
//
// Any number of processes on one machine may share the file, which must not be on a network file
// system. The file may be the application's own database: the tables are named sandbind_*, and
// user_version is left alone. The file is switched to WAL mode, and every write is synced to disk
// before it is acknowledged.
package sqlitestore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/jmoiron/sqlx"

	"github.com/sandbind/sandbind/internal/storekit"
)

// Options adjusts [Open]. A nil *Options is the zero value.
type Options struct {
	// MustExist makes Open create nothing. It fails with [fs.ErrNotExist] if there is no file, or if
	// the file holds no store.
	MustExist bool
}

// Store is a binding.Store on a SQLite file. Make one with [Open].
type Store struct {
	path    string // as the caller gave it
	abs     string
	readers *sqlx.DB
	reads   [readCount]*sqlx.Stmt
	writer  *writer
	close   func() error
	codec   storekit.Codec
}

// Open opens the store at path, and creates or migrates it if need be. A new file gets mode 0600, and
// missing folders 0700. An error names the path and the cause, and leaves the data as it was.
func Open(ctx context.Context, path string, opts *Options) (*Store, error) {
	if opts == nil {
		opts = &Options{}
	}
	s := &Store{path: path}
	s.close = sync.OnceValue(s.shutDown)
	if err := s.open(ctx, opts.MustExist); err != nil {
		_ = s.Close()
		return nil, s.wrap(err)
	}
	return s, nil
}

func (s *Store) open(ctx context.Context, mustExist bool) error {
	if s.path == "" || s.path == ":memory:" {
		return errors.New("a file path is required; use memstore for a store in memory")
	}
	abs, err := filepath.Abs(s.path)
	if err != nil {
		return err
	}
	s.abs = abs
	if err := ensureFile(abs, mustExist); err != nil {
		return err
	}
	s.writer, err = openWriter(ctx, abs, mustExist)
	if err != nil {
		return err
	}
	s.readers, err = sqlx.Open("sqlite", dsn(abs, "busy_timeout(5000)", "query_only(1)"))
	if err != nil {
		return err
	}
	// A fixed pool keeps its prepared statements; the default one closes them as it shrinks.
	size := max(4, runtime.GOMAXPROCS(0))
	s.readers.SetMaxOpenConns(size)
	s.readers.SetMaxIdleConns(size)
	for i, query := range readSQL {
		err := whileBusy(ctx, func() (err error) {
			s.reads[i], err = s.readers.PreparexContext(ctx, query)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// creating is held while a new file is open outside SQLite. Closing any descriptor of a file drops
// the process's POSIX locks on it, so no other Open may get as far as locking it meanwhile.
var creating sync.Mutex

// ensureFile creates the file itself, because SQLite would make it readable by everyone.
func ensureFile(path string, mustExist bool) error {
	creating.Lock()
	defer creating.Unlock()
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !mustExist:
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		return f.Close()
	case err != nil:
		return err
	case info.IsDir():
		return errors.New("is a directory, not a database file")
	case !info.Mode().IsRegular():
		return errors.New("is not a regular file")
	case info.Mode().Perm()&0o222 == 0:
		return errors.New("the file is read-only")
	}
	return nil
}

// dsn builds the address as a URL, so that a path with ?, # or % names the right file.
func dsn(path string, pragmas ...string) string {
	query := url.Values{"mode": {"rw"}, "_pragma": pragmas}
	path = "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")
	return (&url.URL{Scheme: "file", Path: path, RawQuery: query.Encode()}).String()
}

// Close waits for the transaction in progress and closes the file. Later calls on s fail.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown() error {
	var errs []error
	if s.readers != nil {
		errs = append(errs, s.readers.Close())
	}
	if s.writer != nil {
		errs = append(errs, s.writer.close())
	}
	return s.wrap(errors.Join(errs...))
}

func (s *Store) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sqlitestore %q: %w", s.path, err)
}
