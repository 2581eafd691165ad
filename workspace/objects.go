package workspace

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

// open gives [ErrDamaged] for an object that is missing, which Storage has no error for.
func (s *session) open(ctx context.Context, name string) (io.ReadCloser, error) {
	object, err := s.storage.Open(ctx, name)
	if err != nil {
		return nil, s.explainOpen(ctx, name, err)
	}
	// This is no damage, which would have an older backup restored.
	buffered := bufio.NewReaderSize(providerkit.Reader(ctx, object), 64)
	if start, err := buffered.Peek(len(encryptedStart)); string(start) == encryptedStart || err != nil && err != io.EOF {
		_ = object.Close()
		return nil, cmp.Or(err, errors.New("it is encrypted, and this storage has no key"))
	}
	return struct {
		io.Reader
		io.Closer
	}{buffered, object}, nil
}

// recipients names the keys that the storage encrypts to now, or is empty if it does not. It asks an object that
// the storage opens, since a wrapper would hide a method of the storage itself.
func (s *session) recipients(ctx context.Context, name string) (string, error) {
	object, err := s.storage.Open(ctx, name)
	if err != nil {
		return "", s.explainOpen(ctx, name, err)
	}
	defer object.Close()
	if encrypting, ok := object.(interface{ EncryptsTo() string }); ok {
		return encrypting.EncryptsTo(), nil
	}
	return "", nil
}

func (s *session) explainOpen(ctx context.Context, name string, err error) error {
	if now, listing := s.listAgain(ctx); listing == nil && !now.has(name) {
		return errMissing
	}
	return err
}

const encryptedStart = "age-encryption.org/"

var errMissing = fmt.Errorf("%w: it is missing", ErrDamaged)

// get returns up to limit bytes of an object, which should be about that long.
func (s *session) get(ctx context.Context, name string, limit int64) ([]byte, error) {
	object, err := s.open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	data := bytes.NewBuffer(make([]byte, 0, min(limit, 16<<20)+bytes.MinRead))
	_, err = data.ReadFrom(io.LimitReader(object, limit))
	return data.Bytes(), err
}

func (s *session) mark(ctx context.Context, name string) error {
	return s.storage.Put(ctx, name, strings.NewReader(""))
}

func (s *session) packName(pack packs.Pack) string { return s.prefix + packsFolder + pack.Name() }

// hasSound reports whether a pack was there, and not known to be damaged.
func (s *session) hasSound(pack packs.Pack) bool {
	return s.has(s.packName(pack)) && !s.has(s.packName(pack)+damagedSuffix)
}

// noteDamage marks the pack that an error names, if any, so that no later save builds on it. It returns the error.
func (s *session) noteDamage(ctx context.Context, err error) error {
	if damage, ok := errors.AsType[*packs.DamageError](err); ok && !errors.Is(err, errMissing) {
		_ = s.mark(ctx, s.packName(damage.Pack)+damagedSuffix) // the storage may be read-only
	}
	return err
}

// packObjects is a session's folder of packs.
type packObjects struct{ *session }

func (p packObjects) Put(ctx context.Context, name string, data []byte) error {
	return p.storage.Put(ctx, p.prefix+packsFolder+name, bytes.NewReader(data))
}

func (p packObjects) Get(ctx context.Context, name string, limit int64) ([]byte, error) {
	return p.get(ctx, p.prefix+packsFolder+name, limit)
}
