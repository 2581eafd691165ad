//go:build linux

package cells

import (
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestASlowLoadIsNoHang(t *testing.T) {
	const hour = 3600
	for name, c := range map[string]struct {
		sample  func(second int) (step int, _ proc.Activity)
		isStuck bool
	}{
		"it gets a hundredth of a core": {func(s int) (int, proc.Activity) {
			return 0, proc.Activity{CPU: time.Duration(s) * time.Second / 100}
		}, false},
		"it is paused, or waits for the disk": {func(int) (int, proc.Activity) { return 0, proc.Activity{} }, false},
		"it takes many steps": {func(s int) (int, proc.Activity) {
			return s / 20, proc.Activity{IsAsleep: true}
		}, false},
		"it sleeps": {func(int) (int, proc.Activity) { return 0, proc.Activity{IsAsleep: true} }, true},
		"it spins": {func(s int) (int, proc.Activity) {
			return 0, proc.Activity{CPU: time.Duration(s) * time.Second}
		}, true},
	} {
		var p progress
		isStuck := false
		for second := range hour {
			isStuck = isStuck || p.isStuck(c.sample(second))
		}
		Equal(t, name, isStuck, c.isStuck)
	}
}
