package conformance

import (
	"fmt"
	"strings"

	"github.com/sandbind/sandbind/binding"
)

var settingCases = []testCase[*storeCheck]{{
	name: "SwapSetting",
	rule: `SwapSetting returns ErrConflict unless the value is prev, even if next is the same; "" means absent.`,
	why:  "Settings hold the namespace and the store's ID, which two deployments must never both claim.",
	run: func(c *storeCheck) {
		value := ""
		for i, swap := range [][2]string{
			{"a", "b"}, {"a", ""}, {"a", "a"}, {"", ""}, {"", "a"}, {"", "b"}, {"", ""}, {"A", "b"}, {"a ", "b"},
			{"b", "b"}, {"b", ""}, {"a", "a"}, {"a", "b"}, {"b", ""}, {"b", "c"}, {"", "c"},
		} {
			what := fmt.Sprintf("SwapSetting from %q to %q, on the value %q,", swap[0], swap[1], value)
			err := c.handle(i).SwapSetting(c.ctx, "name", swap[0], swap[1])
			if swap[0] == value {
				c.ok(what, err)
				value = swap[1]
			} else {
				c.is(what, err, binding.ErrConflict)
			}
			got, err := c.handle(i+1).Setting(c.ctx, "name")
			c.ok("Setting", err)
			c.equal("the value after "+what, value, got)
			if value == "" {
				c.settingsAre(nil)
			}
		}
	},
}, {
	name: "ExactSettings",
	rule: "Settings keep exact names and values up to their limits, refuse invalid ones, and stay apart from records.",
	why:  "A retired environment is marked by its name, and a copy of the store takes what Settings returns.",
	run: func(c *storeCheck) {
		b := c.create(chat)
		want := map[string]string{"acme": strings.Repeat("é", binding.MaxSettingValue/2), "acme:chat": " \n\"'\\ "}
		for i, name := range awkwardNames() {
			want[name] = fmt.Sprint(i)
		}
		for name, value := range want {
			c.ok(fmt.Sprintf("SwapSetting of the new name %q", name), c.Store.SwapSetting(c.ctx, name, "", value))
		}
		c.isFieldError("Setting of an empty name", errOf(c.Store.Setting(c.ctx, "")))
		c.isFieldError("SwapSetting of an empty name", c.Store.SwapSetting(c.ctx, "", "", "v"))
		c.isFieldError("SwapSetting to a long value", c.Store.SwapSetting(c.ctx, "long", "", want["acme"]+"x"))
		got, err := c.Store.Settings(c.ctx)
		c.ok("Settings", err)
		clear(got)
		c.settingsAre(want)
		c.lists(binding.Query{}, listedOf(b))
	},
}}

func (c *storeCheck) settingsAre(want map[string]string) {
	got, err := c.Second.Settings(c.ctx)
	c.ok("Settings", err)
	c.equal("Settings", want, got)
}
