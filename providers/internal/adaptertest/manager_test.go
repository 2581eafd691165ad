package adaptertest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona/daytonatest"
	"github.com/sandbind/sandbind/providers/httpfault"
)

var chat = binding.Key{Tenant: "acme", Session: "chat"}

// deployment is a store, and managers on it that reach a service over HTTP.
type deployment struct {
	*testing.T
	*service
	store binding.Store
}

func deploy(t *testing.T, s *service) deployment { return deployment{t, s, memstore.New()} }

func (d deployment) manager(key string) *lifecycle.Manager {
	m := Must(lifecycle.New(d.Context(), d.store, lifecycle.Config{
		Namespace:    "test",
		Logger:       slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "main", Provider: d.client(key)}},
	}))(d)
	d.Cleanup(func() { OK(d, m.Close(context.Background())) })
	return m
}

// turn appends a line to a file through a new manager, and returns the sandbox's ID and the line count.
func (d deployment) turn(key string) (id string, lines int, err error) {
	m := d.manager(key)
	defer m.Close(d.Context())
	lease, err := m.Acquire(d.Context(), chat)
	if err != nil {
		return "", 0, err
	}
	out, err := lease.Run(d.Context(), "sh", "-c", "echo >> lines; cat lines")
	return lease.ID(), len(out.Stdout), err
}

func (d deployment) mustTurn(key string, wantLines int) string {
	d.Helper()
	id, lines, err := d.turn(key)
	OK(d, err)
	Equal(d, "lines", lines, wantLines)
	return id
}

func (d deployment) failingTurn(key string) error {
	_, _, err := d.turn(key)
	return err
}

// sweepNow ends every back-off, since these tests run on real time, and returns the entries left.
func (d deployment) sweepNow() int {
	b := Must(d.store.Get(d.Context(), chat))(d)
	prev := b.Revision
	b.Revision, b.DueAt = binding.NewRevision(), time.UnixMilli(1)
	for i := range b.Entries {
		b.Entries[i].Retry.At = time.Time{}
	}
	OK(d, d.store.Put(d.Context(), b, prev))
	m := d.manager(d.key)
	Must(m.Sweep(d.Context(), nil))(d)
	return len(Must(m.Status(d.Context(), chat))(d).Sandboxes)
}

func TestCreateWithALostReplyIsSweptOnceListed(t *testing.T) {
	t.Parallel()
	onBoth(t, habits{listDelay: 10 * time.Minute}, func(t *testing.T, s *service) {
		d := deploy(t, s)
		s.faults.Inject(httpfault.Fault{Method: http.MethodPost, Path: s.createPath, Times: 1, AfterEffect: true})
		if s.createPath == "/sandbox" { // Daytona's adapter would find it by name
			s.faults.Inject(httpfault.Fault{Method: http.MethodGet, Skip: 1, Times: 1, Status: 500})
		}
		Is(t, d.failingTurn(s.key), providers.ErrUnavailable)
		Is(t, d.manager(s.key).Destroy(t.Context(), chat), lifecycle.ErrPending)
		Equal(t, "entries", d.sweepNow(), 1)
		Equal(t, "sandboxes", len(s.Sandboxes()), 1)
		s.Advance(10 * time.Minute)
		Equal(t, "entries", d.sweepNow(), 0)
		Equal(t, "sandboxes", len(s.Sandboxes()), 0)
	})
}

func TestOutageDestroysNothing(t *testing.T) {
	t.Parallel()
	onBoth(t, habits{stall: 2 * time.Second}, func(t *testing.T, s *service) {
		d := deploy(t, s)
		id := d.mustTurn(s.key, 1)
		lease := Must(d.manager(s.key).Acquire(t.Context(), chat))(t)
		hang := httpfault.Fault{Wait: make(chan struct{})}
		for _, fault := range []httpfault.Fault{reply("", 502, "Bad Gateway"), s.rateLimited("60"), hang, {}, reply("", 404, "")} {
			restore := s.faults.Inject(fault)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			if fault.Wait != nil {
				time.AfterFunc(time.Second, restore)
			}
			for _, err := range []error{Err(d.manager(s.key).Acquire(ctx, chat)), Err(lease.Run(ctx, "true"))} {
				if err == nil || errors.Is(err, providers.ErrNotFound) {
					t.Errorf("under %+v: got the error %v", fault, err)
				}
			}
			cancel()
			restore()
		}
		Equal(t, "sandbox", d.mustTurn(s.key, 2), id)
		Equal(t, "sandboxes", len(s.Sandboxes()), 1)
	})
}

func TestPassingStatesAreNotLoss(t *testing.T) {
	t.Parallel()
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		d := deploy(t, s)
		id := d.mustTurn(s.key, 1)
		s.faults.Inject(once(s.notFound(id)))
		d.mustTurn(s.key, 2)
		unlabelled := reply(id, 200, `{"id":"`+id+`","sandboxID":"`+id+`","state":"new-state"}`)
		unlabelled.Times = 2 // the check and the connect read it side by side
		s.faults.Inject(unlabelled)
		Is(t, d.failingTurn(s.key), providers.ErrMismatch) // it has no labels
		if daytona, ok := s.emulated.(*daytonatest.Server); ok {
			daytona.SetState(id, "unknown")
			time.AfterFunc(200*time.Millisecond, func() { daytona.SetState(id, "archived") })
		} else {
			s.Advance(time.Hour) // its own timer pauses it
		}
		Equal(t, "sandbox", d.mustTurn(s.key, 3), id)
	})
}

