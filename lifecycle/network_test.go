package lifecycle_test

import (
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/fake"
)

func openNetwork(c *lifecycle.Config) { c.Environments[0].Spec.Network.Open = true }

func TestASandboxThatWasMadeOpenIsClosedInPlace(t *testing.T) {
	onBothStores(t, func(w *world) {
		first := w.start(openNetwork).turn(chat)
		Equal(w, "its digest is that of release 0.2", w.record(chat).Current().Spec.Network, "open")
		w.start(openNetwork).wantWork(first)
		w.start(func(c *lifecycle.Config) { c.Environments[0].PartialSpec = true }).wantWork(first)
		Equal(w, "open, where that is asked for or not known", w.cloud.NetworkOpen(first.ID()), true)

		n := w.start(policy(lifecycle.Policy{RefuseOutdated: true}))
		w.cloud.Inject(fake.Fault{Op: fake.OpCloseNetwork, Times: 1, Err: boom})
		Is(w, n.tryAcquire(chat), boom)
		Equal(w, "outdated", n.wantWork(first).Outdated(), false)
		Equal(w, "open", w.cloud.NetworkOpen(first.ID()), false)

		w.start().wantWork(first)
		Equal(w, "tries at closing it", w.cloud.Calls(fake.OpCloseNetwork), 2)
		Equal(w, "outdated, where it should be open", w.start(openNetwork).wantWork(first).Outdated(), true)
	})
}
