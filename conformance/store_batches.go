package conformance

import (
	"fmt"

	"github.com/sandbind/sandbind/binding"
)

// These cases pass for a store that is no [binding.BatchReader].
var batchCases = []testCase[*storeCheck]{{
	name: "GetBatch",
	rule: "GetBatch yields exactly those of up to MaxBatch records that exist, as they are now.",
	why:  "A running sandbox whose record is left out gives up its place under a cap.",
	run: func(c *storeCheck) {
		batches, ok := c.Second.(binding.BatchReader)
		if !ok {
			return
		}
		c.create(chat) // it is not asked for
		keys := []binding.Key{{Tenant: chat.Tenant, Session: "absent"}}
		var records []binding.Binding
		for _, name := range batchNames() {
			key := binding.Key{Tenant: name, Session: name}
			keys = append(keys, key)
			records = append(records, c.create(key))
		}
		records[0] = c.put(record(records[0].Key), records[0].Revision)

		c.equal("GetBatch", listedOf(records...), c.collect("GetBatch", batches.GetBatch(c.ctx, keys)))
		c.equal("GetBatch of no keys", listedOf(), c.collect("GetBatch", batches.GetBatch(c.ctx, nil)))
	},
}, {
	name:  "CorruptInBatch",
	rule:  "GetBatch yields an unreadable record as the error from Decode, and goes on.",
	why:   "Its sandbox may be running, so it must keep its place under a cap.",
	needs: Plant,
	run: func(c *storeCheck) {
		batches, ok := c.Second.(binding.BatchReader)
		if !ok {
			return
		}
		bad := c.create(chat)
		good := c.create(binding.Key{Tenant: chat.Tenant, Session: "good"})
		c.ok("Plant", c.Plant(c.ctx, bad.Key, []byte("{")))

		want := listedOf(good)
		want.Unreadable[bad.Key] = true
		c.equal("GetBatch", want, c.collect("GetBatch", batches.GetBatch(c.ctx, []binding.Key{bad.Key, good.Key})))
	},
}, {
	name: "SettingBatch",
	rule: "SettingBatch returns exactly those of up to MaxBatch settings that are present.",
	why:  "A place under a cap is a setting, and one that is left out seems free.",
	run: func(c *storeCheck) {
		batches, ok := c.Second.(binding.BatchReader)
		if !ok {
			return
		}
		c.ok("SwapSetting", c.Store.SwapSetting(c.ctx, "not asked for", "", "value"))
		names := []string{"absent"}
		want := map[string]string{}
		for i, name := range batchNames() {
			names = append(names, name)
			want[name] = fmt.Sprint(i)
			c.ok("SwapSetting", c.Store.SwapSetting(c.ctx, name, "", want[name]))
		}

		got, err := batches.SettingBatch(c.ctx, names)
		c.ok("SettingBatch", err)
		c.equal("SettingBatch", want, got)
	},
}}

// batchNames returns one name fewer than a batch can hold, with the awkward ones among them.
func batchNames() []string {
	names := awkwardNames()
	for len(names) < binding.MaxBatch-1 {
		names = append(names, fmt.Sprint("name-", len(names)))
	}
	return names
}
