package ops

import (
	"context"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// erase runs the Erase hook for the erasure that is due on b, and records how far it got.
func (o *Ops) erase(ctx context.Context, b binding.Binding) (Result, error) {
	began := o.records.Now()
	reserved, err := o.records.ApplyTo(ctx, b, rules.ReserveErase)
	if err != nil {
		return Failed, err
	}
	if reserved.Outcome != rules.Done {
		return overtaken, nil
	}
	b = reserved.Record
	erasing := Erasing{Key: b.Key, At: b.Erasure.At, Destroyed: slices.Clone(b.Erasure.Tokens)}
	if b.Key == rules.TenantKey(b.Key.Tenant) {
		erasing.Key.Session = ""
	}
	again, err := o.cfg.Hooks.Erase(ctx, erasing)
	if err != nil {
		o.reportFailure(rules.StepErase, erasing.Key, &binding.Entry{Reason: binding.ReasonDestroyed}, err)
		return Failed, err
	}
	if _, err := o.records.ApplyTo(ctx, b, rules.FinishErase(b, began, again)); err != nil {
		return Failed, err
	}
	return Done, nil
}

// eraseTenant has the Erase hook hear of a purge that was asked for at a time, if any manager has had one.
func (o *Ops) eraseTenant(ctx context.Context, tenant string, at time.Time) error {
	tell, err := o.records.Listeners(ctx, o.has)
	if err != nil || !tell.Erase {
		return err
	}
	_, err = o.records.Apply(ctx, rules.TenantKey(tenant), rules.EraseTenant(at, o.cfg.Hooks.Purge != nil))
	return err
}
