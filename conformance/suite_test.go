package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/memstore"
)

func TestLostAbilityFails(t *testing.T) {
	h := StoreHarness{Abilities: Reopen, New: func(*testing.T) StoreFixture {
		store := memstore.New()
		return StoreFixture{Store: store, Second: store}
	}}
	testkit.Contains(t, strings.Join(h.try(t, storeCases[0]), ""), "declares Reopen")
}

func TestHistoryCheck(t *testing.T) {
	var history []porcupine.Operation
	add := func(in access, out outcome) {
		at := int64(2 * len(history))
		history = append(history, porcupine.Operation{Input: in, Output: out, Call: at, Return: at + 1})
	}
	var current binding.Revision
	for i := range 30 {
		next := binding.Revision(fmt.Sprint(i))
		add(access{true, current, next}, outcome{})
		current = next
	}
	testkit.Mentions(t, checkHistory(history, time.Minute), "no real contention")
	for range 30 {
		add(access{true, "stale", "x"}, outcome{err: binding.ErrConflict})
	}
	add(access{true, current, "unknown"}, outcome{err: errSource})
	history[len(history)-1].Return = 1 << 60
	add(access{}, outcome{saw: current})
	testkit.OK(t, checkHistory(history, time.Minute))
	add(access{}, outcome{saw: "unknown"})
	testkit.OK(t, checkHistory(history, time.Minute))
	add(access{}, outcome{saw: current})
	testkit.Mentions(t, checkHistory(history, time.Minute), "no order", `read "29"`)
}
