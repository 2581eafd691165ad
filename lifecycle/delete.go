package lifecycle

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

// deleteStepTimeout bounds finding, checking and deleting one sandbox.
const deleteStepTimeout = 3 * time.Minute

// These are deletes that must wait, and have not failed.
var (
	errSeeking = fmt.Errorf("%w: a creation may still land, and is being looked for", ErrPending)
	errWaking  = fmt.Errorf("%w: a wake may still be in flight, so the delete will be repeated", ErrPending)
)

// asPending wraps the failure of a delete that is on record in ErrPending.
func asPending(err error) error {
	if err == nil || errors.Is(err, ErrPending) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrPending, err)
}

// deleteSandbox deletes a sandbox that is on record as Deleting and drained, and takes it off the record once
// it is confirmed gone. Nothing else deletes one. A failure is put on record.
func (m *Manager) deleteSandbox(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry) (Result, error) {
	if e.State != binding.Deleting {
		return ResultFailed, fmt.Errorf("%w: the sandbox is %s, and so may not be deleted", rules.ErrChanged, e.State)
	}
	ctx, cancel := context.WithTimeout(ctx, deleteStepTimeout)
	defer cancel()
	outcome, err := m.deleteAndRemove(ctx, env, key, &e)
	switch {
	case err != nil:
		return m.finishStep(ctx, StepDelete, key, &e, err)
	case outcome == rules.Seeking:
		return ResultWaiting, errSeeking
	case outcome == rules.Waking:
		return ResultWaiting, errWaking
	case outcome == rules.Done:
		m.afterRemoval(ctx, EventDeleted, key, &e)
	}
	return ResultDone, nil
}

// deleteAndRemove also gives e its ID, if it had none and its sandbox is found.
func (m *Manager) deleteAndRemove(
	ctx context.Context,
	env *envs.Env,
	key binding.Key,
	e *binding.Entry,
) (rules.Outcome, error) {
	began := m.records.Now()
	if e.ID == "" {
		if err := m.findID(ctx, env, key, e); err != nil {
			return 0, err
		}
	}
	if e.ID != "" && rules.NeedsSealCheck(e) {
		unsealed, err := m.pools.IsUnsealed(ctx, env, key, e)
		if err != nil {
			return 0, err
		}
		if unsealed {
			return rules.Unneeded, m.disown(ctx, key, *e)
		}
	}
	var wasRunning bool
	if e.ID != "" {
		hasLeftRecord := func() bool {
			b, err := m.records.Read(ctx, key)
			return err == nil && b.Entry(e.Token) == nil
		}
		var err error
		wasRunning, err = m.remote.Delete(ctx, env, e, hasLeftRecord)
		if err != nil {
			return 0, err
		}
	}
	removed, err := m.records.Apply(ctx, key, rules.RemoveIfGone(*e, began, wasRunning))
	if removed.Outcome == rules.Unneeded && removed.Sent {
		return rules.Done, err // Its own write landed after all.
	}
	return removed.Outcome, err
}

// findID looks for a sandbox by its entry's labels. If there is one it records the ID, also in e.
func (m *Manager) findID(ctx context.Context, env *envs.Env, key binding.Key, e *binding.Entry) error {
	ids, err := m.remote.FindByLabels(ctx, env, *e)
	if err != nil || len(ids) == 0 {
		return err
	}
	found := make([]rules.Discovered, len(ids))
	for i, id := range ids {
		found[i] = rules.Discovered{ID: id, Spare: binding.NewToken()}
	}
	recorded, err := m.records.Apply(ctx, key, rules.RecordDiscovered(*e, found))
	if err != nil {
		return err
	}
	if updated := recorded.Record.Entry(e.Token); updated != nil {
		*e = *updated
	}
	return nil
}

// disown takes a sandbox that is some session's off its pool's record, and leaves it for Reconcile to report.
func (m *Manager) disown(ctx context.Context, key binding.Key, e binding.Entry) error {
	disowned, err := m.records.Apply(ctx, key, rules.Disown(e.Token))
	if err == nil && disowned.Sent {
		e.Reason = binding.ReasonStray
		m.report(EventForgotten, key, &e)
	}
	return err
}

// afterRemoval clears up after an entry that has left the record, and reports it.
func (m *Manager) afterRemoval(ctx context.Context, kind EventKind, key binding.Key, e *binding.Entry) {
	if wasImported := len(e.Labels) == 0; wasImported {
		m.records.ReleaseImport(ctx, key, e)
	}
	m.report(kind, key, e)
}

// deleteNow is deleteSandbox in the entry's own environment.
func (m *Manager) deleteNow(ctx context.Context, key binding.Key, e binding.Entry) error {
	env, err := m.envs.get(ctx, e.Environment)
	if err != nil {
		return err
	}
	_, err = m.deleteSandbox(ctx, env.Env, key, e)
	return err
}

// deletePaced is deleteNow for one of many. It waits for the account's rate limit, unless that would take long.
func (m *Manager) deletePaced(ctx context.Context, key binding.Key, e binding.Entry) error {
	const (
		maxTries = 5
		maxWait  = 10 * time.Minute
	)
	env, err := m.envs.get(ctx, e.Environment)
	if err != nil {
		return err
	}
	background := m.remote.Background(&e)
	began := time.Now()
	for tries := 1; ; tries++ {
		for pause := background.Reserve(); pause > 0; pause = background.Reserve() {
			if pause > sweep.MaxPause || time.Since(began) > maxWait {
				return fmt.Errorf(
					"%w: the provider's rate limit leaves no room for the delete now",
					providers.ErrCapacity,
				)
			}
			if err := wait.Sleep(ctx, pause); err != nil {
				return err
			}
		}
		result, err := m.deleteSandbox(background.Mark(ctx), env.Env, key, e)
		if result != resultThrottled || tries == maxTries {
			return err
		}
	}
}

// tryDelete makes one short try, even if ctx has ended, at a delete that a sweep would otherwise do.
func (m *Manager) tryDelete(ctx context.Context, key binding.Key, e binding.Entry) {
	if m.tasks.Context().Err() != nil || !rules.Drained(&e, m.records.Now()) {
		return
	}
	ctx, stop := m.tasks.Detach(ctx, rules.TermLength)
	defer stop()
	_ = m.deleteNow(ctx, key, e) // After a failure it stays on record, with the error.
}
