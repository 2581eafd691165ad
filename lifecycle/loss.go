package lifecycle

import (
	"context"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// loss is a sandbox's confirmed loss.
type loss struct{ detail string }

// lossIn returns the loss that an observation confirmed, or nil.
func lossIn(seen remote.Observation) *loss {
	if !seen.Missing() {
		return nil
	}
	return &loss{detail: seen.Detail}
}

func (l *loss) err() error { return fmt.Errorf("%w: %s", ErrLost, l.detail) }

// setLostAside takes a lost sandbox out of a request's way, or returns the reason why the binding stays. unused means
// that it was an unused prewarm before the request's own hold, so that the session has lost nothing.
func (m *Manager) setLostAside(ctx context.Context, req rules.Request, e binding.Entry, unused bool, lost *loss) error {
	// It may be gone because another manager has destroyed or replaced it meanwhile.
	b, err := m.records.Read(ctx, req.Key)
	if err != nil {
		return err
	}
	_, wanted, err := rules.Admit(&b, req, m.records.Now())
	if wanted == nil || wanted.Token != e.Token {
		return err
	}
	if req.ExistingOnly {
		return lost.err()
	}
	if m.has.MustDiscard(&b) {
		if err := m.discard(ctx, b); err != nil {
			return err
		}
	}
	if !unused {
		if err := m.askToReplace(ctx, req.Key, &e, lost); err != nil {
			return err
		}
	}
	recorded, err := m.records.Apply(ctx, req.Key, rules.LoseCurrent(e.Token, lost.detail, unused))
	if recorded.Outcome == rules.Done {
		m.report(EventLost, req.Key, recorded.Record.Entry(e.Token))
	}
	return err
}

// askToReplace fails unless the policy and the host let a lost sandbox be replaced.
func (m *Manager) askToReplace(ctx context.Context, key binding.Key, e *binding.Entry, lost *loss) error {
	if e.Policy.FailOnLoss {
		return lost.err()
	}
	if !m.has.BeforeReplace {
		return m.has.CheckReplace(e, lost.err())
	}
	described := binding.Loss{Token: e.Token, ID: e.ID, At: m.records.Now(), Detail: lost.detail}
	err := m.callHook(ctx, "BeforeReplace", func(ctx context.Context) error {
		return m.cfg.Hooks.BeforeReplace(ctx, key, described)
	})
	if err != nil {
		return fmt.Errorf("%w, and was not replaced: %w", lost.err(), err)
	}
	return nil
}

// recheck is a sweep's step for a lost sandbox. It looks for it again: soon after the loss, and before its end.
func (m *Manager) recheck(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry) (Result, error) {
	seen, err := m.remote.Observe(ctx, env, &e)
	if err != nil {
		return m.finishStep(ctx, StepRecheck, key, &e, err)
	}
	recorded, err := m.records.Apply(ctx, key, rules.RecordRecheck(e.Token, !seen.Missing()))
	if err != nil {
		return m.finishStep(ctx, StepRecheck, key, &e, err)
	}
	after := recorded.Record.Entry(e.Token)
	switch {
	case recorded.Outcome == rules.Found:
		m.report(EventFound, key, after)
	case recorded.Outcome == rules.Done && after.State == binding.Deleting:
		return m.deleteSandbox(ctx, env, key, *after)
	}
	return ResultDone, nil
}
