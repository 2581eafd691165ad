package lifecycle

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/pysave"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
)

// settleTimeout is a little longer than [pysave.Await] takes.
const settleTimeout = 70 * time.Second

// mayBeUnsettled reports whether a cell may have run so lately that Python has yet to save its variables.
func (s *idleStep) mayBeUnsettled() bool {
	return s.m.records.Now().Sub(s.entry.UsedAt) < pysave.Within
}

// settle has Python save its variables. If that fails, the model is told at its next cell that they are older.
func (s *idleStep) settle(ctx context.Context, handle *remote.Handle) {
	if !s.mayBeUnsettled() || handle.Sandbox.As(new(providerkit.InMemory)) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	_ = pysave.Await(ctx, checkedSandbox{Sandbox: handle.Sandbox, check: s.claim.Check})
}

// settleObserved is settle for a sandbox that is about to be suspended with no save.
func (s *idleStep) settleObserved(ctx context.Context, seen remote.Observation) {
	if !s.mayBeUnsettled() || seen.Missing() || seen.NeedsWake() {
		return
	}
	conn, _ := s.m.connectObserved(ctx, s.env, s.record, s.entry, seen) // The suspend goes ahead in any case.
	if conn.state == connected {
		s.settle(ctx, conn.handle)
		s.noteConnected(conn)
	}
}
