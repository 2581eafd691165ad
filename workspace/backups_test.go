package workspace_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

var chat = binding.Key{Tenant: "acme", Session: "chat"}

// flakyStorage can fail every call, or damage what it is given.
type flakyStorage struct {
	workspace.Storage
	down, damaging atomic.Bool
}

var errDown = errors.New("the storage is down")

func (s *flakyStorage) Put(ctx context.Context, name string, r io.Reader) error {
	data, err := io.ReadAll(r)
	if s.damaging.Load() {
		data[len(data)/2]++
	}
	if s.down.Load() || err != nil {
		return errors.Join(err, errDown)
	}
	return s.Storage.Put(ctx, name, bytes.NewReader(data))
}

func (s *flakyStorage) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	if s.down.Swap(false) {
		return nil, errDown
	}
	return s.Storage.Open(ctx, name)
}

type host struct {
	*testing.T
	store   binding.Store
	dir     string
	storage *flakyStorage
	backups workspace.Backups
	hooks   lifecycle.Hooks
	envs    []lifecycle.Environment
}

func newHost(t *testing.T, policy lifecycle.Policy, ps ...providers.Provider) *host {
	h := &host{T: t, store: memstore.New(), dir: t.TempDir()}
	h.storage = &flakyStorage{Storage: workspace.Folder(h.dir)}
	h.backups = workspace.Backups{Storage: h.storage, Keep: 2, EraseOnEnd: true}
	for i, p := range ps {
		h.envs = append(
			h.envs,
			lifecycle.Environment{Name: []string{"first", "second"}[i], Provider: p, Policy: policy},
		)
	}
	return h
}

func (h *host) manager() *lifecycle.Manager {
	cfg := lifecycle.Config{
		Namespace:    "test",
		Environments: h.envs,
		Hooks:        h.hooks,
		Logger:       slog.New(slog.DiscardHandler),
	}
	h.backups.Attach(&cfg)
	m := Must(lifecycle.New(h.Context(), h.store, cfg))(h)
	h.Cleanup(func() { OK(h, m.Close(context.Background())) })
	return m
}

// turn runs a line through a manager of its own, as a restarted process would.
func (h *host) turn(line string) (*lifecycle.Lease, string) {
	h.Helper()
	m := h.manager()
	defer m.Close(h.Context())
	lease := Must(m.Acquire(h.Context(), chat))(h)
	return lease, shell(h, lease, line)
}

func (h *host) sweep() lifecycle.Outcome {
	time.Sleep(5 * time.Millisecond) // past the policy's idle time
	return Must(h.manager().Sweep(h.Context(), nil))(h).Outcomes[0]
}

func (h *host) list() []workspace.Backup { return Must(h.backups.List(h.Context(), chat))(h) }

var suspendAtOnce = lifecycle.Policy{SuspendAfter: time.Millisecond}

func TestDeletedSandboxComesBackWithItsFilesOnlyFromAGoodBackup(t *testing.T) {
	t.Parallel()
	onEachBackend(t, func(t *testing.T, p providers.Provider) {
		h := newHost(t, suspendAtOnce, p)
		first, _ := h.turn("mkdir d; echo work > d/f; ln -s /usr/bin/sh link")
		OK(t, h.sweep().Err)
		OK(t, p.Delete(t.Context(), first.ID()))

		file := h.dir + "/" + h.list()[0].Name
		good := Must(os.ReadFile(file))(t)
		OK(t, os.WriteFile(file, good[:len(good)-4], 0o600))
		m := h.manager()
		Is(t, Err(m.Acquire(t.Context(), chat)), lifecycle.ErrLost, workspace.ErrDamaged)
		current, _ := Must(m.Status(t.Context(), chat))(t).Current()
		Equal(t, "the binding", current.ID, first.ID())

		OK(t, os.WriteFile(file, good, 0o600))
		second, files := h.turn("cat d/f; readlink link")
		Equal(t, "files", files, "work\n/usr/bin/sh\n")
		Equal(t, "origin", second.Origin(), lifecycle.Replaced)
		Equal(t, "their age", second.RestoredAt(), h.list()[0].SavedAt)
	})
}

