package conformance

import (
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

var listCases = []testCase[*storeCheck]{
	{
		name: "ListByTenant",
		rule: "A query for a tenant yields all the records of exactly that tenant, as last written.",
		why:  "Purging a tenant deletes what this yields, and reports done when it yields nothing.",
		run: func(c *storeCheck) {
			c.lists(binding.Query{}, listedOf())
			byTenant := map[string][]binding.Binding{"absent": nil}
			for _, key := range awkwardKeys() {
				byTenant[key.Tenant] = append(byTenant[key.Tenant], c.put(record(key), c.create(key).Revision))
			}
			for tenant, records := range byTenant {
				c.lists(binding.Query{Tenant: tenant}, listedOf(records...))
			}
		},
	},
	{
		name: "ListThousands",
		rule: "A listing yields every record that exists throughout it, however many, " +
			"while others are written and deleted.",
		why: "A record that a listing misses survives a retirement, and is left behind by a copy.",
		run: func(c *storeCheck) {
			const count = 2100 // past two pages of the largest common size
			records := c.populate(count)
			c.dueIs(epoch, listedOf(records...))
			c.lists(binding.Query{Tenant: "acme"}, listedOf(records...))

			// The body deletes some of what it has seen, which shifts pages that are counted by offset.
			seen := map[binding.Key]bool{}
			c.together(3, func(worker int) {
				if worker > 0 {
					for i := range 100 {
						fresh := record(binding.Key{Tenant: "acme", Session: fmt.Sprintf("%04d-%d", i*21, worker)})
						c.ok("Put during a listing", c.Second.Put(c.ctx, fresh, ""))
						c.ok("Delete during a listing", c.Second.Delete(c.ctx, fresh.Key, fresh.Revision))
					}
					return
				}
				for b, err := range c.Store.List(c.ctx, binding.Query{}) {
					c.ok("List", err)
					populated := len(b.Key.Session) == 4 // and not one of the other workers' records
					if populated && !seen[b.Key] && len(seen)%20 == 0 {
						c.ok("Delete from the loop body", c.Store.Delete(c.ctx, b.Key, b.Revision))
					}
					seen[b.Key] = true
				}
			})
			for _, b := range records {
				if !seen[b.Key] {
					c.failf("List yielded %d records and missed %v, which existed throughout", len(seen), b.Key)
				}
			}
		},
	},
	{
		name: "LoopBody",
		rule: "A listing holds no lock or connection while its loop body runs, " +
			"and lets go of everything when the loop stops early.",
		why: "A sweep writes from inside the loop, and stops when its batch is full.",
		run: func(c *storeCheck) {
			c.dueIs(epoch, listedOf(c.populate(5)...))
			for what, listing := range c.listings() {
				for range 70 { // more than a connection pool holds
					for range listing() {
						break
					}
				}
				done := map[binding.Key]bool{}
				for b, err := range listing() {
					c.ok(what, err)
					if done[b.Key] {
						continue
					}
					done[b.Key] = true
					current, err := c.Store.Get(c.ctx, b.Key)
					c.ok("Get from the loop body", err)
					c.put(record(b.Key), current.Revision)
					c.ok("List from the loop body", firstError(c.Store.List(c.ctx, binding.Query{})))
				}
			}
		},
	},
	{
		name:  "CorruptInListing",
		rule:  "A listing yields an unreadable record as the error from Decode, and goes on.",
		why:   "One bad record would stop every sweep; passed over in silence, it would let a retirement report done.",
		needs: Plant,
		run: func(c *storeCheck) {
			records := c.populate(30)
			want := listedOf(records...)
			for i, damage := range c.damages() {
				b := records[i*10+5]
				c.ok("Plant", c.Plant(c.ctx, b.Key, damage(b)))
				delete(want.Records, b.Key)
				want.Unreadable[b.Key] = true
			}
			c.lists(binding.Query{}, want)
			c.lists(binding.Query{Tenant: "acme"}, want)
			c.dueIs(epoch, want)
		},
	},
	{
		name: "Due",
		rule: "Due yields the records due at or before a time, to the millisecond, soonest first, " +
			"and follows updates and deletes.",
		why: "A record that is never yielded is never swept, and its sandbox runs up a bill for ever.",
		run: func(c *storeCheck) {
			var records []binding.Binding
			// Neither the order of keys, nor that of writing, nor that of the times as text is the right one.
			for i, due := range []time.Time{
				epoch.Add(time.Millisecond), epoch, time.UnixMilli(999), epoch.Add(-time.Millisecond),
				time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), time.UnixMilli(9e11), epoch.Add(-time.Hour),
			} {
				b := record(binding.Key{Tenant: "acme", Session: fmt.Sprint(i)})
				b.DueAt = due
				records = append(records, c.put(b, ""))
			}
			slices.SortFunc(records, func(a, b binding.Binding) int { return a.DueAt.Compare(b.DueAt) })
			c.dueIs(epoch.In(time.FixedZone("", -5*3600)).Add(999*time.Microsecond), listedOf(records[:5]...))
			var want, got []binding.Key
			for _, b := range records {
				want = append(want, b.Key)
			}
			c.dueIs(records[6].DueAt, listedOf(records...))
			for b, err := range c.Store.Due(c.ctx, records[6].DueAt) {
				c.ok("Due", err)
				if !slices.Contains(got, b.Key) {
					got = append(got, b.Key)
				}
			}
			c.equal("the order of Due", want, got)

			postponed := record(records[0].Key)
			advanced := record(records[6].Key)
			postponed.DueAt = epoch.Add(time.Hour)
			c.put(postponed, records[0].Revision)
			c.put(advanced, records[6].Revision)
			c.ok("Delete", c.Store.Delete(c.ctx, records[1].Key, records[1].Revision))
			c.dueIs(epoch, listedOf(records[2], records[3], records[4], advanced))
			c.dueIs(time.UnixMilli(1), listedOf())
		},
	},
}

// populate stores count records of one tenant, all due at the same time.
func (c *storeCheck) populate(count int) []binding.Binding {
	const writers = 32
	records := make([]binding.Binding, count)
	c.together(writers, func(writer int) {
		for i := writer; i < count; i += writers {
			records[i] = c.create(binding.Key{Tenant: "acme", Session: fmt.Sprintf("%04d", i)})
		}
	})
	return records
}

func (c *storeCheck) listings() map[string]func() iter.Seq2[binding.Binding, error] {
	return map[string]func() iter.Seq2[binding.Binding, error]{
		"List": func() iter.Seq2[binding.Binding, error] { return c.Store.List(c.ctx, binding.Query{}) },
		"Due":  func() iter.Seq2[binding.Binding, error] { return c.Store.Due(c.ctx, epoch) },
	}
}

func (c *storeCheck) dueIs(by time.Time, want listed) {
	c.eventually("Due by "+by.Format(time.RFC3339Nano), want, func() any {
		return c.collect("Due", c.Second.Due(c.ctx, by))
	})
}
