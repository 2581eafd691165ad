package sandbind

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

// undoLabel marks the files from before a session's last rewind, for as long as that can be undone.
const undoLabel = ownLabels + "undo"

// Rewind takes the session's files and Python's variables back to just before a message, as when the user edits it.
// It stops any turn that is running. The session gets a new sandbox, so its programs end.
//
// If no turn had that message's ID, or its checkpoint has been pruned, the error is [workspace.ErrNoBackup].
func (c *Client) Rewind(ctx context.Context, key Key, messageID string) error {
	label, err := labelOf(messageID)
	if err != nil {
		return wrap(err)
	}
	return c.doBetweenTurns(ctx, key, func(ctx context.Context) error {
		target, err := c.cfg.Backups.Find(ctx, key, label)
		if err != nil {
			return err
		}
		if target.Label != label {
			return fmt.Errorf("%w has the label %q", workspace.ErrNoBackup, label)
		}
		if err := c.stopTurns(ctx, key); err != nil {
			return err
		}
		return c.rewind(ctx, key, target)
	})
}

func (c *Client) rewind(ctx context.Context, key Key, target workspace.Backup) error {
	backups := c.cfg.Backups
	status, err := c.manager.Status(ctx, key)
	if err != nil {
		return err
	}
	before, err := backups.Current(ctx, c.manager, key)
	if ignore(err, workspace.ErrNoBackup) != nil {
		return err
	}
	old, hasSandbox := status.Current()
	if !hasSandbox && (err != nil || before.SameSave(target)) {
		return backups.MarkBackup(ctx, c.manager, key, target, undoLabel) // There is nothing to take back.
	}
	if err := c.rewindTo(ctx, key, target.ID, ""); err != nil {
		return err
	}

	// The old sandbox has been saved again by now. It is kept for an undo, but it expires.
	ctx, cancel := c.work.lasting(ctx)
	defer cancel()
	all, err := backups.List(ctx, key)
	if err != nil || isFreshRewind(status, all) {
		return err
	}
	if i := slices.IndexFunc(all, func(b workspace.Backup) bool { return b.Token == old.Token }); i >= 0 {
		before = all[i]
	}
	if before.Name == "" {
		return backups.Unmark(ctx, key, undoLabel)
	}
	return backups.MarkBackup(ctx, c.manager, key, before, undoLabel)
}

// isFreshRewind reports whether a session had had no turn and no upload since its last rewind, which can be undone.
func isFreshRewind(status lifecycle.Status, all []workspace.Backup) bool {
	sandbox, hasSandbox := status.Current()
	wasRewound := status.Predecessor != nil && status.Predecessor.Reason == binding.ReasonRewound
	var saves int
	var canUndo, hasMessage bool
	for _, backup := range all {
		if backup.Token == sandbox.Token && !backup.Retained {
			saves++
		}
		canUndo = canUndo || backup.Label == undoLabel
		// A message that ran no code has left nothing but its mark.
		isMessages := backup.Label != "" && backup.Label != undoLabel
		hasMessage = hasMessage || isMessages && backup.Token == sandbox.Token
	}
	isUnused := hasSandbox && sandbox.TurnAt.IsZero() && saves <= 1
	return wasRewound && canUndo && isUnused && !hasMessage
}

// stopWait is how long a stopped turn gets to be saved, before a rewind goes ahead and drains its lease.
const stopWait = 30 * time.Second

func (c *Client) stopTurns(ctx context.Context, key Key) error {
	isRunning, err := c.manager.Interrupt(ctx, key)
	for began := time.Now(); err == nil && isRunning && time.Since(began) < stopWait; {
		if err := wait.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
		var status lifecycle.Status
		status, err = c.manager.Status(ctx, key)
		isRunning = status.TurnRunning
	}
	return err
}

// rewindTo gives the session a sandbox with a checkpoint's files. By default it is where the session's last one was.
func (c *Client) rewindTo(ctx context.Context, key Key, checkpoint, environment string) error {
	status, err := c.manager.Status(ctx, key)
	if err != nil {
		return err
	}
	if _, hasSandbox := status.Current(); !hasSandbox && environment == "" {
		environment, err = c.cfg.environmentFor(ctx, key)
		if err != nil {
			return err
		}
	}
	options := &workspace.RewindOptions{Environment: environment}
	return c.manager.WithRoom(
		ctx,
		func() error { return c.cfg.Backups.Rewind(ctx, c.manager, key, checkpoint, options) },
	)
}

// UndoRewind takes the session back to how it was before its last [Client.Rewind], however long ago, and so drops
// the work of every turn since. Rewinds with no turn between them count as one. It stops any turn that is running.
//
// If there is no rewind to undo, the error is [workspace.ErrNoBackup].
func (c *Client) UndoRewind(ctx context.Context, key Key) error {
	return c.doBetweenTurns(ctx, key, func(ctx context.Context) error {
		backups := c.cfg.Backups
		if _, err := backups.Find(ctx, key, undoLabel); errors.Is(err, workspace.ErrNoBackup) {
			return fmt.Errorf("there is no rewind to undo: %w", workspace.ErrNoBackup)
		} else if err != nil {
			return err
		}
		if err := c.stopTurns(ctx, key); err != nil {
			return err
		}
		if err := c.undoRewind(ctx, key); err != nil {
			return err
		}
		return backups.Unmark(ctx, key, undoLabel)
	})
}

// undoRewind prefers the old sandbox, which has its packages too.
func (c *Client) undoRewind(ctx context.Context, key Key) error {
	before, err := c.cfg.Backups.Find(ctx, key, undoLabel)
	if err != nil {
		return err
	}
	status, err := c.manager.Status(ctx, key)
	if err != nil {
		return err
	}
	isKept := slices.ContainsFunc(status.Sandboxes, func(s lifecycle.SandboxStatus) bool {
		return s.Token == before.Token && s.Reason == binding.ReasonRewound
	})
	current, _ := status.Current()
	switch {
	case current.Token == before.Token: // An earlier try has done it.
		return nil
	case isKept: // If it turns out to be lost, its replacement gets its checkpoint.
		return ignore(ignore(c.cfg.Backups.UndoRewind(ctx, c.manager, key), lifecycle.ErrLost), providers.ErrNotFound)
	}
	return c.rewindTo(ctx, key, undoLabel, "")
}
