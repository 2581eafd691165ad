package rules

import (
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Request is what a caller of Acquire or Open wants.
type Request struct {
	Key          binding.Key
	Token        binding.Token // if set, this sandbox and no other
	Environment  string        // where to make one, if one must be made
	ExistingOnly bool
	// NoNewSession refuses to make a sandbox, unless in place of a lost one.
	NoNewSession bool
	Mode         Mode
	Turn         Term // the claim of an exclusive request
	// FailIfBusy refuses the request where it would wait for another turn.
	FailIfBusy bool
}

// Need is what must happen next for a request to be met.
type Need int

// The needs. The last two come with an entry.
const (
	NeedWait    Need = iota // another operation has the record
	NeedCreate              // the session has no sandbox
	NeedEndTurn             // its sandbox was for a turn that is over
	NeedUse
)

// Admit decides what a request needs, or refuses it.
func Admit(b *binding.Binding, req Request, now time.Time) (Need, *binding.Entry, error) {
	if err := checkOpen(b, now); err != nil {
		return NeedWait, nil, err
	}
	e := b.Current()
	claim := LiveClaim(b, now)
	if req.Token != "" {
		e = b.Entry(req.Token)
	}
	if claim != nil && claim.Purpose == purposeTurn {
		claim = nil
	}
	switch {
	case e == nil && req.ExistingOnly && req.Token == "" && Unreplaced(b):
		return NeedWait, nil, fmt.Errorf("%w: %w", ErrNoSandbox, ErrLost)
	case e == nil && (req.ExistingOnly || req.NoNewSession && !Unreplaced(b)), e != nil && e.State == binding.Deleting:
		return NeedWait, nil, ErrNoSandbox
	case otherTurn(b, req, now):
		if req.FailIfBusy {
			return NeedWait, nil, ErrOtherTurn
		}
		return NeedWait, nil, nil
	case e == nil && (claim == nil || claim.Purpose == purposeSave):
		return NeedCreate, nil, nil
	case e == nil, e.State == binding.Creating, e == MoveSource(b):
		return NeedWait, nil, nil
	}
	claimed := claim != nil && claim.Token == e.Token
	switch {
	// A passive hold does not start a turn, so it shares a sandbox that could not be saved as it is.
	case !claimed && TurnOver(e) && (req.Mode.IsTurn() || !e.SaveFailed):
		return NeedEndTurn, e, nil
	case (claimed || claim != nil && req.Mode == Exclusive) && claim.Purpose != purposeSave:
		return NeedWait, nil, nil
	// A user overrides a save, except for the one that ends a turn.
	case claimed && TurnOver(e) && (!e.SaveFailed || now.Before(e.UsedAt.Add(WaitForFailedSave))):
		return NeedWait, nil, nil
	}
	return NeedUse, e, nil
}

// checkOpen refuses a session that has ended or is being destroyed.
func checkOpen(b *binding.Binding, now time.Time) error {
	if now.Before(b.EndedUntil) {
		return ErrEnded
	}
	if claim := LiveClaim(b, now); claim != nil && claim.Purpose == purposeDestroy {
		return ErrDestroying
	}
	return nil
}

// Watch remembers the sandbox that an Acquire is waiting for. A finished destroy leaves no record, and
// without this the Acquire would take the session for a new one. The zero Watch watches nothing.
type Watch struct {
	Token binding.Token
	// keptUntil is how long nothing but a destroy can take the entry off the record.
	keptUntil time.Time
}

// WatchHeld returns a watch on a sandbox that the caller holds, and that therefore cannot end by itself.
func WatchHeld(token binding.Token, now time.Time) Watch { return Watch{token, now.Add(keepLostFor)} }

// Next returns the watch to keep after reading b, or [ErrDestroying] if the host has destroyed the
// watched sandbox and the session has no newer one.
func (w Watch) Next(b *binding.Binding, now time.Time) (Watch, error) {
	if e := b.Current(); e != nil {
		if e.State == binding.Creating || e.PerTurn {
			return Watch{Token: e.Token}, nil
		}
		return Watch{e.Token, earlier(after(e.UsedAt, e.DeleteAfter), now.Add(keepLostFor))}, nil
	}
	switch e := b.Entry(w.Token); {
	case e == nil && now.Add(MaxSkew).Before(w.keptUntil), e != nil && destroyedByHost(e):
		return w, ErrDestroying
	case e != nil && takenForLost(e):
		return w, nil
	}
	return Watch{}, nil
}

// DestroyedSince reports whether the host has destroyed the sandbox that was current in an earlier read.
func DestroyedSince(earlier, b *binding.Binding, now time.Time) bool {
	watch, _ := Watch{}.Next(earlier, now)
	_, err := watch.Next(b, now)
	return err != nil
}
