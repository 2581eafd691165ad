package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/slots"
)

// admission is the places that one sandbox needs under the caps.
type admission struct {
	o     *Ops
	key   binding.Key
	env   *envs.Env
	slots rules.Slots
	// running means that the sandbox is surely running, so that holding it starts nothing.
	running bool
	// full means that the last error was a cap's, and filledBy has the sessions that fill it.
	full     bool
	filledBy []binding.Key
}

// choose finds a free slot under each of the caps for which it has none. It writes nothing, unless a pool
// must give way.
func (a *admission) choose(ctx context.Context, caps ...rules.Cap) error {
	for _, c := range caps {
		if a.slots[c].Nonce != "" {
			continue
		}
		limit, remembered, err := a.limit(ctx, c)
		if err == nil && limit > 0 {
			a.slots[c], err = a.chooseUnder(ctx, c, limit)
		}
		if a.full && remembered {
			return fmt.Errorf("%w; the store remembers this cap from a manager that had it", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// limit returns a cap as this manager is given it, or else as the store remembers it. Zero is no cap.
func (a *admission) limit(ctx context.Context, c rules.Cap) (limit int, remembered bool, err error) {
	scope := slots.ScopeOf(c, a.key, a.env.Name)
	switch {
	case c == rules.TenantCap && a.o.cfg.Hooks.MaxRunning != nil:
		limit, err = a.o.cfg.Hooks.MaxRunning(ctx, a.key.Tenant)
	case c == rules.EnvironmentCap && a.env.MaxRunning != 0:
		limit = a.env.MaxRunning
	case a.running:
		return 0, false, nil
	default:
		limit, err = a.o.slots.LastLimit(ctx, scope)
		return limit, true, err
	}
	if err != nil {
		return 0, false, err
	}
	if limit == envs.NoCap {
		limit = 0
	}
	a.o.slots.NoteLimit(ctx, scope, limit)
	return limit, false, nil
}

func (a *admission) chooseUnder(ctx context.Context, c rules.Cap, limit int) (rules.Slot, error) {
	scope := slots.ScopeOf(c, a.key, a.env.Name)
	for tries, began := 1, time.Now(); ; tries++ {
		slot, filledBy, err := a.o.slots.Choose(ctx, scope, limit)
		a.full = false
		if filledBy == nil {
			return slot, err
		}
		if !isPool(a.key) && time.Since(began) < a.o.cfg.OperationTimeout {
			if again, err := a.o.displacePooled(ctx, a.env, filledBy, tries); err != nil {
				return slot, err
			} else if again {
				a.o.slots.NoteRoom(scope)
				continue
			}
		}
		a.full = true
		a.filledBy = slices.DeleteFunc(slices.Clone(filledBy), isPool)
		return slot, a.o.cfg.QuotaError(scope, limit, a.filledBy)
	}
}

// take makes good the pending slots that an entry on b names, whoever named them. The outcome is Stale if the entry
// has lost them meanwhile.
func (a *admission) take(ctx context.Context, b binding.Binding, token binding.Token) (records.Result, error) {
	result := records.Result{Record: b, Outcome: rules.Done}
	a.slots = rules.SlotsOf(b.Entry(token))
	if !a.slots.Pending() {
		return result, nil
	}
	for c := rules.TenantCap; c <= rules.EnvironmentCap; {
		slot, taken := a.slots[c], true
		var err error
		if slot.Pending {
			taken, err = a.o.slots.Take(ctx, slots.ScopeOf(c, a.key, a.env.Name), a.key, slot)
		}
		if err == nil && taken {
			c++
			continue
		}
		var next rules.Slot
		if err == nil {
			next, err = a.chooseUnder(ctx, c, slot.Limit)
		}
		if err != nil {
			return records.Result{Record: result.Record}, err
		}
		if result, err = a.o.records.ApplyTo(ctx, result.Record, rules.RenameSlot(token, c, slot, next)); result.Outcome != rules.Done {
			return result, err
		}
		a.slots[c] = rules.SlotsOf(result.Record.Entry(token))[c]
	}
	a.slots[rules.TenantCap].Pending = false
	a.slots[rules.EnvironmentCap].Pending = false
	return a.o.records.ApplyTo(ctx, result.Record, rules.ConfirmSlots(token, a.slots))
}

// refusal returns how a step ended that failed with the admission's error.
func (a *admission) refusal() obtained {
	if a.full {
		return obtained{state: overCap, filledBy: a.filledBy}
	}
	return obtained{}
}

// releaseSlots clears, in the background, the settings of the slots that a write has taken off a record.
func (o *Ops) releaseSlots(before, after binding.Binding) {
	for i := range before.Entries {
		for c, slot := range rules.SlotsOf(&before.Entries[i]) {
			if slot.Nonce == "" || rules.NamesSlot(&after, slot.Nonce) {
				continue
			}
			scope := slots.ScopeOf(rules.Cap(c), before.Key, before.Entries[i].Environment)
			o.slots.NoteRoom(scope)
			_ = o.tasks.GoWork(func() { // or it is cleared by whoever next wants it
				ctx, cancel := records.Afterwards(o.tasks.Context())
				defer cancel()
				o.slots.Release(ctx, scope, before.Key, slot)
			})
		}
	}
}

// check asks whether the provider's own timer has stopped a sandbox that no suspend is due for, and if so ends its run.
func (o *Ops) check(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry) (Result, error) {
	seen, err := o.remote.Examine(ctx, env, &e)
	if err == nil {
		_, err = o.records.Apply(ctx, key, rules.RecordCheck(e, !seen.NeedsWake()))
	}
	if err != nil {
		return o.putOff(ctx, rules.StepMeter, key, &e, classify(err), err)
	}
	return Done, nil
}
