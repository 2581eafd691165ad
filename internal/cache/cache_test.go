package cache_test

import (
	"testing"

	"github.com/sandbind/sandbind/internal/cache"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestItemsInUseOutlastTheOthers(t *testing.T) {
	c := cache.Cache[int, int]{Limit: 8}
	has := func(key int) bool {
		_, ok := c.Get(key)
		return ok
	}
	for i := range 100 {
		c.Put(i, i)
		Equal(t, "the item in use is kept, within the limit", has(0) && c.Len() <= 8, true)
	}
	Equal(t, "an unused item is kept", has(1), false)
	c.Remove(0)
	Equal(t, "a removed item is kept", has(0), false)
}
