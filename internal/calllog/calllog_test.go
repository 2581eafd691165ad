package calllog_test

import (
	"context"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/calllog"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/workspace"
)

var key = binding.Key{Tenant: "acme", Session: "chat"}

func TestALongCallIsSeenBeforeItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := workspace.Memory()
		outcomes := func() (all []calllog.Outcome) {
			for _, call := range Must(calllog.Read(t.Context(), storage, key, 10))(t) {
				all = append(all, call.Outcome)
			}
			return all
		}
		w := calllog.NewWriter(t.Context(), storage, key)
		end := w.Begin(calllog.Call{Outcome: calllog.Unfinished})
		time.Sleep(3 * time.Second)
		Equal(t, "meanwhile", fmt.Sprint(outcomes()), "[unfinished]")
		end(calllog.Call{Outcome: calllog.OK})
		OK(t, w.Close())
		Equal(t, "afterwards", fmt.Sprint(outcomes()), "[ok]")
		Equal(t, "objects", len(Must(storage.List(t.Context(), ""))(t)), 1)
	})
}

func TestOnlyTheLatestAreKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := workspace.Memory()
		for turn := range 60 {
			time.Sleep(time.Minute)
			w := calllog.NewWriter(t.Context(), storage, key)
			for call := range 201 {
				w.Begin(calllog.Call{Input: fmt.Sprint(turn, ":", call), BeganAt: time.Now()})
			}
			OK(t, w.Close())
		}
		calls := Must(calllog.Read(t.Context(), storage, key, 1e6))(t)
		Equal(
			t,
			"the calls",
			fmt.Sprint(len(calls), " ", calls[0].Input, " ", calls[len(calls)-1].Input),
			"10000 10:1 59:200",
		)
	})
}

// failingOnce refuses its first Put.
type failingOnce struct {
	workspace.Storage
	hasFailed bool
}

func (s *failingOnce) Put(ctx context.Context, name string, r io.Reader) error {
	if !s.hasFailed {
		s.hasFailed = true
		return io.ErrUnexpectedEOF
	}
	return s.Storage.Put(ctx, name, r)
}

func TestCloseStoresWhatAnEarlierTryCouldNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := &failingOnce{Storage: workspace.Memory()}
		w := calllog.NewWriter(t.Context(), storage, key)
		w.Begin(calllog.Call{Outcome: calllog.OK})
		time.Sleep(3 * time.Second)
		OK(t, w.Close())
		Equal(t, "the calls", len(Must(calllog.Read(t.Context(), storage, key, 10))(t)), 1)
	})
}
