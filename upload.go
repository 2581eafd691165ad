package sandbind

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

// Upload writes a file to the session's workspace, over any of the same name, and saves it. The model's next call of a
// tool tells it of the file. It makes or wakes the sandbox, and does not wait for a turn.
//
// name is a path with slashes within the workspace, such as "data/sales.csv". If r fails, nothing is written. An error
// says to retry only if r has not been read, or is an [io.Seeker] that has been put back.
func (c *Client) Upload(ctx context.Context, key Key, name string, r io.Reader) error {
	const mayReplace = true
	return c.uploadFrom(ctx, key, name, r, mayReplace)
}

// UploadNew is [Client.Upload], unless the name is taken when the upload begins. It then fails with [fs.ErrExist], and
// has not read r. It asks the sandbox, so it also sees what a running turn has written.
func (c *Client) UploadNew(ctx context.Context, key Key, name string, r io.Reader) error {
	const mayReplace = false
	return c.uploadFrom(ctx, key, name, r, mayReplace)
}

func (c *Client) uploadFrom(ctx context.Context, key Key, name string, r io.Reader, mayReplace bool) error {
	if err := checkUploadName(name); err != nil {
		return &Error{Text: "A file cannot have that name.", Err: err}
	}
	content := &uploadReader{source: r}
	err := c.do(ctx, func(ctx context.Context) error { return c.upload(ctx, key, name, content, mayReplace) })
	failure, hasFailed := errors.AsType[*Error](err)
	if !hasFailed {
		return nil
	}
	if content.close() {
		return &Error{Text: "The file did not arrive whole, or is too large.", Err: failure.Err}
	}
	failure.Retry = failure.Retry && content.putBack()
	return failure
}

// uploadReader notes what becomes of its source, which a provider may go on reading after it has failed.
type uploadReader struct {
	source io.Reader

	mu                            sync.Mutex
	read                          int64
	isReading, isClosed, isBroken bool
}

func (u *uploadReader) Read(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.isClosed {
		return 0, fs.ErrClosed
	}
	u.isReading = true
	u.mu.Unlock()
	n, err := u.source.Read(p)
	u.mu.Lock()
	u.isReading = false
	u.read += int64(n)
	u.isBroken = u.isBroken || err != nil && err != io.EOF
	return n, err
}

// close reports whether the source has failed.
func (u *uploadReader) close() (isBroken bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.isClosed = true
	return u.isBroken
}

// putBack reports whether the source is as it was given.
func (u *uploadReader) putBack() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	seeker, canSeek := u.source.(io.Seeker)
	if u.isReading || !canSeek {
		return !u.isReading && u.read == 0
	}
	_, err := seeker.Seek(-u.read, io.SeekCurrent)
	return err == nil
}

func (c *Client) upload(ctx context.Context, key Key, name string, r io.Reader, mayReplace bool) error {
	options, err := c.cfg.leaseOptions(ctx, key)
	if err != nil {
		return err
	}
	lease, err := c.manager.Acquire(ctx, key, append(options, lifecycle.Passive(), lifecycle.Checked())...)
	if err != nil {
		return err
	}
	defer lease.Release()
	if !mayReplace {
		if err := checkAbsent(ctx, lease, name); err != nil {
			return err
		}
	}
	if err := lease.Write(ctx, name, r, 0o644); err != nil {
		return err
	}

	ctx, cancel := c.work.lasting(ctx)
	defer cancel()
	if err := toolkit.Notify(ctx, lease, fmt.Sprintf("The user uploaded the file %.90q.", name)); err != nil {
		c.warn("the model was not told of an upload", key, err)
	}
	saved, err := c.cfg.Backups.Save(ctx, lease)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotSaved, err)
	}
	return c.confirmUpload(ctx, key, name, saved)
}

func checkAbsent(ctx context.Context, lease *lifecycle.Lease, name string) error {
	if _, err := lease.Stat(ctx, name); err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	return &Error{Text: "There is a file of that name already.", Err: fmt.Errorf("%.200q: %w", name, fs.ErrExist)}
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

// confirmUpload fails unless a checkpoint has the file, and is the session's.
func (c *Client) confirmUpload(ctx context.Context, key Key, name string, saved workspace.Backup) error {
	status, err := c.manager.Status(ctx, key)
	if err != nil {
		return err
	}
	if current, _ := status.Current(); current.Token != saved.Token {
		return fmt.Errorf("%w: it was rewound, moved or deleted during the upload", lifecycle.ErrBusy)
	}
	for _, omission := range saved.Omitted() {
		if omission.Reason == workspace.OmitTooLarge && strings.HasPrefix(name+"/", omission.Path+"/") {
			return fmt.Errorf("%w: the checkpoint has no room for %.200q", workspace.ErrLimit, name)
		}
	}
	if scope := c.cfg.Backups.Options; scope.Root != "" || len(scope.Include)+len(scope.Exclude) > 0 {
		return nil // The host may have meant it to be left out.
	}
	files, err := c.cfg.Backups.FS(ctx, key, saved.ID)
	if err != nil {
		return err
	}
	if _, err := fs.Stat(files, name); err != nil {
		return fmt.Errorf(
			"%w: the checkpoint lacks %.200q, as when a link leads out of the workspace",
			providers.ErrInvalid,
			name,
		)
	}
	return nil
}
