package agestorage_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"filippo.io/age"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/workspace"
	"github.com/sandbind/sandbind/workspace/agestorage"
)

var errCut = errors.New("the connection was cut")

type cutting struct {
	workspace.Storage
	after int64
}

func (c cutting) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	r, err := c.Storage.Open(ctx, name)
	return io.NopCloser(io.MultiReader(io.LimitReader(r, c.after), iotest.ErrReader(errCut))), err
}

func TestEncryptedBackups(t *testing.T) {
	for _, incremental := range []bool{false, true} {
		ctx := t.Context()
		key := binding.Key{Tenant: "acme", Session: "chat"}
		inner := workspace.Memory()
		old := Must(age.GenerateX25519Identity())(t)
		current := Must(age.GenerateX25519Identity())(t)
		with := func(storage workspace.Storage, to *age.X25519Identity, others ...age.Identity) workspace.Backups {
			return workspace.Backups{
				Incremental: incremental,
				Storage:     agestorage.New(storage, []age.Recipient{to.Recipient()}, append(others, to)),
			}
		}
		plain := workspace.Backups{Incremental: incremental, Storage: inner}
		m := Must(lifecycle.New(ctx, memstore.New(), lifecycle.Config{Namespace: "test",
			Environments: []lifecycle.Environment{{Name: "fake", Provider: fake.New(fake.Config{}).Provider("a")}}}))(t)
		lease := Must(m.Acquire(ctx, key))(t)
		var saved []workspace.Backup
		for i, backups := range []workspace.Backups{plain, with(inner, old), with(inner, current, old)} {
			before := Must(inner.List(ctx, ""))(t)
			OK(t, lease.WriteFile(ctx, "f", []byte{byte(i)}, 0o644))
			saved = append(saved, Must(backups.Save(ctx, lease))(t))
			for _, name := range Must(inner.List(ctx, ""))(t) {
				encrypted := bytes.HasPrefix(
					Must(io.ReadAll(Must(inner.Open(ctx, name))(t)))(t),
					[]byte("age-encryption.org/v1\n"),
				)
				Equal(t, name+" is encrypted, or older", encrypted || i == 0 || slices.Contains(before, name), true)
			}
		}
		for i, backup := range saved {
			Equal(
				t,
				"the file",
				Must(fs.ReadFile(Must(with(inner, current, old).FS(ctx, key, backup.ID))(t), "f"))(t)[0],
				byte(i),
			)
		}

		// None of these may have an older backup restored.
		Mentions(t, Err(plain.Latest(ctx, key)), "encrypted", "no key")
		Mentions(t, Err(with(inner, old).Latest(ctx, key)), "another key")
		for _, after := range []int64{5, 100, 250} {
			err := Err(with(cutting{inner, after}, current, old).Latest(ctx, key))
			Is(t, err, errCut)
			Equal(t, "it is damage", errors.Is(err, workspace.ErrDamaged), false)
		}

		data := Must(io.ReadAll(Must(inner.Open(ctx, saved[2].Name))(t)))(t)
		OK(t, inner.Put(ctx, saved[2].Name, bytes.NewReader(data[:len(data)-1])))
		latest := Must(with(inner, current, old).Latest(ctx, key))(t)
		Equal(t, "after damage", latest.ID, saved[1].ID)
		Mentions(t, latest.Damaged()[0], "cannot be decrypted")
		for _, name := range Must(inner.List(ctx, ""))(t) {
			data = Must(io.ReadAll(Must(inner.Open(ctx, name))(t)))(t)
			if strings.HasSuffix(name, ".pack") &&
				data[0] == 'a' {
				// in the header, where it looks like another key
				if data[90] == 'A' {
					data[90] = 'B'
				} else {
					data[90] = 'A'
				}
				OK(t, inner.Put(ctx, name, bytes.NewReader(data)))
			}
		}
		OK(t, inner.Delete(ctx, saved[2].Name))
		again := Must(with(inner, current, old).Save(ctx, lease))(t)
		Equal(
			t,
			"a save beside packs that cannot be opened",
			Must(with(inner, current, old).Latest(ctx, key))(t).ID,
			again.ID,
		)
		OK(t, m.Close(ctx))
	}
}

// wrapped hides all but the methods of [workspace.Storage].
type wrapped struct{ workspace.Storage }

func TestACheckpointRestsOnlyOnPacksThatAreEncryptedAsItIs(t *testing.T) {
	ctx := t.Context()
	key := binding.Key{Tenant: "acme", Session: "chat"}
	inner := workspace.Memory()
	environments := []lifecycle.Environment{{Name: "fake", Provider: fake.New(fake.Config{}).Provider("a")}}
	m := Must(lifecycle.New(ctx, memstore.New(), lifecycle.Config{Namespace: "test", Environments: environments}))(t)
	defer m.Close(ctx)
	lease := Must(m.Acquire(ctx, key))(t)
	OK(t, lease.WriteFile(ctx, "f", []byte("secret"), 0o644))
	Must(workspace.Backups{Incremental: true, Storage: inner}.Save(ctx, lease))(t)

	var identities []age.Identity
	for _, step := range []string{"once encryption is on", "after a change of key"} {
		identity := Must(age.GenerateX25519Identity())(t)
		identities = append(identities, identity)
		storage := wrapped{agestorage.New(inner, []age.Recipient{identity.Recipient()}, identities)}
		backups := workspace.Backups{Incremental: true, Storage: storage}
		older := Must(inner.List(ctx, ""))(t)
		saved := Must(backups.Save(ctx, lease))(t)
		for _, name := range older {
			OK(t, inner.Delete(ctx, name))
		}
		fsys := Must(backups.FS(ctx, key, saved.ID))(t)
		Equal(t, "the file "+step, string(Must(fs.ReadFile(fsys, "f"))(t)), "secret")

		objects := len(Must(inner.List(ctx, ""))(t))
		Must(backups.Save(ctx, lease))(t)
		Equal(t, "objects that the next save adds", len(Must(inner.List(ctx, ""))(t))-objects, 1)
	}
}
