package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Rewind gives a session a new sandbox, which fill fills after the Prepare hook. workspace.Backups.Rewind calls
// it with a checkpoint. The session need have no sandbox. If environment is empty, the new one is made where the
// old one is, or else in the default environment.
//
// The old sandbox is not changed. It is saved and stopped before Rewind returns, or failing that by a sweep, and
// retained for a full idle lifetime with [binding.ReasonRewound], so that [Manager.Reinstate] undoes the rewind.
// The one that an earlier rewind retained expires. Otherwise it is as [Manager.Move].
func (m *Manager) Rewind(
	ctx context.Context,
	key binding.Key,
	environment string,
	fill func(context.Context, *Preparation) error,
) error {
	return m.operateOn(ctx, "rewind", key, func(ctx context.Context) error {
		if fill == nil {
			return errors.New("the fill is nil: see Rebuild for a new sandbox without files")
		}
		return m.rewind(ctx, key, environment, m.hookStep("fill", fill))
	})
}

func (m *Manager) rewind(ctx context.Context, key binding.Key, environment string, fill setupStep) error {
	tidied, err := m.records.Apply(ctx, key, rules.OnlyTidy)
	if err != nil {
		return err
	}
	b := tidied.Record
	need, current, err := rules.Admit(&b, rules.Request{Mode: rules.Upkeep}, m.records.Now())
	if need == rules.NeedWait {
		return cmp.Or(err, rules.ErrChanged)
	}
	if m.has.MustDiscard(&b) {
		if err := m.discard(ctx, b); err != nil {
			return err
		}
	}
	r := replacement{
		source:      rules.Ref{Key: key},
		environment: cmp.Or(environment, lastEnvironment(&b), m.cfg.DefaultEnvironment),
		reason:      binding.ReasonRewound,
		fill:        fill,
		finish:      rules.FinishRewind,
	}
	if current != nil {
		r.source.Token = current.Token
	}
	b, err = m.replace(ctx, b, r)
	if err != nil {
		return err
	}
	// The old sandbox may be on a machine that is gone. What is not done in time is left to the sweep.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for i := range b.Entries {
		if e := &b.Entries[i]; e.State == binding.Retained {
			m.takeIdleStepNow(ctx, b, e)
		}
	}
	return nil
}

// lastEnvironment returns the environment of a session's current sandbox, or else of the one that it lost, if any.
func lastEnvironment(b *binding.Binding) string {
	e := b.Current()
	if e == nil && rules.HasUnreplacedLoss(b) {
		e = b.Entry(b.LastLoss.Token)
	}
	if e == nil {
		return ""
	}
	return e.Environment
}
