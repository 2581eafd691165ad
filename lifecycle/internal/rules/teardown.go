package rules

import (
	"cmp"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// Teardown is a request to destroy some or all of a session's sandboxes.
type Teardown struct {
	Reason       binding.Reason
	Force        bool
	DrainTimeout time.Duration
	// Only and Environment, if set, limit the targets.
	Only        binding.Token
	Environment string
	// Everything targets whatever the record holds when it is marked, and not just what the first read shows.
	Everything bool
	// End also closes the session.
	End bool
}

// Targets returns the entries of b that are within the teardown's limits.
func (t Teardown) Targets(b *binding.Binding) (tokens []binding.Token) {
	for _, e := range b.Entries {
		if (t.Only == "" || e.Token == t.Only) && (t.Environment == "" || e.Environment == t.Environment) {
			tokens = append(tokens, e.Token)
		}
	}
	return tokens
}

// Marked returns the entries that [MarkTeardown] marks in b, where first is the first read.
func (t Teardown) Marked(first, b *binding.Binding) []binding.Token {
	tokens := t.Targets(first)
	if t.Everything {
		tokens = union(tokens, t.Targets(b))
	}
	return tokens
}

func union(older, newer []binding.Token) []binding.Token {
	return append(slices.DeleteFunc(slices.Clone(older), func(token binding.Token) bool {
		return slices.Contains(newer, token)
	}), newer...)
}

// concernsSession tells a destroy of the session's workspace from one of a retained sandbox alone.
func (t Teardown) concernsSession(first *binding.Binding) bool {
	current := first.Current()
	return t.Only == "" && t.Environment == "" || current != nil && slices.Contains(t.Targets(first), current.Token)
}

// GivesUpFiles reports whether a Discard hook must hear of the teardown. A retirement gives up no session's files.
func (t Teardown) GivesUpFiles(first *binding.Binding) bool {
	return t.Environment == "" && t.concernsSession(first)
}

// Listeners says which hooks, in this manager or another, must hear of a teardown.
type Listeners struct {
	Discard, Erase bool
	// At is when the host asked.
	At time.Time
}

// MarkTeardown is the one write that puts a teardown on record. first is the first read. The outcome is
// Interrupted if it overrode another operation, which callers may be waiting for.
func MarkTeardown(claim Term, t Teardown, first binding.Binding, tell Listeners) Rule {
	return func(b *binding.Binding, now time.Time) (Outcome, error) {
		targets := t.Marked(&first, b)
		outcome := Done
		for _, token := range targets {
			if e := b.Entry(token); e != nil {
				t.mark(b, e, now)
			}
		}
		restoreMoveSource(b, now)
		if t.concernsSession(&first) && b.Current() == nil {
			if b.Claim != nil && b.Claim.Purpose != purposeDestroy {
				outcome = Interrupted
			}
			takeClaim(b, claim, purposeDestroy, now)
			if t.Environment == "" {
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
		if tell.Discard {
			b.Discard = cmp.Or(b.Discard, &binding.Discard{})
			b.Discard.Tokens = latestTokens(b.Discard.Tokens, targets)
			b.Discard.At = Later(b.Discard.At, tell.At)
			b.Discard.Final = b.Discard.Final || t.Reason == binding.ReasonEnded
		}
		if tell.Erase {
			addErasure(b, targets, tell.At, erasureDue(tell.At))
		}
		return outcome, nil
	}
}

func (t Teardown) mark(b *binding.Binding, e *binding.Entry, now time.Time) {
	if t.Environment != "" && hasFiles(e) {
		notePredecessor(b, e, binding.ReasonRetired, now)
	}
	// A creator that only froze must find that the host destroyed its try.
	if t.Environment == "" && e.State == binding.Deleting && e.Reason == binding.ReasonAbandoned {
		e.Reason = t.Reason
	}
	if t.Force {
		markDeleting(e, t.Reason, now, now)
		e.Holds = nil
		return
	}
	markDeleting(e, t.Reason, now.Add(t.DrainTimeout), now)
}

// latestTokens joins two lists, and keeps as many of the newest as a record holds.
func latestTokens(older, newer []binding.Token) []binding.Token {
	tokens := union(older, newer)
	return tokens[max(0, len(tokens)-binding.MaxEntries):]
}

// SparedNewer reports whether b has a sandbox newer than those that the caller meant to destroy.
func (t Teardown) SparedNewer(first, b *binding.Binding) bool {
	if t.Everything || t.Environment != "" {
		return false
	}
	if t.Only == "" {
		return slices.ContainsFunc(b.Entries, func(e binding.Entry) bool {
			return e.State != binding.Deleting && first.Entry(e.Token) == nil
		})
	}
	// A sandbox that was set aside on purpose is expected to have a successor.
	named := first.Entry(t.Only)
	if named != nil && !named.State.Current() && !slices.Contains(
		[]binding.Reason{binding.ReasonLost, binding.ReasonMoving, binding.ReasonMoved, binding.ReasonExpired}, named.Reason) {
		return false
	}
	return b.Current() != nil
}

// ClearDiscard takes off the record the request that the Discard hook has heard of, unless another has joined it.
func ClearDiscard(told binding.Discard) Rule {
	return func(b *binding.Binding, _ time.Time) (Outcome, error) {
		if d := b.Discard; d == nil || !d.At.Equal(told.At) || d.Final != told.Final || !slices.Equal(d.Tokens, told.Tokens) {
			return Unneeded, nil
		}
		b.Discard = nil
		return Done, nil
	}
}
