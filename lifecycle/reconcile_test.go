package lifecycle_test

import (
	"fmt"
	"testing"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func (n *node) findings() string {
	var found []string
	for _, f := range Must(n.Reconcile(n.w.ctx, "main"))(n.w) {
		found = append(found, fmt.Sprint(f.Kind, "/", f.Key.Session))
	}
	return fmt.Sprint(found)
}

func TestDeploymentsOnOneAccountLeaveEachOtherAlone(t *testing.T) {
	forever := policy(lifecycle.Policy{DeleteAfter: lifecycle.Forever})
	for _, c := range []struct {
		namespace    string
		empty        bool
		ours, theirs string
	}{{"staging", false, "[]", "[]"}, {"test", false, "[foreign/chat]", "[foreign/chat]"}, {"test", true, "[]", "[foreign/chat]"}} {
		onBothStores(t, func(w *world) {
			w.audit.relax() // it sees only one of the stores
			a := w.start(forever)
			b := w.startOn(memstore.New(), forever, func(cfg *lifecycle.Config) { cfg.Namespace = c.namespace })
			ours := a.turn(chat)
			if !c.empty {
				defer b.wantWork(b.turn(chat))
			}
			a.sweepFor(100 * day)
			b.sweepFor(100 * day)
			Equal(w, "our findings", a.findings(), c.ours)
			Equal(w, "their findings", b.findings(), c.theirs)
			Equal(w, "deletes", w.cloud.Calls(fake.OpDelete), 0)
			if c.namespace != "test" {
				Is(w, b.DeleteStray(w.ctx, "main", ours.ID()), providers.ErrMismatch)
			}
			a.wantWork(ours)
		})
	}
}

func TestReconcileIsTheWayBackFromALostDatabase(t *testing.T) {
	inWorld(t, func(w *world) {
		w.audit.relax()
		lostStore := w.startOn(memstore.New())
		kept := lostStore.turn(chat)
		superseded := lostStore.turn(other)
		unwanted := lostStore.turn(session(1))
		defaced := lostStore.turn(session(2))
		w.cloud.SetLabel(defaced.ID(), "sandbind-key", chat.Hash())
		n := w.start()
		newer := n.turn(other)
		w.cloud.Remove(n.turn(session(3)).ID())
		Equal(w, "findings", n.findings(), "[foreign/chat foreign/other foreign/s1 unexplained/ missing/s3]")

		Equal(w, "adopted for", Must(n.Adopt(w.ctx, "main", kept.ID()))(w), chat)
		Is(w, Err(n.Adopt(w.ctx, "main", kept.ID())), lifecycle.ErrOnRecord)
		Must(n.Adopt(w.ctx, "main", superseded.ID()))(w)
		Is(w, Err(n.Adopt(w.ctx, "main", defaced.ID())), providers.ErrMismatch)
		OK(w, n.DeleteStray(w.ctx, "main", unwanted.ID()))
		n.wantWork(kept)
		n.wantWork(newer)
		w.wantStates(other, binding.Ready, binding.Retained)
		Equal(w, "findings", n.findings(), "[unexplained/ missing/s3]")
		n.sweepFor(10 * day)
		w.wantLive(defaced.ID())
	})
}

func TestImport(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start()
		id := Must(w.cloud.Provider("account").Create(w.ctx, providers.Spec{}))(w).ID
		bound := n.turn(other)
		Is(w, n.Import(w.ctx, other, "main", id), lifecycle.ErrOnRecord)
		Is(w, n.Import(w.ctx, chat, "main", bound.ID()), providers.ErrMismatch)
		Is(w, n.Import(w.ctx, chat, "main", "absent"), providers.ErrNotFound)
		OK(w, n.Import(w.ctx, chat, "main", id))
		Is(w, n.Import(w.ctx, chat, "main", id), lifecycle.ErrOnRecord)
		Is(w, n.Import(w.ctx, session(1), "main", id), lifecycle.ErrOnRecord)
		Equal(w, "sandbox", n.turn(chat).ID(), id)
		Is(w, w.start(provider(w.cloud.Rotated("account", "unproven"))).tryAcquire(chat), lifecycle.ErrAccountChanged)
		OK(w, n.Destroy(w.ctx, chat))
		w.wantLive(bound.ID())
	})
}
