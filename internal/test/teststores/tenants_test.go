package teststores_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/internal/test/teststores"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/fake"
)

func TestCapsAndTurnsHoldOnEveryStore(t *testing.T) {
	for name, location := range map[string]func(testing.TB) string{
		"sqlite": func(t testing.TB) string {
			return t.TempDir() + "/s.db"
		}, "postgres": testservers.PostgresURL, "redis": testservers.RedisURL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			where := location(t)
			cloud := fake.New(fake.Config{})
			var managers []*lifecycle.Manager
			for range 4 {
				store, closeStore, err := teststores.Open(ctx, where)
				OK(t, err)
				m := Must(lifecycle.New(ctx, store, lifecycle.Config{
					Namespace:    "test",
					Environments: []lifecycle.Environment{{Name: "main", Provider: cloud.Provider("a")}},
					Limits: func(context.Context, string) (lifecycle.Limits, error) {
						return lifecycle.Limits{MaxRunning: 3}, nil
					},
				}))(t)
				t.Cleanup(func() { OK(t, errors.Join(m.Close(context.Background()), closeStore())) })
				managers = append(managers, m)
			}
			var admitted, inTurn atomic.Int32
			var racers sync.WaitGroup
			for i := range 20 {
				racers.Go(func() {
					lease, err := managers[i%4].Acquire(ctx, binding.Key{Tenant: "capped", Session: fmt.Sprint(i)})
					lease.Release()
					if err == nil {
						admitted.Add(1)
					} else if !errors.Is(err, lifecycle.ErrQuota) {
						t.Error(err)
					}
				})
				racers.Go(func() {
					key := binding.Key{Tenant: "turns", Session: "one"}
					lease, err := managers[i%4].Acquire(ctx, key, lifecycle.Exclusive())
					defer lease.Release()
					if err != nil || inTurn.Add(1) > 1 || Err(managers[0].Status(ctx, key)) != nil ||
						inTurn.Add(-1) > 0 {
						t.Errorf("turns overlapped, or one failed: %v", err)
					}
				})
			}
			racers.Wait()
			Equal(t, "admitted, and sandboxes", fmt.Sprint(admitted.Load(), len(cloud.Sandboxes())), "3 4")
		})
	}
}
