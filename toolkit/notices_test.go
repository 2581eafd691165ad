package toolkit_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

// toldOnce checks that the next call has a notice, and that the one after it has none.
func (h *host) toldOnce(mentions ...string) {
	h.Helper()
	Contains(h, strings.Join(h.call("list_files", nil).Notices, " "), mentions...)
	h.nextTurn(func() {})
	Equal(h, "the next call's notices", strings.Join(h.call("list_files", nil).Notices, " "), "")
}

func TestTheModelHearsOfEachChangeOfWorkspace(t *testing.T) {
	on(t, []string{"local"}, toolkit.Config{}, func(h *host) {
		ctx := h.Context()
		Equal(h, "the first call's notices", len(h.shell("touch first").Notices), 0)
		start := Must(h.backups.Save(ctx, h.lease))(h)

		h.nextTurn(func() { OK(h, h.Move(ctx, chat, "", workspace.Transfer)) })
		h.toldOnce("was moved to a new sandbox", "with its files")

		h.nextTurn(func() { OK(h, h.backups.Rewind(ctx, h.Manager, chat, start.ID, nil)) })
		h.toldOnce("was rewound", "files are as they were at")

		h.nextTurn(func() { OK(h, h.backups.UndoRewind(ctx, h.Manager, chat)) })
		h.toldOnce("went back to an earlier sandbox")

		h.nextTurn(func() { OK(h, h.Rebuild(ctx, chat)) })
		h.toldOnce("was rebuilt", "All earlier files, variables and running commands are gone")

		h.nextTurn(func() {
			OK(h, h.Rebuild(ctx, chat))
			OK(h, h.Move(ctx, chat, "", workspace.Transfer))
			OK(h, h.Move(ctx, chat, "", workspace.Transfer))
		})
		h.toldOnce("was rebuilt", "After that, the workspace was moved")
	})
}

func TestTheModelHearsThatItsFilesExpired(t *testing.T) {
	NeedGNUTools(t)
	ctx := t.Context()
	m := Must(lifecycle.New(ctx, memstore.New(), lifecycle.Config{
		Namespace: "test",
		Environments: []lifecycle.Environment{{
			Name:     "here",
			Provider: testproviders.New(t, "local"),
			Policy:   lifecycle.Policy{SuspendAfter: time.Millisecond, DeleteAfter: time.Millisecond},
		}},
	}))(t)
	defer m.Close(context.Background())
	h := &host{TB: t, Manager: m, kit: Must(toolkit.New(toolkit.Config{}))(t)}
	h.nextTurn(func() {})
	h.shell("touch report")

	h.nextTurn(func() {
		Eventually(t, "the expiry", func() bool {
			Must(m.Sweep(ctx, nil))(t)
			return len(Must(m.Status(ctx, chat))(t).Sandboxes) == 0
		})
	})
	predecessor, _ := h.lease.Predecessor()
	h.toldOnce("expired at "+predecessor.At.UTC().Format(time.DateTime), "All earlier files")
}

// halting is a provider whose sandboxes run one command, lose its output, and say that a halt cut it short. Each of
// its exchanges is a command.
type halting struct {
	providers.Provider
	countdown *atomic.Int64
	// stop, if set, is called in place of the halt.
	stop *context.CancelFunc
}

func (p halting) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	sandbox, err := p.Provider.Connect(ctx, id)
	return haltingSandbox{sandbox, p}, err
}

type haltingSandbox struct {
	providers.Sandbox
	provider halting
}

func (s haltingSandbox) As(target any) bool {
	_, isDuplex := target.(*providers.Duplex)
	return !isDuplex && s.Sandbox.As(target)
}

func (s haltingSandbox) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	if s.provider.countdown.Add(-1) != 0 {
		return s.Sandbox.Exec(ctx, cmd)
	}
	cmd.Stdout = nil
	result, _ := s.Sandbox.Exec(ctx, cmd)
	if stop := s.provider.stop; stop != nil {
		(*stop)()
		return result, context.Canceled
	}
	halt := &providers.Halt{Cause: "it was full", At: time.Now()}
	return result, &providers.Error{Kind: providers.ErrNotRunning, Err: halt}
}

