package storekit

import (
	"bytes"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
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
		d = (&decoded{bytes.Clone(row.Data), b.Clone()})
		if !normalise(reflect.ValueOf(&d.record).Elem()) {
			d = nil
		}
	}
	c.remember(b.Key, d)
	return row, err
}

// normalise makes a valid record what decoding its bytes would give: times in UTC, and nil for what is empty.
// It reports false for one with unknown fields, which encoding rearranges.
func normalise(v reflect.Value) (ok bool) {
	switch v.Kind() {
	case reflect.Pointer:
		return v.IsNil() || normalise(v.Elem())
	case reflect.String:
		return v.Len() == 0 || v.Type() != reflect.TypeFor[binding.Unknown]()
	case reflect.Map, reflect.Slice:
		if v.Len() == 0 {
			v.SetZero()
		}
		for i := 0; v.Kind() == reflect.Slice && i < v.Len(); i++ {
			if !normalise(v.Index(i)) {
				return false
			}
		}
	case reflect.Struct:
		if t, isTime := reflect.TypeAssert[*time.Time](v.Addr()); isTime {
			*t = t.UTC()
			return true
		}
		for i := range v.NumField() {
			if !normalise(v.Field(i)) {
				return false
			}
		}
	}
	return true
}

func inUse(b binding.Binding) bool {
	return b.Claim != nil || slices.ContainsFunc(b.Entries, func(e binding.Entry) bool { return len(e.Holds) > 0 })
}

// remember keeps d under key, or with nil nothing.
func (c *Codec) remember(key binding.Key, d *decoded) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.youngBytes > maxKeptBytes || time.Since(c.youngSince) > keepFor {
		c.young, c.old, c.youngSince, c.youngBytes = map[binding.Key]*decoded{}, c.young, time.Now(), 0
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
