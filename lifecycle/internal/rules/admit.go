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
	if err := CheckOpen(b, now); err != nil {
		return NeedWait, nil, err
	}
	e := b.Current()
	if req.Token != "" {
		e = b.Entry(req.Token)
	}
	if err := checkAvailable(b, e, req); err != nil {
		return NeedWait, nil, err
	}
	if blockedByTurn(b, req, now) {
		if req.FailIfBusy {
			return NeedWait, nil, ErrOtherTurn
		}
		return NeedWait, nil, nil
	}

	claim := LiveClaim(b, now)
	if claim != nil && claim.Purpose == binding.ClaimTurn {
		claim = nil // It does not block this request.
	}
	switch {
	case e == nil && (claim == nil || claim.Purpose == binding.ClaimSave):
		return NeedCreate, nil, nil
	case e == nil, e.State == binding.Creating, e == MoveSource(b):
		return NeedWait, nil, nil
	}
	if need := needToUse(e, claim, req.Mode, now); need != NeedWait {
		return need, e, nil
	}
	return NeedWait, nil, nil
}

// checkAvailable refuses a request whose sandbox is being deleted, or is absent and may not be made.
func checkAvailable(b *binding.Binding, e *binding.Entry, req Request) error {
	switch {
	case e != nil && e.State == binding.Deleting:
		return ErrNoSandbox
	case e != nil:
		return nil
	case req.ExistingOnly && req.Token == "" && HasUnreplacedLoss(b):
		return fmt.Errorf("%w: %w", ErrNoSandbox, ErrLost)
	case req.ExistingOnly, req.NoNewSession && !HasUnreplacedLoss(b):
		return ErrNoSandbox
	}
	return nil
}

// needToUse returns what must happen before an existing sandbox can be used. The claim may be nil.
func needToUse(e *binding.Entry, claim *binding.Claim, mode Mode, now time.Time) Need {
	claimed := claim != nil && claim.Token == e.Token
	// A passive lease starts no turn, so it shares a sandbox whose save has failed instead of ending it.
	mustEndTurn := turnIsOver(e) && (mode.IsTurn() || !e.Save.Failed)
	if mustEndTurn && !claimed {
		return NeedEndTurn
	}
	// An exclusive request needs the record's claim itself, whichever sandbox has it now.
	claimIsInTheWay := claimed || claim != nil && mode == Exclusive
	if claimIsInTheWay && claim.Purpose != binding.ClaimSave {
		return NeedWait
	}
	// A user overrides a save, except for the one that ends a turn.
	worthWaitingFor := !e.Save.Failed || now.Before(e.UsedAt.Add(WaitForFailedSave))
	if claimed && turnIsOver(e) && worthWaitingFor {
		return NeedWait
	}
	return NeedUse
}

// CheckOpen refuses a session that has ended or is being destroyed.
func CheckOpen(b *binding.Binding, now time.Time) error {
	if now.Before(b.EndedUntil) {
		return ErrEnded
	}
	if claim := LiveClaim(b, now); claim != nil && claim.Purpose == binding.ClaimDestroy {
		return ErrDestroying
	}
	return nil
}

// CheckSession refuses a key that is invalid, or is reserved.
func CheckSession(key binding.Key) error {
	if IsPool(key) {
		return fmt.Errorf("%w: tenants that start with %q are reserved for warm pools",
			binding.ErrInvalidKey, binding.PoolPrefix)
	}
	if key.Session == wholeTenant {
		return fmt.Errorf("%w: the session %q is reserved", binding.ErrInvalidKey, wholeTenant)
	}
	return key.Validate()
}
