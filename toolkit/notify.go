package toolkit

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

const maxHostNotice = 1000

// Notify leaves the model a notice of up to 1,000 bytes, such as that the user has uploaded a file. The next built-in
// tool that runs carries it, on any replica; one call carries up to 16.
//
// The notice is kept in the sandbox, whose code can read it and forge others. It outlasts a sleep, and ends with the
// sandbox.
func Notify(ctx context.Context, lease *lifecycle.Lease, notice string) error {
	if strings.TrimSpace(notice) == "" || len(notice) > maxHostNotice {
		return fmt.Errorf("toolkit: %w: a notice is from 1 to %d bytes long", providers.ErrInvalid, maxHostNotice)
	}
	if err := keepNotice(ctx, lease, notice); err != nil {
		return fmt.Errorf("toolkit: leaving a notice: %w", err)
	}
	return nil
}

// keepNotice names the notice by the time, so that notices are told in order.
func keepNotice(ctx context.Context, lease *lifecycle.Lease, notice string) error {
	name := fmt.Sprintf("%016x%s", time.Now().UnixNano(), random.Hex(4))
	encoded := base64.StdEncoding.EncodeToString([]byte(notice))
	printed, err := runJournal(ctx, lease, name, nil, "notify", name, encoded)
	if err == nil && len(printed) == 0 {
		return errUnwritable
	}
	return err
}

// keepNotices is for a call that has failed. It leaves the next those that it would not find by itself.
func (c *call) keepNotices(ctx context.Context) {
	ctx, cancel := wait.CleanupContext(ctx, 15*time.Second)
	defer cancel()
	for _, notice := range c.unkept {
		// An interrupt that follows a cancel may cut the first try. On a lease that has ended, both fail.
		if err := keepNotice(ctx, c.lease, notice); errors.Is(err, lifecycle.ErrInterrupted) {
			_ = keepNotice(ctx, c.lease, notice)
		}
	}
}

// noticeKept tells the notices that the journal has.
func (c *call) noticeKept() {
	for _, kept := range c.before.notices {
		c.notice("%s", kept.text)
		c.after.remove("notice." + kept.name)
	}
}
