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
	return storage{Storage: inner, recipients: recipients, identities: identities, digest: digestOf(recipients)}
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

// ageHeader starts every encrypted object.
const ageHeader = "age-encryption.org/"

func (s storage) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	stored, err := s.Storage.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	o := &object{stored: stored, digest: s.digest}
	buffered := bufio.NewReader(providerkit.ReaderFunc(o.readStored))
	start, _ := buffered.Peek(len(ageHeader)) // readStored records any failure
	if o.storageErr == nil && string(start) != ageHeader {
		o.content = buffered
		return o, nil
	}
	o.content, err = age.Decrypt(buffered, s.identities...)
	if err == nil && o.storageErr == nil {
		return o, nil
	}
	_ = stored.Close()
	_, noKeyMatches := errors.AsType[*age.NoIdentityMatchError](err)
	if noKeyMatches || len(s.identities) == 0 {
		return nil, fmt.Errorf("it is encrypted with another key: %w", err)
	}
	return nil, o.classify(err)
}

// object tells a failure of the storage from one of decryption, which is damage.
type object struct {
	stored     io.ReadCloser
	content    io.Reader
	storageErr error
	digest     string
}

// EncryptsTo tells package workspace whom the storage encrypts new objects to.
func (o *object) EncryptsTo() string { return o.digest }

func (o *object) readStored(p []byte) (int, error) {
	n, err := o.stored.Read(p)
	if err != nil && err != io.EOF {
		o.storageErr = err
	}
	return n, err
}

// classify returns the storage's error if there was one, and otherwise reports err as damage.
func (o *object) classify(err error) error {
	return cmp.Or(o.storageErr, fmt.Errorf("%w: it cannot be decrypted: %w", workspace.ErrDamaged, err))
}

func (o *object) Read(p []byte) (int, error) {
	n, err := o.content.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a failure
		err = o.classify(err)
	}
	return n, err
}

func (o *object) Close() error { return o.stored.Close() }
