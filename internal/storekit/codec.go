package storekit

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/normalize"
)

const (
	// keepFor is longer than the pause between two renewals of a hold, each of which refreshes its record.
	keepFor = 30 * time.Second
	// maxKeptBytes bounds the encoded size of one generation: about 60,000 ordinary records.
	maxKeptBytes = 64 << 20
)

// Codec encodes and decodes one store's records. It remembers those that are held or claimed, since each turn reads
// its session's record and parsing costs more than fetching. So its size follows the sessions in use. The
// zero Codec is ready, and is safe for concurrent use.
type Codec struct {
	mu         sync.RWMutex
	young, old map[binding.Key]*decoded
	youngSince time.Time
	youngBytes int
}

// decoded is a record that was validated, and its bytes. It is never changed.
type decoded struct {
	data   []byte
	record binding.Binding
}

// Decode is [binding.Decode]. It skips the parsing only for bytes that are identical to ones it has validated.
func (c *Codec) Decode(key binding.Key, revision binding.Revision, data []byte) (binding.Binding, error) {
	c.mu.RLock()
	seen := c.young[key]
	if seen == nil {
		seen = c.old[key]
	}
	c.mu.RUnlock()
	if seen != nil && seen.record.Revision == revision && bytes.Equal(seen.data, data) {
		return seen.record.Clone(), nil
	}
	b, err := binding.Decode(key, revision, data)
	if err == nil && inUse(b) {
		c.remember(key, &decoded{bytes.Clone(data), b.Clone()})
	}
	return b, err
}

// Encode returns the row for b, and remembers a record in use, so that the read after a write parses nothing.
func (c *Codec) Encode(b binding.Binding) (Row, error) {
	row, err := Encode(b)
	var d *decoded
	if err == nil && inUse(b) {
		d = &decoded{bytes.Clone(row.Data), b.Clone()}
		normalize.Value(&d.record) // as decoding would
	}
	c.remember(b.Key, d)
	return row, err
}

func inUse(b binding.Binding) bool {
	return b.Claim != nil || slices.ContainsFunc(b.Entries, func(e binding.Entry) bool { return len(e.Holds) > 0 })
}

// remember keeps d under key, or with nil nothing.
func (c *Codec) remember(key binding.Key, d *decoded) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.youngBytes > maxKeptBytes || time.Since(c.youngSince) > keepFor {
		c.old = c.young
		c.young = map[binding.Key]*decoded{}
		c.youngSince = time.Now()
		c.youngBytes = 0
	}
	if was := c.young[key]; was != nil {
		c.youngBytes -= len(was.data)
	}
	delete(c.old, key)
	delete(c.young, key)
	if d != nil {
		c.young[key] = d
		c.youngBytes += len(d.data)
	}
}
