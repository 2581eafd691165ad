package usage

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/lifecycle"
)

// Erase runs the ledger's Erase hook.
func (l *Ledger) Erase(ctx context.Context, e lifecycle.Erasing) (time.Duration, error) {
	return l.erase(ctx, e)
}
