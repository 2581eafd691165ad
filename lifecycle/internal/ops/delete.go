package ops

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/sweep"
	"github.com/sandbind/sandbind/providers"
)

// ErrPending is lifecycle.ErrPending.
var ErrPending = errors.New("the delete is pending")

// deleteStepTimeout bounds finding, checking and deleting one sandbox.
const deleteStepTimeout = 3 * time.Minute

// These are deletes that must wait, and have not failed.
var (
	errSeeking = fmt.Errorf("%w: a creation may still land, and is being looked for", ErrPending)
	errWaking  = fmt.Errorf("%w: a wake may still be in flight, so the delete will be repeated", ErrPending)
)

// pending marks the failure of a delete that is on record.
func pending(err error) error {
	if err == nil || errors.Is(err, ErrPending) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrPending, err)
}

// deleteSandbox deletes a sandbox that is on record as Deleting and drained, and takes it off the record once
// it is confirmed gone. Nothing else deletes one. A failure is put on record.
func (o *Ops) deleteSandbox(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry) (Result, error) {
	if e.State != binding.Deleting {
		return Failed, fmt.Errorf("%w: the sandbox is %s, and so may not be deleted", rules.ErrChanged, e.State)
	}
	ctx, cancel := context.WithTimeout(ctx, deleteStepTimeout)
	defer cancel()
	outcome, err := o.deleteAndRemove(ctx, env, key, &e)
	switch {
	case err != nil:
		return o.putOff(ctx, rules.StepDelete, key, &e, classify(err), err)
	case outcome == rules.Seeking:
		return Waiting, errSeeking
	case outcome == rules.Waking:
		return Waiting, errWaking
	case outcome == rules.Done:
		o.afterRemoval(ctx, eventDeleted, key, &e)
	}
	return Done, nil
}

// deleteAndRemove also gives e its ID, if it had none and its sandbox is found.
func (o *Ops) deleteAndRemove(ctx context.Context, env *envs.Env, key binding.Key, e *binding.Entry) (rules.Outcome, error) {
	began := o.records.Now()
	if e.ID == "" {
		if err := o.findID(ctx, env, key, e); err != nil {
			return 0, err
		}
	}
	if e.ID != "" && rules.NeedsSealCheck(e) {
		taken, err := o.isSomebodys(ctx, env, key, e)
		if err != nil {
			return 0, err
		}
		if taken {
			return rules.Unneeded, o.disown(ctx, key, *e)
		}
	}
	var wasRunning bool
	if e.ID != "" {
		var err error
		wasRunning, err = o.remote.Delete(ctx, env, e, func() bool {
			b, err := o.records.Read(ctx, key)
			return err == nil && b.Entry(e.Token) == nil
		})
		if err != nil {
			return 0, err
		}
	}
	removed, err := o.records.Apply(ctx, key, rules.RemoveIfGone(*e, began, wasRunning))
	if removed.Outcome == rules.Unneeded && removed.Sent {
		return rules.Done, err // its own write landed after all
	}
	return removed.Outcome, err
}

// findID looks for a try's sandbox by its labels, and if there is one records its ID, also in e.
func (o *Ops) findID(ctx context.Context, env *envs.Env, key binding.Key, e *binding.Entry) error {
	ids, err := o.remote.FindTry(ctx, env, *e)
	if len(ids) == 0 {
		return err
	}
	found := make([]rules.Sighted, len(ids))
	for i, id := range ids {
		found[i] = rules.Sighted{ID: id, Spare: binding.NewToken()}
	}
	recorded, err := o.records.Apply(ctx, key, rules.RecordSighted(*e, found))
	if own := recorded.Record.Entry(e.Token); err == nil && own != nil {
		*e = *own
	}
	return err
}

// afterRemoval clears up after an entry that has left the record, and reports it.
func (o *Ops) afterRemoval(ctx context.Context, kind EventKind, key binding.Key, e *binding.Entry) {
	if len(e.Labels) == 0 {
		o.records.ReleaseImport(ctx, key, e)
	}
	o.report(kind, key, e)
}

// deleteIn is deleteSandbox in the entry's own environment.
func (o *Ops) deleteIn(ctx context.Context, key binding.Key, e binding.Entry) error {
	env, err := o.envs.Get(ctx, e.Environment)
	if err == nil {
		_, err = o.deleteSandbox(ctx, env, key, e)
	}
	return err
}

// deletePaced is deleteIn for one of many. It waits for the account's rate limit, unless that asks for long.
func (o *Ops) deletePaced(ctx context.Context, key binding.Key, e binding.Entry) error {
	const maxRefusals, longestWait = 5, 10 * time.Minute
	env, err := o.envs.Get(ctx, e.Environment)
	if err != nil {
		return err
	}
	background := o.remote.Background(&e)
	began := time.Now()
	for refusals := 0; ; {
		switch pause := background.Reserve(); {
		case pause > sweep.LongestPause, pause > 0 && time.Since(began) > longestWait:
			return fmt.Errorf("%w: the provider's rate limit leaves no room for the delete now", providers.ErrCapacity)
		case pause > 0:
			if err := wait.Sleep(ctx, pause); err != nil {
				return err
			}
		default:
			result, err := o.deleteSandbox(background.Mark(ctx), env, key, e)
			refusals++
			if result != throttled || refusals == maxRefusals {
				return err
			}
		}
	}
}

// deleteSoon makes one short try, even if ctx has ended, at a delete that a sweep would otherwise do.
func (o *Ops) deleteSoon(ctx context.Context, key binding.Key, e binding.Entry) {
	if o.tasks.Context().Err() != nil || !rules.Drained(&e, o.records.Now()) {
		return
	}
	ctx, cancel := o.detached(ctx, rules.TermLength)
	defer cancel()
	_ = o.deleteIn(ctx, key, e) // it stays on record, with the failure
}