func TestAHaltAtAnyStepOfACallIsToldAndIsNoOutage(t *testing.T) {
	t.Parallel()
	p := halting{Provider: testproviders.New(t, "local"), countdown: new(atomic.Int64)}
	h := newHost(t, p, toolkit.Config{})
	h.shell("true")
	for step := int64(1); ; step++ {
		h.restartGuest("rm guest-*")
		p.countdown.Store(step)
		said := h.shell("true").Text
		if p.countdown.Swap(0) > 0 {
			Equal(t, "it had several steps", step > 3, true)
			return
		}
		said += h.call("list_files", nil).Text
		Equal(t, fmt.Sprint("notices of a halt at step ", step), strings.Count(said, "because it was full"), 1)
	}
}

func TestTheHostsNoticesAreToldOnceAndInOrder(t *testing.T) {
	on(t, []string{"local", "daytona"}, toolkit.Config{}, func(h *host) {
		Is(h, toolkit.Notify(h.Context(), h.lease, strings.Repeat("x", 1001)), providers.ErrInvalid)
		OK(h, toolkit.Notify(h.Context(), h.lease, "The user uploaded 'é $(x)\n.csv'."))
		OK(h, toolkit.Notify(h.Context(), h.lease, "And another."))
		h.nextTurn(func() { OK(h, h.Suspend(h.Context(), chat)) })
		h.toldOnce("The user uploaded 'é $(x)\n.csv'. And another.")
	})
}

func TestNoticesSurviveAStopAtAnyStepOfACall(t *testing.T) {
	t.Parallel()
	p := halting{Provider: testproviders.New(t, "local"), countdown: new(atomic.Int64), stop: new(context.CancelFunc)}
	h := newHost(t, p, toolkit.Config{})
	h.python("kept = 1")
	for step := int64(1); ; step++ {
		OK(t, toolkit.Notify(h.Context(), h.lease, "There is an upload."))
		h.nextTurn(func() { OK(h, h.Suspend(h.Context(), chat)) })
		ctx, cancel := context.WithCancel(h.Context())
		*p.stop = cancel
		p.countdown.Store(step)
		r, err := h.kit.Call(ctx, h.lease, request("", "python", args{"code": "kept"}))
		cancel()
		if p.countdown.Swap(0) > 0 {
			Equal(t, "it had several steps", step > 3, true)
			return
		}
		if err != nil {
			r = h.python("kept")
		}
		t.Log("after a stop at step", step)
		Contains(t, r.Text, "There is an upload.", "came back: kept.")
	}
}

func TestAFileThatChangedDuringItsSaveIsNotCalledMissing(t *testing.T) {
	NeedGNUTools(t)
	restoration := lifecycle.Restoration{
		From:         "backup",
		OmittedCount: 5,
		Omitted: []lifecycle.Omission{
			{Path: "app.log", Reason: workspace.OmitChanging},
			{Path: "video", Reason: workspace.OmitTooLarge},
		},
	}
	m := Must(lifecycle.New(t.Context(), memstore.New(), lifecycle.Config{
		Namespace:    "test",
		Environments: []lifecycle.Environment{{Name: "here", Provider: testproviders.New(t, "local")}},
		Hooks: lifecycle.Hooks{Prepare: func(_ context.Context, p *lifecycle.Preparation) error {
			p.RestoredAt = time.Now()
			p.Restoration = &restoration
			return nil
		}},
	}))(t)
	defer m.Close(context.Background())
	h := &host{TB: t, Manager: m, kit: Must(toolkit.New(toolkit.Config{}))(t)}
	h.nextTurn(func() {})
	h.toldOnce(`are missing: ["video"].`, `check that they are whole: ["app.log"].`, "Another 3 files")
}
