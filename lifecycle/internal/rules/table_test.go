package rules

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sandbind/sandbind/binding"
)

var (
	now    = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	ours   = Term{ID: "ours", Owner: "me", Token: "a"}
	oursB  = Term{ID: "ours", Owner: "me", Token: "b"}
	theirs = Term{ID: "theirs", Owner: "them", Token: "a"}
)

func in(d time.Duration) time.Time { return now.Add(d) }

// edit changes a record. A case lists the edits that make its record, and those that the rule must make.
type edit func(b *binding.Binding)

type edits = []edit

// entry adds a sandbox that was last used an hour ago.
func entry(token binding.Token, state binding.State, reason binding.Reason) edit {
	return func(b *binding.Binding) {
		b.Entries = append(b.Entries, binding.Entry{
			Token: token, ID: "id-" + string(token), Environment: "main", State: state, Reason: reason,
			Power:     binding.Power{StopConfirmed: state == binding.Suspended},
			ChangedAt: in(-time.Hour), UsedAt: in(-time.Hour),
			Policy: binding.Policy{SuspendAfter: 15 * time.Minute, DeleteAfter: 7 * day},
		})
	}
}

var (
	ready     = entry("a", binding.Ready, binding.ReasonRequested)
	suspended = entry("a", binding.Suspended, binding.ReasonIdle)
	deleting  = entry("a", binding.Deleting, binding.ReasonDestroyed)
	lost      = entry("a", binding.Retained, binding.ReasonLost)
	moving    = entry("a", binding.Retained, binding.ReasonMoving)
	inCreate  = entry("a", binding.Creating, binding.ReasonRequested)

	perTurn    = on("a", func(e *binding.Entry) { e.Turns.Single = true })
	unsaved    = on("a", func(e *binding.Entry) { e.Save.Needed = true })
	saveFailed = on("a", func(e *binding.Entry) { e.Save.Failed = true })
	noID       = on("a", func(e *binding.Entry) { e.ID = "" })
	failedOnce = on("a", func(e *binding.Entry) {
		e.Retry.Attempts, e.Retry.At, e.Retry.LastError = 1, in(30*time.Second), "boom"
	})
	noFailure = on("a", clearFailure)
	newEpoch  = on("a", func(e *binding.Entry) { e.Power.Epoch++ })
	turned    = on("a", func(e *binding.Entry) { e.Turns.LastAt = now })
	used      = on("a", func(e *binding.Entry) { e.UsedAt, e.Save.Needed = now, true })
)

func on(token binding.Token, change func(e *binding.Entry)) edit {
	return func(b *binding.Binding) { change(b.Entry(token)) }
}

func becomes(token binding.Token, state binding.State, reason binding.Reason) edit {
	return on(token, func(e *binding.Entry) { e.State, e.Reason, e.ChangedAt = state, reason, now })
}

func stopConfirmed(is bool) edit {
	return on("a", func(e *binding.Entry) { e.Power.StopConfirmed = is })
}

func retryIn(d time.Duration) edit { return on("a", func(e *binding.Entry) { e.Retry.At = in(d) }) }
func graceFor(d time.Duration) edit {
	return on("a", func(e *binding.Entry) { e.Delays.GraceUntil = in(d) })
}

func reservedFor(d time.Duration) edit {
	return on("a", func(e *binding.Entry) { e.Delays.ReservedUntil = in(d) })
}

func rechecked(b *binding.Binding) { b.Entry("a").Retention.Rechecked = true }

func drainIn(token binding.Token, d time.Duration) edit {
	return on(token, func(e *binding.Entry) { e.Removal.DrainUntil = in(d) })
}

func keptFor(token binding.Token, d time.Duration) edit {
	return on(token, func(e *binding.Entry) { e.Retention.Until = in(d) })
}

func waking(d time.Duration, ids ...string) edit {
	return on("a", func(e *binding.Entry) { e.Power.Wakes.Until, e.Power.Wakes.IDs = after(now, d), ids })
}

// held sets the holds on "a", each with the given time left.
func held(left time.Duration, holds ...Term) edit {
	return on("a", func(e *binding.Entry) {
		e.Holds = nil
		for _, h := range holds {
			e.Holds = append(e.Holds, binding.Hold{ID: h.ID, Owner: h.Owner, ExpiresAt: in(left)})
		}
	})
}

func claimed(by Term, purpose binding.ClaimPurpose) edit {
	return func(b *binding.Binding) {
		b.Claim = &binding.Claim{
			ID:        by.ID,
			Owner:     by.Owner,
			Purpose:   purpose,
			Token:     by.Token,
			ExpiresAt: in(TermLength),
		}
	}
}

func unclaimed(b *binding.Binding) { b.Claim = nil }
func ended(b *binding.Binding)     { b.EndedUntil = in(day) }
func noLoss(b *binding.Binding)    { b.LastLoss = nil }

func lossOfA(replacedBy binding.Token) edit {
	return func(b *binding.Binding) {
		b.LastLoss = &binding.Loss{Token: "a", ID: "id-a", At: now, Detail: "gone", ReplacedBy: replacedBy}
	}
}

func followsA(reason binding.Reason) edit {
	return func(b *binding.Binding) { b.Predecessor = &binding.Predecessor{Token: "a", Reason: reason, At: now} }
}

func discarding(final bool, tokens ...binding.Token) edit {
	return func(b *binding.Binding) { b.Discard = &binding.Discard{At: now, Tokens: tokens, Final: final} }
}

func removed(token binding.Token) edit { return func(b *binding.Binding) { removeEntry(b, token) } }

func record(all ...edit) binding.Binding {
	var b binding.Binding
	for _, change := range all {
		change(&b)
	}
	return b
}

// transition is one row of a table. want is an Outcome or a refusal, and changes are all that may change.
type transition struct {
	name    string
	rule    Rule
	given   edits
	want    any
	changes edits
}

func check(t *testing.T, table []transition) {
	t.Helper()
	for _, row := range table {
		t.Run(strings.ReplaceAll(row.name, " ", "_"), func(t *testing.T) {
			b := record(row.given...)
			want := record(append(row.given, row.changes...)...)
			outcome, err := row.rule(&b, now)
			wantOutcome, wantErr := row.want, error(nil)
			if refusal, ok := row.want.(error); ok {
				wantOutcome, wantErr = Refused, refusal
			}
			if outcome != wantOutcome || !errors.Is(err, wantErr) {
				t.Errorf("got outcome %d and error %v, want %v", outcome, err, row.want)
			}
			if diff := cmp.Diff(want, b, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("the record (-want +got):\n%s", diff)
			}
			// A rule may meet its own edit after a write whose reply was lost. Only a failure is counted twice.
			once := b.Clone()
			_, _ = row.rule(&b, now)
			again := cmp.Diff(once, b, cmpopts.EquateEmpty())
			if again != "" && !strings.Contains(row.name, "backs off") {
				t.Errorf("a second run changed the record again:\n%s", again)
			}
		})
	}
}

func many(n int, state binding.State, reason binding.Reason) (all edits) {
	for i := range n {
		all = append(all, entry(binding.Token(fmt.Sprint(i)), state, reason))
	}
	return all
}
