package lifecycle

import (
	"context"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

var errClearedAway = fmt.Errorf("%w, or a sweep cleared it away while this process was frozen or cut off",
	ErrDestroying)

// abandon records that a creation has failed, deletes what it made, and returns the error for its callers. That is
// nil if the creation only lost its claim to another, so that they can decide again.
func (c *creation) abandon(ctx context.Context, cause error) error {
	lostClaim := c.claim.Gone()
	recorded, ok := c.recordAbandoned(ctx)
	e := recorded.Record.Entry(c.Token)
	mustDelete := ok && e != nil && e.State == binding.Deleting

	if ok && c.wasDisplaced(e) {
		c.displaced = true
		if mustDelete {
			c.m.tryDelete(ctx, c.Key, *e)
		}
		return nil
	}

	destroyErr := c.checkDestroyed(recorded)
	if destroyErr != nil {
		cause = destroyErr // The original cause is only what the destroy cut short.
	}
	isRoutine := c.progress == rules.NotSent && (lostClaim || c.wasTurnedAway())
	if !isRoutine {
		c.m.reportFailure(StepCreate, c.Key, &c.entry, cause)
	}
	if mustDelete {
		if destroyErr != nil {
			letWaitersSee(ctx)
		}
		c.m.tryDelete(ctx, c.Key, *e)
	}

	switch {
	case c.m.records.Now().Before(recorded.Record.EndedUntil):
		return ErrEnded
	case lostClaim && destroyErr == nil && ok:
		return nil
	}
	return cause
}

// recordAbandoned reports false, and logs why, if the write failed. A sweep then finds the creation's claim lapsed.
func (c *creation) recordAbandoned(ctx context.Context) (records.Result, bool) {
	ctx, cancel := records.CleanupContext(ctx)
	defer cancel()
	recorded, err := c.m.records.Apply(ctx, c.Key, rules.AbandonCreate(c.claim.Term, c.entry, c.progress))
	if err != nil {
		c.m.cfg.Logger.Warn("sandbind: a failed creation could not be recorded as such",
			"token", c.Token, "id", c.entry.ID, "error", c.env.Redact(err.Error()))
	}
	return recorded, err == nil
}

// wasDisplaced reports whether a pool's new sandbox was discarded by somebody else, as to make room under a cap. e is
// its entry, or nil.
func (c *creation) wasDisplaced(e *binding.Entry) bool {
	discardedByOther := e == nil || e.Reason != binding.ReasonAbandoned
	return rules.IsPool(c.Key) && c.progress != rules.NotSent && discardedByOther
}

// checkDestroyed returns an error that wraps ErrDestroying if the host has, or may have, destroyed the creation.
func (c *creation) checkDestroyed(recorded records.Result) error {
	if recorded.Outcome == rules.TornDown {
		return ErrDestroying
	}
	if recorded.Outcome != rules.Vanished || c.progress == rules.NotSent {
		return nil
	}
	_ = c.claim.MarkLost()
	switch {
	case c.claim.Overridden():
		return ErrDestroying // Only a destroy removes a creation whose claim has not lapsed.
	case recorded.Record.Current() == nil:
		// It may have been a sweep. But a destroy leaves no trace, so the session is not given another sandbox.
		return errClearedAway
	}
	return nil
}