func TestLossWithNoBackupIsRefused(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		h := newHost(t, suspendAtOnce, p)
		first, _ := h.turn("true")
		OK(t, p.Delete(t.Context(), first.ID()))
		Is(t, Err(h.manager().Acquire(t.Context(), chat)), lifecycle.ErrLost, workspace.ErrNoBackup)
	})
}

func TestBackupsAreVerifiedPrunedAndTheSessionsOwn(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		ctx, h := t.Context(), newHost(t, lifecycle.Policy{}, p)
		lease := Must(h.manager().Acquire(ctx, chat))(t)
		var saved []workspace.Backup
		for _, version := range []string{"1", "2", "3"} {
			shell(t, lease, "echo "+version+" > f")
			saved = append(saved, Must(h.backups.Save(ctx, lease))(t))
		}
		h.storage.damaging.Store(true)
		Is(t, Err(h.backups.Save(ctx, lease)), workspace.ErrDamaged)
		h.storage.damaging.Store(false)
		Equal(
			t,
			"the backups kept",
			cmp.Diff(h.list(), []workspace.Backup{saved[2], saved[1]}, cmp.AllowUnexported(workspace.Backup{})),
			"",
		)

		h.storage.down.Store(true)
		Is(t, Err(h.backups.Latest(ctx, chat)), errDown)

		theirLease := Must(h.manager().Acquire(ctx, binding.Key{Tenant: "acme", Session: "other"}))(t)
		theirs := Must(h.backups.Save(ctx, theirLease))(t)
		OK(t, os.Rename(h.dir+"/"+theirs.Name, h.dir+"/"+saved[2].Name))
		Equal(t, "restored", Must(h.backups.Restore(ctx, chat, lease))(t).Name, saved[1].Name)
		Equal(t, "file", shell(t, lease, "cat f"), "2\n")
		OK(t, h.backups.EraseTenant(ctx, "acme"))
		Equal(t, "backups", len(h.list()), 0)
	})
}

func TestDestroyedSessionStartsClean(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		ctx := t.Context()
		h := newHost(t, lifecycle.Policy{SuspendAfter: time.Millisecond, DeleteAfter: time.Millisecond}, p)
		work := func() {
			h.turn("echo work > f")
			OK(t, h.sweep().Err)
		}
		wantFiles := func(want string) {
			t.Helper()
			_, files := h.turn("ls -A")
			Equal(t, "files", files, want)
		}
		work()
		wantFiles("f\n") // an expiry is no destroy
		OK(t, h.manager().Destroy(ctx, chat))
		wantFiles("")

		work() // and so the session has no record when it is destroyed
		h.storage.down.Store(true)
		Is(t, h.manager().Destroy(ctx, chat), lifecycle.ErrPending)
		h.storage.down.Store(false)
		wantFiles("")

		for _, erase := range []bool{false, true} {
			h.backups.EraseOnEnd = erase
			work()
			Must(h.manager().Purge(ctx, "acme", lifecycle.Consent()))(t)
			Equal(t, "erased", len(h.list()) == 0, erase)
			wantFiles("")
		}

		work()
		wantFiles("f\n")
		OK(t, h.manager().End(ctx, chat))
		Equal(t, "backups after the end", len(h.list()), 0)
	})
}

func TestRestoreFromAFailedTurn(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		ctx := t.Context()
		h := newHost(t, lifecycle.Policy{RetainFailed: time.Hour}, p)
		m := h.manager()
		failed := Must(m.Acquire(ctx, chat))(t)
		shell(t, failed, "echo half > f")
		OK(t, failed.Fail(ctx))
		failed.Release()
		Eventually(t, "its backup", func() bool { return len(h.list()) == 1 })
		next := Must(m.Acquire(ctx, chat))(t)
		Equal(t, "files", shell(t, next, "ls -A"), "")
		opened := Must(m.Open(ctx, chat, failed.Token()))(t)
		Equal(t, "its backup is set apart", Must(h.backups.Save(ctx, opened))(t).Retained, true)
		Must(workspace.Copy(ctx, opened, next, nil))(t)
		Equal(t, "file", shell(t, next, "cat f"), "half\n")
	})
}

