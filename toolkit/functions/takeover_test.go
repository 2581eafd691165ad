package functions_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/functions"
)

func TestAnotherReplicaFinishesALoopOfCalls(t *testing.T) {
	testproviders.On(t, []string{"docker", "kubernetes", "daytona"}, func(t *testing.T, p providers.Provider) {
		ctx, store, key := t.Context(), memstore.New(), binding.Key{Tenant: "acme", Session: "chat"}
		kit := Must(toolkit.New(toolkit.Config{}))(t)
		// Daytona takes two commands for each call.
		count := 200
		if Must(p.Identity(ctx))(t).Kind == "daytona" {
			count = Scale(8, 200)
		}
		loop := toolkit.Call{
			Name: toolkit.Python,
			Turn: "message",
			Arguments: fmt.Appendf(nil, `{"code": "import app\ncut = []\n`+
				`for n in range(%d):\n    try: assert (app.charge, app.look)[n %% 2](n=n) == n\n    except app.Interrupted: cut.append(n)\nn, cut"}`, count),
		}

		var mu sync.Mutex
		runs := make([]int, count)
		// replica runs the loop, and dies in the call with a number, if there is one.
		replica := func(fatal int) (toolkit.Result, error) {
			m := Must(lifecycle.New(ctx, store, lifecycle.Config{
				Namespace: "test", Environments: []lifecycle.Environment{{Name: "default", Provider: p}},
			}))(t)
			defer m.Close(ctx)
			lease := Must(m.Acquire(ctx, key))(t)
			run := func(ctx context.Context, in struct {
				N int `json:"n"`
			}) (int, error) {
				mu.Lock()
				runs[in.N]++
				mu.Unlock()
				if in.N == fatal {
					lease.Release() // Nothing more reaches the sandbox.
					<-ctx.Done()
				}
				return in.N, nil
			}
			all := []functions.Function{functions.New("charge", "", run), functions.New("look", "", run).SafeToRepeat()}
			defer Must(functions.Serve(ctx, lease, all, &functions.Options{Turn: "message"}))(t)()
			return kit.Call(ctx, lease, loop)
		}
		charge, look := count/2, count/2+1
		Is(t, Err(replica(charge)), lifecycle.ErrLeaseEnded)
		Is(t, Err(replica(look)), lifecycle.ErrLeaseEnded)
		Contains(t, Must(replica(-1))(t).Text, fmt.Sprintf("(%d, [%d])", count-1, charge))
		want := slices.Repeat([]int{1}, count)
		want[look] = 2
		Equal(t, "the runs", fmt.Sprint(runs), fmt.Sprint(want))
	})
}
