//go:build linux

package secrets

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"sync"
)

// maxKnown bounds the values that are remembered, since each turn may bring a new token.
const maxKnown = 256

// Known has the secrets that leases have brought. A process or a variable may hold one after its lease has ended.
// It is safe for concurrent use.
type Known struct {
	mu sync.Mutex
	// all is replaced and never changed. Its oldest is first.
	all []secret
}

type secret struct{ name, value string }

func (s secret) mask() string { return "[secret " + s.name + "]" }

// Learn takes a lease's variables.
func (k *Known) Learn(variables map[string]string) {
	found := Among(variables)
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(found)) {
		for _, value := range spellings(found[name]) {
			others := slices.DeleteFunc(slices.Clone(k.all), func(other secret) bool { return other.value == value })
			k.all = append(others[max(0, len(others)-maxKnown+1):], secret{name, value})
		}
	}
}

func (k *Known) list() []secret {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.all
}

// Names returns the name of each value.
func (k *Known) Names() map[string]string {
	names := map[string]string{}
	for _, s := range k.list() {
		names[s.value] = s.name
	}
	return names
}

// Mask returns a text with a name in place of each secret.
func (k *Known) Mask(text string) string { return string(mask([]byte(text), k.list())) }

// MaskIn returns a mask that a text has, or "".
func (k *Known) MaskIn(text string) string {
	for _, s := range k.list() {
		if strings.Contains(text, s.mask()) {
			return s.mask()
		}
	}
	return ""
}

// mask takes the longest first, since one may hold another.
func mask(data []byte, all []secret) []byte {
	longestFirst := func(a, b secret) int { return len(b.value) - len(a.value) }
	for _, s := range slices.SortedFunc(slices.Values(all), longestFirst) {
		if bytes.Contains(data, []byte(s.value)) {
			data = bytes.ReplaceAll(data, []byte(s.value), []byte(s.mask()))
		}
	}
	return data
}

// Filter masks a stream. It is not safe for concurrent use.
type Filter struct {
	// Known may be nil, for a stream that is passed on as it is.
	Known *Known
	// Take must not keep its argument.
	Take func([]byte)

	// held may be the start of a secret.
	held []byte
}

// Write passes on all that cannot be the start of a secret.
func (f *Filter) Write(data []byte) {
	var all []secret
	if f.Known != nil {
		all = f.Known.list()
	}
	if len(all) == 0 {
		f.Take(data)
		return
	}
	data = append(f.held, data...)
	sure := len(data)
	for _, s := range all {
		sure = min(sure, startOfUnfinished(data, s.value))
	}
	// A whole secret may end in what could begin another.
	for _, s := range all {
		from := max(0, sure-len(s.value)+1)
		if at := bytes.Index(data[from:], []byte(s.value)); at >= 0 && from+at < sure {
			sure = from + at + len(s.value)
		}
	}
	f.held = slices.Clone(data[sure:])
	if sure > 0 {
		f.Take(mask(data[:sure], all))
	}
}

// startOfUnfinished returns where the data ends in a part of a value, or else its length.
func startOfUnfinished(data []byte, value string) int {
	for start := max(0, len(data)-len(value)+1); start < len(data); start++ {
		if data[start] == value[0] && string(data[start:]) == value[:len(data)-start] {
			return start
		}
	}
	return len(data)
}

// Flush passes on the rest, at the stream's end.
func (f *Filter) Flush() {
	if len(f.held) > 0 {
		f.Take(mask(f.held, f.Known.list()))
		f.held = nil
	}
}
