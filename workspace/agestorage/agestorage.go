// Package agestorage encrypts workspace backups with age, so that the storage sees none of their contents or
// files' names. It still sees each object's size, time and checkpoint label.
package agestorage

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/workspace"
)

// New returns a storage that encrypts to the recipients, and decrypts with any of the identities, which must include
// one of theirs. To change keys, put the new one in both and keep the old identity.
//
// An object from before encryption was turned on is read as it is. A missing key is an error, and never damage.
// A new checkpoint shares nothing with one that is not encrypted to the same recipients.
func New(inner workspace.Storage, recipients []age.Recipient, identities []age.Identity) workspace.Storage {
	return storage{inner, recipients, identities, digestOf(recipients)}
}

// digestOf names a set of recipients. One with no public form, such as a passphrase, counts by its type.
func digestOf(recipients []age.Recipient) string {
	var names []string
	for _, recipient := range recipients {
		name := fmt.Sprintf("%T", recipient)
		if public, ok := recipient.(fmt.Stringer); ok {
			name = public.String()
		}
		names = append(names, name)
	}
	slices.Sort(names)
	sum := sha256.Sum256([]byte(strings.Join(names, "\n")))
	return fmt.Sprintf("age-%x", sum[:8])
}

type storage struct {
	workspace.Storage
	recipients []age.Recipient
	identities []age.Identity
	digest     string
}

func (s storage) Put(ctx context.Context, name string, r io.Reader) error {
	encrypted, err := age.EncryptReader(r, s.recipients...)
	if err != nil {
		return fmt.Errorf("encrypting: %w", err)
	}
	return s.Storage.Put(ctx, name, encrypted)
}

const start = "age-encryption.org/"

func (s storage) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	stored, err := s.Storage.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	o := &object{stored: stored, digest: s.digest}
	buffered := bufio.NewReader(providerkit.ReaderFunc(o.readStored))
	if first, _ := buffered.Peek(len(start)); o.failure == nil && string(first) != start {
		o.content = buffered
		return o, nil
	}
	o.content, err = age.Decrypt(buffered, s.identities...)
	if err == nil && o.failure == nil {
		return o, nil
	}
	_ = stored.Close()
	if len(s.identities) == 0 || errors.As(err, new(*age.NoIdentityMatchError)) {
		return nil, fmt.Errorf("it is encrypted with another key: %w", err)
	}
	return nil, o.explain(err)
}

// object tells a failure of the storage from one of decryption, which is damage.
type object struct {
	stored  io.ReadCloser
	content io.Reader
	failure error
	digest  string
}

// EncryptsTo tells package workspace whom the storage encrypts new objects to.
func (o *object) EncryptsTo() string { return o.digest }

func (o *object) readStored(p []byte) (int, error) {
	n, err := o.stored.Read(p)
	if err != nil && err != io.EOF {
		o.failure = err
	}
	return n, err
}

func (o *object) explain(err error) error {
	return cmp.Or(o.failure, fmt.Errorf("%w: it cannot be decrypted: %w", workspace.ErrDamaged, err))
}

func (o *object) Read(p []byte) (int, error) {
	n, err := o.content.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a failure
		err = o.explain(err)
	}
	return n, err
}

func (o *object) Close() error { return o.stored.Close() }
