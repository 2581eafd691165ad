package sandbind

import (
	"context"
	"io/fs"
)

// Files returns the session's files as they were last saved, which is at the end of each turn and each upload. It reads
// them from the backups for as long as ctx lasts, so it never makes or wakes a sandbox. A session with none is empty.
//
// A stranger's code wrote them: serve them as downloads, or from another origin than the application's.
func (c *Client) Files(ctx context.Context, key Key) (fs.FS, error) {
	files, err := c.cfg.Backups.Files(ctx, c.manager, key)
	return files, wrap(err)
}
