package sandbind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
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
		backups := c.cfg.Backups
		if _, err := backups.Find(ctx, key, label); err != nil {
			return err
		}
		if err := c.stopTurns(ctx, key); err != nil {
			return err
		}
		// The old sandbox is kept for an undo, but there may be none, and it expires.
		if err := backups.Unmark(ctx, key, undoLabel); err != nil {
			return err
		}
		if _, _, err := backups.Mark(ctx, c.manager, key, undoLabel); err != nil {
			return err
		}
		return c.rewindTo(ctx, key, label, "")
	})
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

// UndoRewind takes the session back to how it was before its last [Client.Rewind]. It stops any turn that is running.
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
	if isKept && c.cfg.Backups.UndoRewind(ctx, c.manager, key) == nil {
		return nil
	}
	return c.rewindTo(ctx, key, undoLabel, "")
}

// Fork starts a new session with the files and variables that another had just before a message, or has now if the
// message's ID is empty. It makes no sandbox, and nothing that happens to either session later changes the other. The
// new session cannot be rewound to the other's messages. If it is in use already, the error is [io/fs.ErrExist].
func (c *Client) Fork(ctx context.Context, from Key, messageID string, to Key) error {
	return c.do(ctx, func(ctx context.Context) error {
		checkpoint, err := c.forkPoint(ctx, from, messageID)
		if err != nil || checkpoint == "" {
			return cmp.Or(err, to.Validate())
		}
		_, err = c.cfg.Backups.Fork(ctx, c.manager, from, checkpoint, to)
		return err
	})
}

// forkPoint returns "" if there are no files to copy.
func (c *Client) forkPoint(ctx context.Context, key Key, messageID string) (checkpoint string, _ error) {
	if messageID != "" {
		return labelOf(messageID)
	}
	current, err := c.cfg.Backups.Current(ctx, c.manager, key)
	return current.ID, ignore(err, workspace.ErrNoBackup)
}
