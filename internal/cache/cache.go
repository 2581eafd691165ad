// Package cache is a map of bounded size.
package cache

// Cache holds at most Limit items, and drops those not used for longest a generation at a time.
// It is not safe for concurrent use.
type Cache[K comparable, V any] struct {
	Limit      int
	young, old map[K]V
}

// Get returns the item under key, and counts it as used.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	value, ok := c.young[key]
	if !ok {
		value, ok = c.old[key]
		if ok {
			c.Put(key, value)
		}
	}
	return value, ok
}

// Put adds or replaces an item.
func (c *Cache[K, V]) Put(key K, value V) {
	c.Remove(key)
	if c.young == nil || len(c.young) >= c.Limit/2 {
		c.young, c.old = map[K]V{}, c.young
	}
	c.young[key] = value
}

// Remove drops the item under key, if there is one.
func (c *Cache[K, V]) Remove(key K) {
	delete(c.young, key)
	delete(c.old, key)
}

// Len returns how many items there are.
func (c *Cache[K, V]) Len() int { return len(c.young) + len(c.old) }
