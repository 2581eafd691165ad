package ops

import (
	"cmp"
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Interrupt tells the turns that are at work in a session to stop, and reports whether there were any.
func (o *Ops) Interrupt(ctx context.Context, key binding.Key) (bool, error) {
	first, err := o.records.Read(ctx, key)
	if err != nil {
		return false, err
	}
	result, err := o.records.ApplyTo(ctx, first, rules.Interrupt(first))
	if err != nil || result.Outcome != rules.Done {
		return false, err
	}
	o.report(eventInterrupted, key, cmp.Or(result.Record.Current(), &binding.Entry{}))
	return true, nil
}
