package repo

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// ageHeader starts every object that package agestorage has encrypted.
const ageHeader = "age-encryption.org/"

var errMissing = fmt.Errorf("%w: it is missing", tree.ErrDamaged)

// openRaw returns errMissing for an object that is missing. Storage has no error for that, so it lists the session.
func (s *session) openRaw(ctx context.Context, name string) (io.ReadCloser, error) {
	object, err := s.storage.Open(ctx, name)
	if err == nil {
		return object, nil
	}
	if now, listErr := s.listAgain(ctx); listErr == nil && !now.has(name) {
		s.stale.Store(true)
		return nil, errMissing
	}
	return nil, err
}

// open is openRaw that refuses an object which is still encrypted. That error is not ErrDamaged, which would have an
// older backup restored.
func (s *session) open(ctx context.Context, name string) (io.ReadCloser, error) {
	object, err := s.openRaw(ctx, name)
	if err != nil {
		return nil, err
	}
	buffered := bufio.NewReaderSize(providerkit.Reader(ctx, object), 64)
	if err := checkNotEncrypted(buffered); err != nil {
		_ = object.Close()
		return nil, err
	}
	return readCloser{Reader: buffered, Closer: object}, nil
}

func checkNotEncrypted(object *bufio.Reader) error {
	start, err := object.Peek(len(ageHeader))
	if err != nil && err != io.EOF {
		return err
	}
	if string(start) == ageHeader {
		return errors.New("it is encrypted, and this storage has no key")
	}
	return nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// get returns up to limit bytes of an object, which should be about that long.
func (s *session) get(ctx context.Context, name string, limit int64) ([]byte, error) {
	object, err := s.open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	const maxPrealloc = 16 << 20
	data := bytes.NewBuffer(make([]byte, 0, min(limit, maxPrealloc)+bytes.MinRead))
	_, err = data.ReadFrom(io.LimitReader(object, limit))
	return data.Bytes(), err
}

// recipients names the keys that the storage encrypts to now, or is empty if it does not encrypt. It asks an object
// that the storage opens, since a wrapper would hide a method of the storage itself.
func (s *session) recipients(ctx context.Context, name string) (string, error) {
	object, err := s.openRaw(ctx, name)
	if err != nil {
		return "", err
	}
	defer object.Close()
	if encrypting, ok := object.(interface{ EncryptsTo() string }); ok {
		return encrypting.EncryptsTo(), nil
	}
	return "", nil
}

func (s *session) put(ctx context.Context, name string, r io.Reader) error {
	s.stale.Store(true)
	return s.storage.Put(ctx, name, r)
}

func (s *session) putMark(ctx context.Context, name string) error {
	return s.put(ctx, name, strings.NewReader(""))
}

func (s *session) delete(ctx context.Context, name string) error {
	s.stale.Store(true)
	return s.storage.Delete(ctx, name)
}

func (s *session) deleteMarks(ctx context.Context, marks []mark) error {
	for _, m := range marks {
		if err := s.delete(ctx, m.name); err != nil {
			return err
		}
	}
	return nil
}

// duplicate stores a backup again, under the name that as describes, and returns the copy.
func (s *session) duplicate(ctx context.Context, backup, as Backup) (Backup, error) {
	as.Incremental = backup.Incremental
	as.manifestSize = backup.manifestSize
	as.OmittedCount = backup.OmittedCount
	as = as.withNewName(s.prefix)
	object, err := s.open(ctx, backup.Name)
	if err != nil {
		return Backup{}, err
	}
	defer object.Close()
	return as, s.put(ctx, as.Name, object)
}
