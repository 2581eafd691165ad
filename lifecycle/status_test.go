package lifecycle_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
)

func TestStatusTellsWhetherATurnIsRunning(t *testing.T) {
	inWorld(t, func(w *world) {
		here := w.start()
		there := w.start()
		check := func(when, want string) {
			w.Helper()
			got := fmt.Sprint(
				Must(here.Status(w.ctx, chat))(w).TurnRunning, Must(there.Status(w.ctx, chat))(w).TurnRunning)
			Equal(w, when, got, want)
		}
		check("with no record", "false false")

		lease := here.acquire(chat)
		check("in a turn", "true true")
		OK(w, lease.KeepAwake(w.ctx, time.Hour))
		lease.Release()
		check("just after it", "false true")
		w.pass(time.Second)
		check("while only kept awake", "false false")

		download := here.acquire(chat, passive)
		check("under a passive lease", "false false")
		download.Release()

		here.acquire(chat, exclusive).Release()
		check("just after an exclusive turn", "false false")

		dying := w.start()
		dying.acquire(chat, exclusive)
		dying.crash()
		w.pass(34 * time.Second)
		check("while a dead turn's hold may last", "true true")
		w.pass(time.Second)
		check("once it has lapsed", "false false")
	})
}

func TestStatusDescribesEachSandbox(t *testing.T) {
	inWorld(t, func(w *world) {
		n := w.start(template("python"), failingSave, func(c *lifecycle.Config) {
			c.Environments[0].MaxRunning = 5
			c.Environments[0].Generation = 2
			c.Environments[0].Spec.Network.Open = true
		})
		lease := n.turn(chat)
		s, _ := Must(n.Status(w.ctx, chat))(w).Current()
		Equal(w, "its names", fmt.Sprintln(s.Token, s.ID), fmt.Sprintln(lease.Token(), lease.ID()))
		Equal(
			w,
			"its source",
			fmt.Sprintln(s.Environment, s.Kind, s.Account, s.Template, s.Generation),
			"main fake account python 2\n",
		)
		Equal(w, "its network and caps", fmt.Sprint(s.MayHaveOpenNetwork, s.TenantCap, s.EnvironmentCap), "true 0 5")
		Equal(w, "its work", fmt.Sprint(s.Unsaved, s.SaveFailed), "true false")
		Equal(w, "its next step", s.NextAt.Sub(s.UsedAt), 15*time.Minute)

		w.pass(16 * time.Minute)
		n.sweep()
		s, _ = Must(n.Status(w.ctx, chat))(w).Current()
		Equal(
			w,
			"after a failed save",
			fmt.Sprintln(s.State, s.SaveFailed, s.Attempts, s.EnvironmentCap),
			"suspended true 1 0\n",
		)
	})
}
