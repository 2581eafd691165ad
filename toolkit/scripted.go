package toolkit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// The fake provider runs no guest. These files in its workspace keep what a guest would.
const (
	fakeHeard   = ".sandbind/heard"
	fakeNotices = ".sandbind/notices"
)

func isFake(s providers.Sandbox) bool { return s.As(new(providerkit.InMemory)) }

// runScripted answers a built-in tool on the fake provider, with the notices that a real call would carry.
func (c *call) runScripted(ctx context.Context, request Call) error {
	if c.cfg.Script == nil {
		return fmt.Errorf("%w: the fake provider runs no tools: set toolkit.Config.Script", errors.ErrUnsupported)
	}
	if err := c.readFakeNews(ctx); err != nil {
		return err
	}
	request.Output = c.stream
	given, err := CustomTool{Run: c.cfg.Script}.runSafely(ctx, c.lease, request)
	if err != nil {
		return err
	}
	c.gatherNotices()
	given.Notices = slices.Concat(c.result.Notices, given.Notices)
	c.adopt(ctx, given, request.Name)

	for _, id := range c.receipt.NoticeIDs {
		if err := c.lease.RemoveAll(ctx, path.Join(fakeNotices, id)); err != nil {
			return err
		}
	}
	if c.heard.String() == c.outcome.News.Heard {
		return nil
	}
	return c.lease.WriteFile(ctx, fakeHeard, []byte(c.heard.String()), 0o644)
}

func (c *call) readFakeNews(ctx context.Context) error {
	heard, err := c.lease.ReadFile(ctx, fakeHeard)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c.outcome.News.Heard = string(heard)
	files, err := c.lease.ReadDir(ctx, fakeNotices)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		text, err := c.lease.ReadFile(ctx, path.Join(fakeNotices, file.Name))
		if err != nil {
			return err
		}
		c.outcome.News.Notices = append(c.outcome.News.Notices, wire.Notice{ID: file.Name, Text: string(text)})
	}
	return nil
}

func notifyFake(ctx context.Context, lease *lifecycle.Lease, notice wire.Notice) error {
	name := fmt.Sprintf("%020d-%s", time.Now().UnixNano(), notice.ID)
	return lease.WriteFile(ctx, path.Join(fakeNotices, name), []byte(notice.Text), 0o644)
}
