package sweep_test

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/sweep"
)

// backlog has 100 records due, each hinted at twice. The odd ones need a second of work.
type backlog struct {
	mu                  sync.Mutex
	done, busy, busiest int
}

func (*backlog) Due(context.Context) iter.Seq2[binding.Binding, error] {
	return func(yield func(binding.Binding, error) bool) {
		for i := 0; i < 200 && yield(binding.Binding{Key: binding.Key{Tenant: fmt.Sprint(i / 2 % 2), Session: fmt.Sprint(i / 2)}}, nil); i++ {
		}
	}
}

func (b *backlog) Plan(_ context.Context, key binding.Key) (func(), error) {
	if key.Tenant == "0" {
		return nil, nil
	}
	return func() {
		b.mu.Lock()
		b.busy++
		b.busiest = max(b.busiest, b.busy)
		b.mu.Unlock()
		time.Sleep(time.Second)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.busy, b.done = b.busy-1, b.done+1
	}, nil
}

func TestPassIsBounded(t *testing.T) {
	for batch, want := range map[int]string{10: "true 10 4", 500: "false 50 4"} {
		synctest.Test(t, func(t *testing.T) {
			b := &backlog{}
			more := Must(sweep.Pass(t.Context(), t.Context(), b, b, batch, 4))(t)
			Equal(t, "more, done and busiest", fmt.Sprint(more, b.done, b.busiest), want)
		})
	}
}

func TestPassFinishesWhatItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		admitting, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		b := &backlog{}
		Is(t, Err(sweep.Pass(t.Context(), admitting, b, b, 500, 4)), context.DeadlineExceeded)
		Equal(t, "done", b.done, 8)
	})
}
