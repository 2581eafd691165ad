package conformance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/fake"
)

var concurrentCases = []testCase[*storeCheck]{
	{
		name: "RacingCreates",
		rule: "Of several Puts that race to create one key, through any handles, exactly one succeeds, " +
			"and the rest get ErrConflict.",
		why: "Two first messages would each get a sandbox, and one would be forgotten.",
		run: func(c *storeCheck) {
			for round := range 25 {
				key := binding.Key{Tenant: "acme", Session: fmt.Sprint(round)}
				var records [racers]binding.Binding
				winner := c.race("create", func(i int) error {
					records[i] = record(key)
					return c.handle(i).Put(c.ctx, records[i], "")
				})
				c.holds("that won", records[winner])
			}
		},
	},
	{
		name: "RacingUpdates",
		rule: "Of several Puts and Deletes that race from one revision, exactly one succeeds, " +
			"and the rest get ErrConflict.",
		why: "A lost update drops a hold, or the record of a sandbox.",
		run: func(c *storeCheck) {
			for round := range 30 {
				b := c.create(binding.Key{Tenant: "acme", Session: fmt.Sprint(round)})
				var records [racers]binding.Binding
				winner := c.race("update", func(i int) error {
					// The rounds take turns: every racer deletes, half of them do, and none does.
					deletes := round%3 == 0 || (round%3 == 1 && i >= racers/2)
					if deletes {
						return c.handle(i).Delete(c.ctx, b.Key, b.Revision)
					}
					records[i] = record(b.Key)
					return c.handle(i).Put(c.ctx, records[i], b.Revision)
				})
				if records[winner].Revision == "" {
					c.lacks("after a Delete won", b.Key)
				} else {
					c.holds("that won", records[winner])
				}
			}
		},
	},
	{
		name: "RacingSettings",
		rule: "Of several SwapSettings that race from one value, exactly one succeeds.",
		why:  "Replicas that start together must agree on one store ID, or each disowns the others' sandboxes.",
		run: func(c *storeCheck) {
			for round := range 20 {
				name := fmt.Sprint("name-", round)
				value := ""
				for range 2 {
					winner := c.race("swap", func(i int) error {
						return c.handle(i).SwapSetting(c.ctx, name, value, fmt.Sprint(value, i))
					})
					got, err := c.Store.Setting(c.ctx, name)
					c.ok("Setting", err)
					c.equal("the value that won", fmt.Sprint(value, winner), got)
					value = got
				}
			}
		},
	},
	{
		name: "Linearizable",
		rule: "Concurrent reads and writes of a key, some cancelled in flight, " +
			"take effect in one order that respects real time.",
		why: "Every promise of the manager assumes that a read sees the latest acknowledged write.",
		run: func(c *storeCheck) {
			c.ok("the check of the history", checkHistory(c.recordHistory(), c.lagTimeout))
		},
	},
	{
		name: "ManagerOneSandbox",
		rule: "Callers who race through two managers on this store get one sandbox.",
		why:  "This is the first thing that the library promises.",
		run: func(c *storeCheck) {
			cloud := fake.New(fake.Config{Latency: 5 * time.Millisecond})
			managers := make([]*lifecycle.Manager, 2)
			ids := make([]string, 24)
			defer c.closeAll(managers)
			// Neither writes until both have read that the session has no sandbox.
			arrived := [2]chan struct{}{make(chan struct{}), make(chan struct{})}
			c.together(2, func(i int) {
				meet := sync.OnceFunc(func() {
					close(arrived[i])
					select {
					case <-arrived[1-i]:
					case <-c.ctx.Done():
					}
				})
				managers[i] = c.manager(&delayedStore{Store: c.handle(i), beforePut: meet}, cloud)
			})
			c.together(len(ids), func(i int) { ids[i] = c.turn(managers[i%2]) })
			c.equal("the number of creates", 1, cloud.Calls(fake.OpCreate))
			for _, id := range ids {
				c.equal("a caller's sandbox", ids[0], id)
			}
		},
	},
	{
		name: "ManagerDestroyDetectsChange",
		rule: "A destroy on this store spares a sandbox that was bound after it began, and says so.",
		why:  "The user would lose a workspace that nobody asked to delete.",
		run: func(c *storeCheck) {
			cloud := fake.New(fake.Config{})
			slow := &delayedStore{Store: c.Store}
			managers := make([]*lifecycle.Manager, 2)
			defer c.closeAll(managers)
			managers[0] = c.manager(slow, cloud)
			managers[1] = c.manager(c.Second, cloud)
			c.turn(managers[1])
			var newer string
			slow.beforePut = sync.OnceFunc(func() {
				c.together(1, func(int) {
					c.ok("the other manager's Destroy", managers[1].Destroy(c.ctx, chat))
					newer = c.turn(managers[1])
				})
			})
			c.is("Destroy", managers[0].Destroy(c.ctx, chat), lifecycle.ErrBindingChanged)
			c.equal("the session's sandbox afterwards", newer, c.turn(managers[0]))
		},
	},
}

const racers = 8

// race makes several writes at once, and returns the number of the one that succeeded.
func (c *storeCheck) race(what string, write func(i int) error) int {
	var errs [racers]error
	c.together(racers, func(i int) { errs[i] = write(i) })
	var winners []int
	for i, err := range errs {
		if err == nil {
			winners = append(winners, i)
		} else if !errors.Is(err, binding.ErrConflict) {
			c.failf("a racing %s returned the error %v, want nil or ErrConflict", what, err)
		}
	}
	c.equal("the number of racers whose "+what+" succeeded", 1, len(winners))
	return winners[0]
}

func (c *storeCheck) manager(store binding.Store, cloud *fake.Cloud) *lifecycle.Manager {
	m, err := lifecycle.New(c.ctx, store, lifecycle.Config{
		Namespace: "conformance", Logger: slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "default", Provider: cloud.Provider("account")}},
	})
	c.ok("lifecycle.New", err)
	return m
}

func (c *storeCheck) closeAll(managers []*lifecycle.Manager) {
	ctx, cancel := context.WithTimeout(context.Background(), c.lagTimeout)
	defer cancel()
	for _, m := range managers {
		if m != nil {
			_ = m.Close(ctx) // a store that hangs has failed the case already
		}
	}
}

func (c *storeCheck) turn(m *lifecycle.Manager) (id string) {
	lease, err := m.Acquire(c.ctx, chat)
	c.ok("Acquire", err)
	lease.Release()
	return lease.ID()
}

type delayedStore struct {
	binding.Store
	beforePut func()
}

func (s *delayedStore) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	s.beforePut()
	return s.Store.Put(ctx, b, prev)
}
