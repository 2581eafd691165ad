package sandbind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

// Recover has a session go on from its last checkpoint in another environment, when its own is gone for good: a dead
// machine, or a closed account. An empty name is [Config.Environment], which may have got another provider.
//
// The old sandbox is taken off the record, and logged. If its provider ever comes back, [lifecycle.Manager.Reconcile]
// finds it. If it still answers now, the session is moved with its latest files instead.
func (c *Client) Recover(ctx context.Context, key Key, environment string) error {
	environment = cmp.Or(environment, c.cfg.Environment)
	return c.doBetweenTurns(ctx, key, func(ctx context.Context) error {
		status, err := c.manager.Status(ctx, key)
		old, hasSandbox := status.Current()
		if err != nil || !hasSandbox {
			return err // Its next sandbox is filled from the checkpoint anyway.
		}
		answers, err := c.answers(ctx, key)
		switch {
		case err != nil:
			return err
		case answers && old.Environment == environment:
			return nil
		case answers:
			return c.manager.WithRoom(ctx, func() error { return c.manager.Move(ctx, key, environment, c.transfer()) })
		}
		restoreErr := c.restoreIn(ctx, key, environment)
		if ignore(restoreErr, lifecycle.ErrQuota) != nil {
			return restoreErr
		}
		if err := c.forgetAlike(ctx, status, old); err != nil || restoreErr == nil {
			return err
		}
		return c.restoreIn(ctx, key, environment) // The old sandbox may have been what filled the cap.
	})
}

// answerTimeout is how long a sandbox gets to show that it is not gone.
const answerTimeout = time.Minute

// answers reports whether a session's sandbox can be reached. An error means that this is not known.
func (c *Client) answers(ctx context.Context, key Key) (bool, error) {
	limited, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	lease, err := c.manager.Acquire(
		limited, key, lifecycle.Passive(), lifecycle.ExistingOnly(), lifecycle.Checked(), lifecycle.MakeRoom())
	lease.Release()
	isCause := func(cause error) bool { return errors.Is(err, cause) }
	switch {
	case err == nil, errors.Is(err, lifecycle.ErrOutdated):
		return true, nil
	case ctx.Err() == nil && slices.ContainsFunc(goneCauses, isCause):
		return false, nil
	}
	return false, err
}

var goneCauses = []error{
	lifecycle.ErrLost, lifecycle.ErrAccountChanged, lifecycle.ErrUnknownEnvironment, context.DeadlineExceeded,
	providers.ErrUnavailable, providers.ErrUnauthorized, providers.ErrNotFound, providers.ErrNotRunning,
}

// restoreIn gives the session a new sandbox with its last checkpoint, or a clean one if it has none.
func (c *Client) restoreIn(ctx context.Context, key Key, environment string) error {
	current, err := c.cfg.Backups.Current(ctx, c.manager, key)
	if err == nil {
		return c.rewindTo(ctx, key, current.ID, environment)
	}
	if !errors.Is(err, workspace.ErrNoBackup) {
		return err
	}
	leaveClean := func(context.Context, *lifecycle.Preparation) error { return nil }
	return c.manager.WithRoom(ctx, func() error { return c.manager.Rewind(ctx, key, environment, leaveClean) })
}

// forgetAlike takes off the record the sandboxes that were where one that is gone was. They could never be stopped or
// deleted, and would count against the caps for ever.
func (c *Client) forgetAlike(ctx context.Context, status lifecycle.Status, gone lifecycle.SandboxStatus) error {
	for _, s := range status.Sandboxes {
		if s.Token != gone.Token && (s.Environment != gone.Environment || s.Account != gone.Account) {
			continue
		}
		if err := c.manager.Forget(ctx, status.Key, s.Token); ignore(err, lifecycle.ErrNoSandbox) != nil {
			return err
		}
		c.warn("a sandbox was given up", status.Key, fmt.Errorf("%s in %q does not answer", s.ID, s.Environment))
	}
	return nil
}

func (c *Client) transfer() lifecycle.Transfer {
	return workspace.TransferWith(workspace.Options{Limits: c.cfg.Backups.Options.Limits})
}
