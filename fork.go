package sandbind

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/sandbind/sandbind/workspace"
)

// Fork starts a new session with the files and variables that another had just before a message, or at its last save
// if the message's ID is empty. It makes no sandbox, and nothing that happens to either session later changes the
// other. The new session cannot be rewound to the other's messages. If it is in use already, the error is
// [io/fs.ErrExist].
func (c *Client) Fork(ctx context.Context, from Key, messageID string, to Key) error {
	return c.do(ctx, func(ctx context.Context) error {
		checkpoint, err := c.forkPoint(ctx, from, messageID)
		if err != nil {
			return err
		}
		if checkpoint == "" {
			return c.checkUnused(ctx, to)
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

func (c *Client) checkUnused(ctx context.Context, key Key) error {
	status, err := c.manager.Status(ctx, key)
	if err != nil {
		return err
	}
	_, err = c.cfg.Backups.Current(ctx, c.manager, key)
	if err == nil || len(status.Sandboxes) > 0 {
		return fmt.Errorf("session %v: %w", key, fs.ErrExist)
	}
	return ignore(err, workspace.ErrNoBackup)
}
