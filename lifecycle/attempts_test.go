package lifecycle

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

func TestWhoJoinsAnAttempt(t *testing.T) {
	req := rules.Request{Key: binding.Key{Tenant: "acme", Session: "chat"}}
	live, empty := Record(req.Key), binding.Binding{Key: req.Key}
	deleting := live.Clone()
	deleting.Entries[0].State = binding.Deleting
	for name, c := range map[string]struct {
		read         binding.Binding
		early, joins bool
	}{
		"read before the sandbox was on record": {empty, true, true},
		"read the sandbox":                      {live, false, true},
		"read after it had gone":                {empty, false, false},
		"read it going":                         {deleting, true, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			all, finish := newAttempts(tasks.New()), make(chan struct{})
			defer close(finish)
			run := func(context.Context, *attempt, binding.Binding) (holdResult, error) {
				<-finish
				return holdResult{}, nil
			}
			readAt := all.position()
			first, _ := all.joinOrStart(t.Context(), req, empty, readAt, run)
			OK(t, first.observe(&live, time.Now()))
			if !c.early {
				readAt = all.position()
			}
			second, started := all.joinOrStart(t.Context(), req, c.read, readAt, run)
			Equal(t, name, second == first && !started, c.joins)
		})
	}
}

func TestAttemptOutlivesItsCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := tasks.New()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		a, _ := newAttempts(
			group,
		).joinOrStart(ctx, rules.Request{}, binding.Binding{}, 0, func(ctx context.Context, _ *attempt, _ binding.Binding) (holdResult, error) {
			<-ctx.Done()
			return holdResult{}, ctx.Err()
		})
		Equal(t, "wanted", a.wanted(), true)
		Is(t, Err(a.wait(ctx)), context.DeadlineExceeded)
		Equal(t, "wanted", a.wanted(), false)
		group.Close(func() {})
		Is(t, Err(a.wait(t.Context())), tasks.ErrClosed)
	})
}
