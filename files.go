package sandbind

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"unicode"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

// Upload writes a file to the session's workspace, over any of the same name, and saves it. The model's next call of a
// tool tells it of the file. It makes or wakes the sandbox, and does not wait for a turn.
//
// name is a path with slashes within the workspace, such as "data/sales.csv". If r fails, nothing is written.
func (c *Client) Upload(ctx context.Context, key Key, name string, r io.Reader) error {
	if err := checkUploadName(name); err != nil {
		return &Error{Text: "A file cannot have that name.", Err: err}
	}
	return c.do(ctx, func(ctx context.Context) error {
		options, err := c.cfg.leaseOptions(ctx, key)
		if err != nil {
			return err
		}
		lease, err := c.manager.Acquire(ctx, key, append(options, lifecycle.Passive(), lifecycle.Checked())...)
		if err != nil {
			return err
		}
		defer lease.Release()
		if err := lease.Write(ctx, name, r, 0o644); err != nil {
			return err
		}

		ctx, cancel := c.work.lasting(ctx)
		defer cancel()
		if err := toolkit.Notify(ctx, lease, fmt.Sprintf("The user uploaded the file %.90q.", name)); err != nil {
			c.warn("the model was not told of an upload", key, err)
		}
		if err := c.saveUpload(ctx, lease, name); err != nil {
			return fmt.Errorf("%w: %w", ErrNotSaved, err)
		}
		return nil
	})
}

func checkUploadName(name string) error {
	const maxName, maxElement = 1000, 255
	elements := strings.Split(name, "/")
	var problem string
	switch {
	case !fs.ValidPath(name) || name == ".":
		problem = `is not a relative path in UTF-8 without "." or ".." in it`
	case strings.ContainsFunc(name, unicode.IsControl):
		problem = "has a control character"
	case len(name) > maxName || slices.ContainsFunc(elements, func(e string) bool { return len(e) > maxElement }):
		problem = fmt.Sprintf("is over %d bytes long, or has a part over %d", maxName, maxElement)
	case strings.HasPrefix(elements[0], ".sandbind"):
		problem = "is kept for the tools"
	default:
		return nil
	}
	return fmt.Errorf("%w: the name %.200q %s", providers.ErrInvalid, name, problem)
}

func (c *Client) saveUpload(ctx context.Context, lease *lifecycle.Lease, name string) error {
	saved, err := c.cfg.Backups.Save(ctx, lease)
	for _, omission := range saved.Omitted() {
		isCovered := strings.HasPrefix(name+"/", omission.Path+"/")
		if isCovered && omission.Reason == workspace.OmitTooLarge {
			return fmt.Errorf("%w: the checkpoint has no room for %.200q", workspace.ErrLimit, name)
		}
		if isCovered && omission.Reason != workspace.OmitChanging {
			return fmt.Errorf("the checkpoint lacks %.200q (%s)", name, omission.Reason)
		}
	}
	return err
}

// Files returns the session's files as they were last saved, which is at the end of each turn and each upload. It reads
// them from the backups for as long as ctx lasts, so it never makes or wakes a sandbox. A session with none is empty.
//
// A stranger's code wrote them: serve them as downloads, or from another origin than the application's.
func (c *Client) Files(ctx context.Context, key Key) (fs.FS, error) {
	files, err := c.cfg.Backups.Files(ctx, c.manager, key)
	return files, wrap(err)
}
