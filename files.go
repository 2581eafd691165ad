package sandbind

import (
	"context"
	"io/fs"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// Files returns the session's files as they were last saved, which is at the end of each turn and each upload. It reads
// them from the backups for as long as ctx lasts, so it never makes or wakes a sandbox. A session with none is empty.
//
// A stranger's code wrote them: serve them as downloads, or from another origin than the application's.
func (c *Client) Files(ctx context.Context, key Key) (fs.FS, error) {
	files, err := c.cfg.Backups.Files(ctx, c.manager, key)
	return files, wrap(err)
}

// Save brings [Client.Files] up to date with what has been written since the last turn, as by a command that outlived
// it. That counts as a use of the sandbox, and so puts off its sleep. Save does nothing if the sandbox is asleep or a
// turn is running, since both save it anyway.
func (c *Client) Save(ctx context.Context, key Key) error {
	return c.do(ctx, func(ctx context.Context) error {
		status, err := c.manager.Status(ctx, key)
		if current, _ := status.Current(); err != nil || current.State != binding.Ready || status.TurnRunning {
			return err
		}
		lease, err := c.manager.Acquire(ctx, key, lifecycle.Passive(), lifecycle.ExistingOnly())
		if err == nil {
			defer lease.Release()
			_, err = c.cfg.Backups.SaveChanges(ctx, lease)
		}
		// A sandbox that is lost has nothing to add to its last checkpoint.
		return ignore(ignore(err, lifecycle.ErrLost), providers.ErrNotFound)
	})
}
