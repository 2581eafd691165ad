package rules

import (
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Watch remembers the sandbox that an Acquire is waiting for. A finished destroy leaves no record, and
// without this the Acquire would take the session for a new one. The zero Watch watches nothing.
type Watch struct {
	Token binding.Token
	// keptUntil is the time until which only a destroy can take the entry off the record.
	keptUntil time.Time
}

// WatchHeld returns a watch on a sandbox that the caller holds, and that therefore cannot end by itself.
func WatchHeld(token binding.Token, now time.Time) Watch {
	return Watch{Token: token, keptUntil: now.Add(keepLostFor)}
}

// Next returns the watch to keep after reading b, or [ErrDestroying] if the host has destroyed the
// watched sandbox and the session has no newer one.
func (w Watch) Next(b *binding.Binding, now time.Time) (Watch, error) {
	if e := b.Current(); e != nil {
		if e.State == binding.Creating || e.Turns.Single {
			return Watch{Token: e.Token}, nil
		}
		return Watch{Token: e.Token, keptUntil: earlier(idleExpiry(e), now.Add(keepLostFor))}, nil
	}
	e := b.Entry(w.Token)
	switch {
	case e == nil && now.Add(MaxSkew).Before(w.keptUntil):
		return w, ErrDestroying
	case e != nil && destroyedByHost(e):
		return w, ErrDestroying
	case e != nil && isLost(e):
		return w, nil
	}
	return Watch{}, nil
}

// DestroyedSince reports whether the host has destroyed the sandbox that was current in an earlier read.
func DestroyedSince(before, b *binding.Binding, now time.Time) bool {
	watch, _ := Watch{}.Next(before, now)
	_, err := watch.Next(b, now)
	return err != nil
}
