package caps

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Request describes a sandbox that needs a place under the caps.
type Request struct {
	Key         binding.Key
	Environment string
	// EnvironmentLimit is the environment's cap, or [NoCap]. Zero means the cap that the store remembers.
	EnvironmentLimit int
	// Slots are those that the sandbox has or inherits.
	Slots binding.Slots
	// Running means that the sandbox is surely running, so that using it starts nothing.
	Running bool
	// Displace asks the pools among the records that fill a cap to give way, and reports whether there may be room
	// now. tries counts its calls for one slot.
	Displace func(ctx context.Context, filledBy []binding.Key, tries int) (bool, error)
}

// Admission gets one sandbox its slots. It is not safe for concurrent use. The zero Admission is not full.
type Admission struct {
	table *Table
	req   Request
	slots binding.Slots

	full     bool
	filledBy []binding.Key
}

// NewAdmission does no I/O.
func (t *Table) NewAdmission(req Request) Admission {
	return Admission{table: t, req: req, slots: req.Slots}
}

// Slots returns those that the sandbox has so far, pending ones included.
func (a *Admission) Slots() binding.Slots { return a.slots }

// Full reports whether the admission's last error was for a full cap.
func (a *Admission) Full() bool { return a.full }

// FilledBy returns the sessions that fill that cap.
func (a *Admission) FilledBy() []binding.Key { return a.filledBy }

func (a *Admission) scope(c rules.Cap) Scope { return scopeOf(c, a.req.Key, a.req.Environment) }

// Choose finds a free slot under each of the given caps for which the sandbox has none. It writes to no record,
// unless a pool must give way.
func (a *Admission) Choose(ctx context.Context, caps ...rules.Cap) error {
	for _, c := range caps {
		slot := c.Slot(&a.slots)
		if rules.IsSlot(*slot) {
			continue
		}
		limit, remembered, err := a.limit(ctx, c)
		if err != nil {
			return err
		}
		if limit == 0 {
			continue
		}
		*slot, err = a.chooseUnder(ctx, c, limit)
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
func (a *Admission) limit(ctx context.Context, c rules.Cap) (limit int, remembered bool, err error) {
	switch {
	case c == rules.TenantCap && a.table.cfg.TenantLimit != nil:
		limit, err = a.table.cfg.TenantLimit(ctx, a.req.Key.Tenant)
		if err != nil {
			return 0, false, err
		}
	case c == rules.EnvironmentCap && a.req.EnvironmentLimit != 0:
		limit = a.req.EnvironmentLimit
	case a.req.Running:
		return 0, false, nil
	default:
		limit, err = a.table.loadLimit(ctx, a.scope(c))
		return limit, true, err
	}
	if limit == NoCap {
		limit = 0
	}
	a.table.storeLimit(ctx, a.scope(c), limit)
	return limit, false, nil
}

// chooseUnder returns a pending slot that was free just now. Pools give way to a session if need be.
func (a *Admission) chooseUnder(ctx context.Context, c rules.Cap, limit int) (binding.Slot, error) {
	scope := a.scope(c)
	began := time.Now()
	a.full = false
	for tries := 1; ; tries++ {
		slot, filledBy, err := a.table.choose(ctx, scope, limit)
		if filledBy == nil {
			return slot, err
		}
		if !rules.IsPool(a.req.Key) && time.Since(began) < a.table.cfg.DisplaceTimeout {
			mayHaveRoom, err := a.req.Displace(ctx, filledBy, tries)
			if err != nil {
				return binding.Slot{}, err
			}
			if mayHaveRoom {
				a.table.forgetFull(scope)
				continue
			}
		}
		a.full = true
		a.filledBy = slices.DeleteFunc(slices.Clone(filledBy), rules.IsPool)
		return binding.Slot{}, a.table.cfg.FullError(scope, limit, a.filledBy)
	}
}

// Take takes and confirms the pending slots of an entry on b, whichever manager chose them. The outcome is Stale if
// the entry has lost them meanwhile.
func (a *Admission) Take(ctx context.Context, b binding.Binding, token binding.Token) (records.Result, error) {
	a.slots = b.Entry(token).Slots
	result := records.Result{Record: b, Outcome: rules.Done}
	if !rules.AnyPending(a.slots) {
		return result, nil
	}
	for _, c := range rules.Caps {
		var err error
		result, err = a.takeUnder(ctx, c, result.Record, token)
		if result.Outcome != rules.Done {
			return result, err
		}
	}
	a.slots.Tenant.Pending = false
	a.slots.Environment.Pending = false
	return a.table.records.ApplyTo(ctx, result.Record, rules.ConfirmSlots(token, a.slots))
}

// takeUnder makes a setting point to the entry's slot under one cap. If another session got there first, it
// chooses another slot, and puts that on the record.
func (a *Admission) takeUnder(
	ctx context.Context,
	c rules.Cap,
	b binding.Binding,
	token binding.Token,
) (records.Result, error) {
	slot := c.Slot(&a.slots)
	for slot.Pending {
		taken, err := a.table.take(ctx, a.scope(c), a.req.Key, *slot)
		if err != nil {
			return records.Result{Record: b}, err
		}
		if taken {
			break
		}
		next, err := a.chooseUnder(ctx, c, slot.Limit)
		if err != nil {
			return records.Result{Record: b}, err
		}
		replaced, err := a.table.records.ApplyTo(ctx, b, rules.ReplaceSlot(token, c, *slot, next))
		if replaced.Outcome != rules.Done {
			return replaced, err
		}
		b = replaced.Record
		*slot = *c.Slot(&b.Entry(token).Slots)
	}
	return records.Result{Record: b, Outcome: rules.Done}, nil
}
