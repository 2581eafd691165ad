package lifecycle

import (
	"cmp"
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Interrupt stops the session's present turn, from any process, and reports whether a manager held its sandbox for
// one. Each lease that is out, unless it is [Passive], has its context and its running commands cancelled with
// [ErrInterrupted]: an [Exclusive] one within 2 s, and an ordinary one in another process within 10 s. One that is
// asked for after Interrupt returns never is. See [Lease.Context] for what an interrupted lease can still do.
// It also ends each [Watch] on the session.
func (m *Manager) Interrupt(ctx context.Context, key binding.Key) (interrupted bool, err error) {
	err = m.operateOn(ctx, "interrupt", key, func(ctx context.Context) error {
		// These go last, since ctx may be one of them, and are only those from before the call.
		defer m.watches.interrupter(key)()
		first, err := m.records.Read(ctx, key)
		if err != nil {
			return err
		}
		rule := rules.NoteInterrupt(random.Hex(8), rules.Interrupt(first), &interrupted)
		result, err := m.records.ApplyTo(ctx, first, rule)
		if err != nil || !interrupted {
			return err
		}
		m.report(EventInterrupted, key, cmp.Or(result.Record.Current(), &binding.Entry{}))
		return nil
	})
	return interrupted && err == nil, err
}
