package sandbind

import (
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

// Lease returns the turn's lease, for running commands of your own. The sandbox is made or woken now, unless a call has
// done that. The turn releases the lease.
func (t *Turn) Lease(ctx context.Context) (*lifecycle.Lease, error) {
	ctx, release := t.within(ctx)
	defer release()
	lease, err := t.acquireOnce(ctx)
	return lease, wrap(wait.WithCause(ctx, err))
}

func (t *Turn) acquireOnce(ctx context.Context) (*lifecycle.Lease, error) {
	if err := context.Cause(t.ctx); err != nil {
		return nil, err
	}
	select {
	case t.leasing <- struct{}{}:
		defer func() { <-t.leasing }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if t.lease != nil {
		return t.lease, nil
	}
	// A mark from after the sandbox was made could not tell that the session had no files.
	if err := t.mark.await(ctx); err != nil {
		return nil, err
	}
	lease, err := t.acquire(ctx)
	if errors.Is(err, providers.ErrNotFound) { // This time the loss is confirmed, and the sandbox replaced.
		lease, err = t.acquire(ctx)
	}
	if err != nil {
		return nil, err
	}
	t.lease = lease
	context.AfterFunc(lease.Context(), func() { t.cancel(context.Cause(lease.Context())) })
	return lease, nil
}

// acquire returns an exclusive lease on a sandbox that is ready for the message.
func (t *Turn) acquire(ctx context.Context) (*lifecycle.Lease, error) {
	c := t.client
	options, err := c.cfg.leaseOptions(ctx, t.key)
	if err != nil {
		return nil, err
	}
	options = append(options, lifecycle.NamedTurn(t.label))
	if t.label == "" { // Otherwise the first save is the check.
		options = append(options, lifecycle.Checked())
	}
	before, err := c.manager.Status(ctx, t.key)
	if err != nil {
		return nil, err
	}
	t.moveIfOutdated(ctx, before)
	lease, err := c.manager.Acquire(ctx, t.key, options...)
	if err != nil {
		return nil, err
	}
	// A Stop on another replica may be too recent for the watch, and have been a rewind's.
	if err := t.watch.Check(ctx); err != nil {
		lease.Release()
		return nil, err
	}
	t.noticeOrigin(lease)
	previous, _ := before.Current()
	t.lastTurnAt = previous.TurnAt
	err = t.prepare(ctx, lease, isNew(lease) && lease.Token() != previous.Token)
	if err == nil {
		err = t.supply(ctx, lease)
	}
	if err != nil {
		t.stopServing()
		lease.Release()
		return nil, err
	}
	t.noticeUpsets(lease)
	return lease, nil
}

func isNew(lease *lifecycle.Lease) bool {
	return lease.Origin() == lifecycle.Created || lease.Origin() == lifecycle.Replaced
}

// prepare stops what another message's cut turn left, and saves the files as this message finds them.
func (t *Turn) prepare(ctx context.Context, lease *lifecycle.Lease, isUntouched bool) error {
	isRepeat := t.label != "" && lease.PreviousTurnName() == t.label
	if lease.PreviousTurnCut() && !isRepeat {
		t.notice(NoticeCut, "An earlier message was cut off by a failure of the server, and may be half done.")
		if err := toolkit.StopTurn(ctx, lease, lease.PreviousTurnName()); errors.Is(err, providers.ErrNotFound) {
			return err
		} else if err != nil {
			t.client.warn("a cut turn's commands may still be running", t.key, err)
		}
	}
	if t.label == "" {
		return nil
	}
	if isUntouched {
		return t.noticeUnmarked(t.mark.moveTo(ctx, workspace.Backup{}))
	}
	saved, err := t.client.cfg.Backups.SaveChanges(ctx, lease)
	switch {
	case err == nil:
		t.noticeOmitted(saved)
		return t.noticeUnmarked(t.mark.moveTo(ctx, saved))
	case errors.Is(err, providers.ErrNotFound), ctx.Err() != nil, lease.Context().Err() != nil:
		return err
	}
	// The turn goes on, since it may be what deletes the files that are too many to save.
	return t.noticeUnmarked(err)
}

// noticeUnmarked lets a turn go on without its mark, unless the session has been deleted.
func (t *Turn) noticeUnmarked(err error) error {
	if err == nil || errors.Is(err, ErrDeleted) || errors.Is(err, lifecycle.ErrDestroying) {
		return err
	}
	t.client.warn("no checkpoint was taken before a message", t.key, err)
	t.notice(NoticeUnsaved, "No checkpoint was taken before this message, so a rewind may fail or give older files.")
	return nil
}

// moveBackOff is how long a sandbox that has failed to move is left as it is.
const moveBackOff = time.Hour

// moveIfOutdated gives the session a new sandbox with the files of its outdated one. If that fails, the old one serves.
func (t *Turn) moveIfOutdated(ctx context.Context, status lifecycle.Status) {
	c := t.client
	current, _ := status.Current()
	// A cut turn may be about to be repeated, and only the old sandbox knows which of its calls have run.
	isAtWork := status.TurnRunning || current.TurnCut || !current.AwakeUntil.IsZero()
	if !current.Outdated || isAtWork || c.cfg.KeepOutdated {
		return
	}
	c.mu.Lock()
	failedAt, hasFailed := c.failedMoves.Get(t.key)
	c.mu.Unlock()
	if hasFailed && time.Since(failedAt) < moveBackOff {
		return
	}

	err := c.manager.WithRoom(ctx, func() error { return c.manager.Move(ctx, t.key, "", c.transfer()) })
	switch {
	case err == nil:
		t.notice(NoticeRestarted, "The sandbox was updated. "+onlyFilesKept)
	case ctx.Err() == nil && !errors.Is(err, lifecycle.ErrBusy):
		c.warn("an outdated sandbox was not replaced", t.key, err)
		c.mu.Lock()
		c.failedMoves.Put(t.key, time.Now())
		c.mu.Unlock()
	}
}

// stopCalls stops the commands that a stopped turn has left running.
func (t *Turn) stopCalls(ctx context.Context) {
	err := despiteInterrupt(func() error { return toolkit.StopTurn(ctx, t.lease, t.label) })
	if err != nil && !errors.Is(err, lifecycle.ErrLeaseEnded) {
		t.client.warn("a stopped turn's commands may still be running", t.key, err)
	}
}

// despiteInterrupt tries again if a Stop has reached the lease meanwhile. That happens only once to a lease.
func despiteInterrupt(do func() error) error {
	err := do()
	if errors.Is(err, lifecycle.ErrInterrupted) {
		return do()
	}
	return err
}

// save takes the checkpoint at the turn's end.
func (t *Turn) save(ctx context.Context) error {
	saveOn := func(lease *lifecycle.Lease) error {
		saved, err := t.client.cfg.Backups.Save(ctx, lease)
		t.noticeOmitted(saved)
		return err
	}
	err := despiteInterrupt(func() error { return saveOn(t.lease) })
	if errors.Is(err, providers.ErrNotRunning) { // This wakes it.
		err = saveOn(t.lease)
	}
	if !errors.Is(err, lifecycle.ErrLeaseEnded) {
		return err
	}
	lease, acquireErr := t.client.manager.Acquire(ctx, t.key, lifecycle.Passive(), lifecycle.ExistingOnly())
	defer lease.Release()
	if acquireErr != nil || lease.Token() != t.lease.Token() {
		return errors.Join(err, acquireErr)
	}
	return saveOn(lease)
}
