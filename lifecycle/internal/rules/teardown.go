package rules

import (
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Teardown is a request to destroy some or all of a session's sandboxes.
type Teardown struct {
	Reason       binding.Reason
	Force        bool
	DrainTimeout time.Duration
	// Only and Environment, if set, limit the targets. Environment is for a retirement.
	Only        binding.Token
	Environment string
	// Everything targets whatever the record holds when it is marked, and not just what the first read shows.
	Everything bool
	// End also closes the session.
	End bool
}

func (t Teardown) isRetirement() bool { return t.Environment != "" }

// Targets returns the entries of b that are within the teardown's limits.
func (t Teardown) Targets(b *binding.Binding) []binding.Token {
	var tokens []binding.Token
	for i := range b.Entries {
		if e := &b.Entries[i]; t.covers(e) {
			tokens = append(tokens, e.Token)
		}
	}
	return tokens
}

func (t Teardown) covers(e *binding.Entry) bool {
	return (t.Only == "" || e.Token == t.Only) && (!t.isRetirement() || e.Environment == t.Environment)
}

// Marked returns the entries that [MarkTeardown] marks in b, where first is the first read.
func (t Teardown) Marked(first, b *binding.Binding) []binding.Token {
	tokens := t.Targets(first)
	if t.Everything {
		tokens = union(tokens, t.Targets(b))
	}
	return tokens
}

// union returns the tokens of both lists once each, with the newer ones last.
func union(older, newer []binding.Token) []binding.Token {
	isInNewer := func(token binding.Token) bool { return slices.Contains(newer, token) }
	onlyOlder := slices.DeleteFunc(slices.Clone(older), isInNewer)
	return append(onlyOlder, newer...)
}

// latestTokens joins two lists, and keeps as many of the newest as a record holds.
func latestTokens(older, newer []binding.Token) []binding.Token {
	tokens := union(older, newer)
	return tokens[max(0, len(tokens)-binding.MaxEntries):]
}

// concernsSession reports whether the teardown is of the session's workspace, and not of a retained sandbox alone.
func (t Teardown) concernsSession(first *binding.Binding) bool {
	if t.Only == "" && !t.isRetirement() {
		return true
	}
	current := first.Current()
	return current != nil && t.covers(current)
}

// GivesUpFiles reports whether the Discard hook must run for the teardown. A retirement gives up no session's files.
func (t Teardown) GivesUpFiles(first *binding.Binding) bool {
	return !t.isRetirement() && t.concernsSession(first)
}

// Listeners says which hooks, in this manager or another, must run for a teardown.
type Listeners struct {
	Discard bool
	Erase   bool
	// At is when the host asked.
	At time.Time
}

// MarkTeardown is the one write that puts a teardown on record. first is the first read. The outcome is
// Interrupted if it overrode another operation, which callers may be waiting for.
func MarkTeardown(claim Term, t Teardown, first binding.Binding, listeners Listeners) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		targets := t.Marked(&first, b)
		for _, token := range targets {
			if e := b.Entry(token); e != nil {
				t.mark(b, e, now)
			}
		}
		restoreMoveSource(b, now)

		outcome := Done
		if t.concernsSession(&first) && b.Current() == nil {
			if b.Claim != nil && !claimIs(b, binding.ClaimDestroy) {
				outcome = Interrupted
			}
			takeClaim(b, claim, binding.ClaimDestroy, now)
			if !t.isRetirement() {
				b.LastLoss = nil
				b.Predecessor = nil
			}
		}
		if t.GivesUpFiles(&first) {
			b.Identity = nil
		}
		if t.End {
			b.EndedUntil = now.Add(endedFor)
		}
		if listeners.Discard {
			addDiscard(b, targets, listeners.At, t.Reason == binding.ReasonEnded)
		}
		if listeners.Erase {
			addErasure(b, targets, listeners.At, erasureDue(listeners.At))
		}
		return outcome, nil
	}
}

func (t Teardown) mark(b *binding.Binding, e *binding.Entry, now time.Time) {
	if t.isRetirement() && isEstablished(e) {
		notePredecessor(b, e, binding.ReasonRetired, now)
	}
	// If its creator was only frozen, it must find that the host destroyed the sandbox.
	if !t.isRetirement() && isAbandoned(e) {
		e.Reason = t.Reason
	}
	if t.Force {
		markDeleting(e, t.Reason, now, now)
		e.Holds = nil
		return
	}
	markDeleting(e, t.Reason, now.Add(t.DrainTimeout), now)
}

// SparedNewer reports whether b has a sandbox newer than those that the caller meant to destroy.
func (t Teardown) SparedNewer(first, b *binding.Binding) bool {
	if t.Everything || t.isRetirement() {
		return false
	}
	if t.Only == "" {
		return anyEntry(b, func(e *binding.Entry) bool {
			return e.State != binding.Deleting && first.Entry(e.Token) == nil
		})
	}
	if named := first.Entry(t.Only); named != nil && wasSetAsideOnPurpose(named) {
		return false // The caller expects it to have a successor.
	}
	return b.Current() != nil
}

// wasSetAsideOnPurpose reports whether a sandbox is not current, for a reason other than a loss, a move or an expiry.
func wasSetAsideOnPurpose(e *binding.Entry) bool {
	switch e.Reason {
	case binding.ReasonLost, binding.ReasonMoving, binding.ReasonMoved, binding.ReasonExpired:
		return false
	}
	return !e.State.Current()
}

// addDiscard puts a request for the Discard hook on record, or adds to the one that is there.
func addDiscard(b *binding.Binding, tokens []binding.Token, at time.Time, final bool) {
	if b.Discard == nil {
		b.Discard = &binding.Discard{}
	}
	b.Discard.Tokens = latestTokens(b.Discard.Tokens, tokens)
	b.Discard.At = Later(b.Discard.At, at)
	b.Discard.Final = b.Discard.Final || final
}

// ClearDiscard takes off the record the request that the Discard hook has handled, unless it has been added to.
func ClearDiscard(handled binding.Discard) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		d := b.Discard
		if d == nil || !d.At.Equal(handled.At) || d.Final != handled.Final || !slices.Equal(d.Tokens, handled.Tokens) {
			return Unneeded, nil
		}
		b.Discard = nil
		return Done, nil
	}
}
