package lifecycle

const (
	maxHandles      = 16384
	maxEnvironments = 4096
)

// cache holds at most limit items, and drops those not used for longest a generation at a time.
// It is not safe for concurrent use.
type cache[K comparable, V any] struct {
	limit      int
	young, old map[K]V
}

func (c *cache[K, V]) get(key K) (V, bool) {
	value, ok := c.young[key]
	if !ok {
		if value, ok = c.old[key]; ok {
			c.put(key, value)
		}
	}
	return value, ok
}

func (c *cache[K, V]) put(key K, value V) {
	c.remove(key)
	if c.young == nil || len(c.young) >= c.limit/2 {
		c.young, c.old = map[K]V{}, c.young
	}
	c.young[key] = value
}

func (c *cache[K, V]) remove(key K) {
	delete(c.young, key)
	delete(c.old, key)
}
