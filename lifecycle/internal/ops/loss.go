package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// loss is a sandbox's confirmed loss.
type loss struct{ detail string }

// lossIn returns the loss that an examination confirmed, or nil.
func lossIn(seen remote.Sighting) *loss {
	if !seen.Missing() {
		return nil
	}
	return &loss{seen.Detail}
}

func (l *loss) err() error { return fmt.Errorf("%w: %s", rules.ErrLost, l.detail) }

// setLostAside takes a lost sandbox out of a request's way, or returns the reason why the binding stays.
// untouched is whether it was so before the request's own hold. The session has then lost nothing.
func (o *Ops) setLostAside(ctx context.Context, req rules.Request, e binding.Entry, untouched bool, lost *loss) error {
	// It may be gone because another manager has destroyed or replaced it meanwhile.
	b, err := o.records.Read(ctx, req.Key)
	if err != nil {
		return err
	}
	if _, now, err := rules.Admit(&b, req, o.records.Now()); now == nil || now.Token != e.Token {
		return err
	}
	if req.ExistingOnly {
		return lost.err()
	}
	if o.has.MustDiscard(&b) {
		if err := o.discard(ctx, b); err != nil {
			return err
		}
	}
	if !untouched {
		if err := o.askToReplace(ctx, req.Key, &e, lost); err != nil {
			return err
		}
	}
	recorded, err := o.records.Apply(ctx, req.Key, rules.LoseCurrent(e.Token, lost.detail, untouched))
	if recorded.Outcome == rules.Done {
		o.report(eventLost, req.Key, recorded.Record.Entry(e.Token))
	}
	return err
}

// askToReplace fails unless the policy and the host let a lost sandbox be replaced.
func (o *Ops) askToReplace(ctx context.Context, key binding.Key, e *binding.Entry, lost *loss) error {
	if e.FailOnLoss {
		return lost.err()
	}
	if !o.has.BeforeReplace {
		return o.has.CheckReplace(e, lost.err())
	}
	if err := o.cfg.Hooks.BeforeReplace(ctx, key, binding.Loss{Token: e.Token, ID: e.ID, At: o.records.Now(), Detail: lost.detail}); err != nil {
		return fmt.Errorf("%w, and was not replaced: %w", lost.err(), err)
	}
	return nil
}

// recheck looks again at a sandbox that was taken for lost: soon after, and before its end.
func (o *Ops) recheck(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry) (Result, error) {
	seen, err := o.remote.Examine(ctx, env, &e)
	if err != nil {
		return o.putOff(ctx, rules.StepRecheck, key, &e, classify(err), err)
	}
	recorded, err := o.records.Apply(ctx, key, rules.RecordRecheck(e.Token, !seen.Missing()))
	switch now := recorded.Record.Entry(e.Token); {
	case err != nil:
		return o.putOff(ctx, rules.StepRecheck, key, &e, classify(err), err)
	case recorded.Outcome == rules.Found:
		o.report(eventFound, key, now)
	case recorded.Outcome == rules.Done && now.State == binding.Deleting:
		return o.deleteSandbox(ctx, env, key, *now)
	}
	return Done, nil
}

// Reinstate makes a retained sandbox the session's current one again.
func (o *Ops) Reinstate(ctx context.Context, ref rules.Ref) error {
	// The lease proves it alive, and keeps the sweep off it meanwhile.
	lease, err := o.Acquire(ctx, rules.Request{Key: ref.Key, Token: cmp.Or(ref.Token, "none"), ExistingOnly: true, Mode: rules.Upkeep}, AtCap{})
	if err != nil {
		return err
	}
	defer lease.ReleaseForGood()
	before, err := o.records.Read(ctx, ref.Key)
	if err != nil {
		return err
	}
	after, err := o.records.ApplyTo(ctx, before, rules.Reinstate(ref.Token))
	if err != nil || after.Outcome == rules.Unneeded && !after.Sent {
		return err
	}
	if was := before.Current(); was != nil && was.Token != ref.Token {
		if displaced := after.Record.Entry(was.Token); displaced != nil {
			o.report(eventRetained, ref.Key, displaced)
		}
	}
	o.report(eventAdopted, ref.Key, after.Record.Entry(ref.Token))
	return nil
}
