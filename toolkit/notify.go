package toolkit

import (
	"context"
	"fmt"
	"strings"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

const maxHostNotice = 1000

// Notify leaves the model a notice of up to 1,000 bytes, such as that the user has uploaded a file. The next built-in
// tool that runs carries it, on any replica; one call carries up to 16.
//
// The notice is kept in the workspace, so it travels with a backup or a move. The sandbox's code can read it, and
// forge others.
func Notify(ctx context.Context, lease *lifecycle.Lease, notice string) error {
	if strings.TrimSpace(notice) == "" || len(notice) > maxHostNotice {
		return fmt.Errorf("toolkit: %w: a notice is from 1 to %d bytes long", providers.ErrInvalid, maxHostNotice)
	}
	kept := wire.Notice{ID: random.Hex(8), Text: notice}
	var err error
	if isFake(lease) {
		err = notifyFake(ctx, lease, kept)
	} else {
		_, err = guest.Do(ctx, lease, wire.Notify, kept, guest.Options{})
	}
	if err != nil {
		return fmt.Errorf("toolkit: leaving a notice: %w", err)
	}
	return nil
}

// keepNotices is for those of results that will not reach the model. It leaves them for the next call.
func keepNotices(ctx context.Context, lease *lifecycle.Lease, notices []string) {
	for _, notice := range notices {
		// On a lease that has ended, nothing more can be done.
		kept := wire.Notice{ID: random.Hex(8), Text: notice}
		if isFake(lease) {
			_ = notifyFake(ctx, lease, kept)
		} else {
			_ = guest.CleanUp(ctx, lease, wire.Notify, kept)
		}
	}
}
