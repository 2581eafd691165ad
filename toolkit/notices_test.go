package toolkit_test

import (
	"context"
	"strings"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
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