func TestSessionMovesBetweenProviders(t *testing.T) {
	for _, pair := range [][2]string{{"e2b", "daytona"}, {"local", "docker"}, {"docker", "local"}} {
		t.Run(pair[0]+" to "+pair[1], func(t *testing.T) {
			t.Parallel()
			testMove(t, newBackend(t, pair[0]), newBackend(t, pair[1]))
		})
	}
}

// emptyHome removes what a hosted service's template puts in a new workspace.
const emptyHome = "rm -f .bash_logout .bashrc .profile"

func testMove(t *testing.T, from, to providers.Provider) {
	ctx, h := t.Context(), newHost(t, lifecycle.Policy{}, from, to)
	m, tree, out := h.manager(), randomTree(9), t.TempDir()
	old := Must(m.Acquire(ctx, chat))(t)
	shell(t, old, emptyHome)
	Must(workspace.PushFS(ctx, old, tree, ".", nil))(t)
	old.Release()

	// The copy is checked, so one that goes wrong keeps the old sandbox.
	Is(t, m.Move(ctx, chat, "second", func(ctx context.Context, from, to providers.Sandbox) error {
		return workspace.Transfer(ctx, from, meddler{to, func(cmd *providers.Command) {
			editScript(cmd, "mv -f -t . {}", "true {}")
		}})
	}), workspace.ErrDamaged)
	OK(t, m.Move(ctx, chat, "second", workspace.Transfer))
	moved := Must(m.Acquire(ctx, chat))(t)
	Equal(t, "environment", moved.Environment(), "second")
	Must(workspace.Pull(ctx, moved, ".", out, nil))(t)
	Equal(t, "the difference", cmp.Diff(snapshot(t, tree), snapshot(t, os.DirFS(out))), "")
	Is(t, Err(from.Inspect(ctx, old.ID())), providers.ErrNotFound)
}

func TestDownloadRacesADestroy(t *testing.T) {
	onEachBackend(t, func(t *testing.T, p providers.Provider) {
		for _, force := range []bool{false, true} {
			ctx := t.Context()
			h := newHost(t, lifecycle.Policy{}, p)
			out := t.TempDir()
			m, destroyed := h.manager(), make(chan error, 1)
			lease := Must(m.Acquire(ctx, chat))(t)
			shell(t, lease, emptyHome+"; head -c 3000000 /dev/urandom > big")
			destroy := sync.OnceFunc(func() {
				var opts []lifecycle.DestroyOption
				if force {
					opts = append(opts, lifecycle.Force())
				}
				go func() { destroyed <- m.Destroy(ctx, chat, opts...) }()
				Eventually(t, "the destroy to begin", func() bool {
					_, current := Must(m.Status(ctx, chat))(t).Current()
					return !current && (!force || lease.Context().Err() != nil)
				})
			})
			options := &workspace.Options{Progress: func(workspace.Progress) { destroy() }}
			result, err := workspace.Pull(ctx, lease, ".", out, options)
			lease.Release()
			OK(t, <-destroyed)
			if force {
				Is(t, err, lifecycle.ErrDestroying)
				Equal(t, "what arrived", names(t, out), "")
			} else {
				OK(t, err)
				Equal(t, "bytes", result.Bytes, Must(os.Stat(out+"/big"))(t).Size())
			}
		}
	})
}

func TestBackupOfARootThatANewSandboxLacks(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		h := newHost(t, lifecycle.Policy{SuspendAfter: time.Millisecond, DeleteAfter: time.Millisecond}, p)
		h.backups.Options.Root = "project"
		for _, line := range []string{"true", "mkdir -p project; echo work > project/f"} {
			h.turn(line)
			OK(t, h.sweep().Err)
		}
		_, files := h.turn("cat project/f")
		Equal(t, "file", files, "work\n")
	})
}