func TestFailedDeleteIsFinishedBySweep(t *testing.T) {
	t.Parallel()
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		d := deploy(t, s)
		d.mustTurn(s.key, 1)
		failing := reply("", 503, "")
		failing.Method = http.MethodDelete
		restore := s.faults.Inject(failing)
		Is(t, d.manager(s.key).Destroy(t.Context(), chat), lifecycle.ErrPending)
		Equal(t, "entries", d.sweepNow(), 1)
		restore()
		Equal(t, "entries", d.sweepNow(), 0)
		Equal(t, "sandboxes", len(s.Sandboxes()), 0)
	})
}

func TestCommandWithALostReplyRunsOnce(t *testing.T) {
	t.Parallel()
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		d := deploy(t, s)
		for i, lost := range []httpfault.Fault{{}, reply("", 502, "Failed to route request to sandbox")} {
			lost.Path, lost.Times, lost.AfterEffect = s.execPath, 1, true
			s.faults.Inject(lost)
			Mentions(t, d.failingTurn(s.key), "outcome unknown")
			d.mustTurn(s.key, 2*i+2)
		}
	})
}

func TestRevokedRotatedAndForeignKeys(t *testing.T) {
	t.Parallel()
	for _, legacy := range []bool{false, true} { // an older server knows an account only by its key
		onBoth(t, habits{legacy: legacy}, func(t *testing.T, s *service) {
			d := deploy(t, s)
			id := d.mustTurn(s.key, 1)
			s.SetKey(s.key, "")
			Is(t, d.failingTurn(s.key), providers.ErrUnauthorized)
			restore := s.faults.Inject(
				reply("", 401, `{"message":"Sandbox with ID or name `+id+` not found, sandbox `+id+` not found"}`),
			)
			Is(t, d.failingTurn(s.key), providers.ErrUnauthorized)
			restore()

			s.SetKey("rotated-key", s.account)
			Equal(t, "sandbox", d.mustTurn("rotated-key", 2), id)
			s.SetKey("foreign-key", otherAccount)
			Is(t, d.failingTurn("foreign-key"), lifecycle.ErrAccountChanged)
			Is(
				t,
				d.manager("foreign-key").Destroy(t.Context(), chat),
				lifecycle.ErrPending,
				lifecycle.ErrAccountChanged,
			)
			Equal(t, "sandboxes", strings.Join(s.Sandboxes(), ""), id)
		})
	}
}

func TestDaytonaRecordWithoutItsContainer(t *testing.T) {
	t.Parallel()
	s := startDaytona(t, habits{})
	d, daytona := deploy(t, s), s.emulated.(*daytonatest.Server)
	id := d.mustTurn(s.key, 1)
	exact := "not found: failed to inspect sandbox container " + id + ": Error response from daemon: No such container: " + id
	for reason, recoverable := range map[string]bool{exact: true, exact + ".": false, strings.ReplaceAll(exact, id, "another"): false} {
		daytona.Break(id, reason, recoverable)
		Is(t, d.failingTurn(s.key), providers.ErrNotRunning)
	}
	daytona.LoseContainer(id)
	secondRead := once(reply(id, 500, ""))
	secondRead.Skip = 2 // the first, and that of the connect beside it
	s.faults.Inject(secondRead)
	Is(t, d.failingTurn(s.key), providers.ErrUnavailable)
	Equal(t, "sandboxes", len(s.Sandboxes()), 1)

	d.mustTurn(s.key, 1)
	Equal(t, "entries", d.sweepNow(), 2)
	OK(t, d.manager(s.key).Destroy(t.Context(), chat))
	Equal(t, "sandboxes", len(s.Sandboxes()), 0)
}

func TestLeaseWakesASandboxStoppedFromOutside(t *testing.T) {
	t.Parallel()
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		ctx, text := t.Context(), strings.Repeat("x", 3<<20)
		lease := Must(deploy(t, s).manager(s.key).Acquire(ctx, chat))(t)
		for name, input := range map[string]func() io.Reader{
			"seekable": func() io.Reader { return strings.NewReader(text) },
			"stream":   func() io.Reader { return bytes.NewBufferString(text) },
		} {
			OK(t, s.provider.Suspend(ctx, lease.ID()))
			OK(t, lease.Write(ctx, name, input(), 0o644))
			OK(t, s.provider.Suspend(ctx, lease.ID()))
			var out strings.Builder
			cmd := providers.Command{Shell: "cmp - " + name + " && echo same", Stdin: input(), Stdout: &out}
			Must(lease.Exec(ctx, cmd))(t)
			Equal(t, name, out.String(), "same\n")
		}
	})
}
