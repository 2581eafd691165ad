package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/slots"
)

// Scope is the sandboxes of one environment, or of one tenant.
type Scope struct{ Environment, Tenant string }

func (s Scope) validate() error {
	if s.Tenant != "" {
		return rules.CheckSession(binding.Key{Tenant: s.Tenant, Session: "-"})
	}
	if err := envs.CheckName(s.Environment); err != nil {
		return fmt.Errorf("the name %w", err)
	}
	return nil
}

// Impact is lifecycle.Impact.
type Impact struct {
	Sandboxes, Pooled int
	ByState           map[binding.State]int
	Sessions          []binding.Key
	InProgress        []Activity
	Unreadable        []binding.Key
	pools             []binding.Key // the pool's records that have sandboxes
	dormant           []binding.Key // a tenant's records that have none, and tell of their sessions' past
}

// Activity is lifecycle.Activity.
type Activity struct {
	Key     binding.Key
	Token   binding.Token
	Purpose string
	Owner   string
}

// Survey returns what is in a scope now.
func (o *Ops) Survey(ctx context.Context, s Scope) (Impact, error) {
	impact := Impact{ByState: map[binding.State]int{}}
	for _, state := range binding.States() {
		impact.ByState[state] = 0
	}
	if err := s.validate(); err != nil {
		return impact, err
	}
	for b, err := range o.records.List(ctx, binding.Query{Tenant: s.Tenant}) {
		if key, unreadable := binding.Unreadable(err); unreadable {
			impact.Unreadable = append(impact.Unreadable, key)
			continue
		}
		if err != nil {
			return impact, err
		}
		before := impact.Sandboxes
		now := o.records.Now()
		for _, e := range b.Entries {
			if s.Environment != "" && e.Environment != s.Environment {
				continue
			}
			impact.Sandboxes++
			impact.ByState[e.State]++
			if isPool(b.Key) {
				continue
			}
			if claim := rules.LiveClaim(&b, now); claim != nil && (claim.Token == e.Token || claim.Token == "") {
				impact.InProgress = append(impact.InProgress, Activity{b.Key, e.Token, claim.Purpose, claim.Owner})
			}
			for _, h := range e.Holds {
				if !rules.HoldLapsed(h, now) {
					impact.InProgress = append(impact.InProgress, Activity{b.Key, e.Token, "use", h.Owner})
				}
			}
		}
		if impact.Sandboxes > before && isPool(b.Key) {
			impact.Pooled = impact.Pooled + impact.Sandboxes - before
			impact.pools = append(impact.pools, b.Key)
		} else if impact.Sandboxes > before || s.Tenant != "" && o.has.MustDiscard(&b) {
			impact.Sessions = append(impact.Sessions, b.Key)
		} else if s.Tenant != "" && rules.HasNotes(&b) {
			impact.dormant = append(impact.dormant, b.Key)
		}
	}
	return impact, nil
}

// Clear retires an environment or purges a tenant, and returns what was there to begin with. keepClosed is
// for a tenant.
func (o *Ops) Clear(ctx context.Context, s Scope, force, keepClosed bool) (Impact, error) {
	if err := s.validate(); err != nil {
		return Impact{}, err
	}
	request := rules.Teardown{Reason: binding.ReasonEnded, Force: force, Everything: true, Environment: s.Environment}
	if s.Tenant == "" {
		request.Reason = binding.ReasonRetired
		if err := o.records.SetRetired(ctx, s.Environment, true); err != nil {
			return Impact{}, err
		}
	} else if keepClosed {
		if err := o.records.SetClosed(ctx, s.Tenant, true); err != nil {
			return Impact{}, err
		}
	}
	impact, err := o.Survey(ctx, s)
	if err == nil && s.Tenant != "" {
		err = o.eraseTenant(ctx, s.Tenant, o.records.Now())
	}
	if err != nil {
		return impact, err
	}
	marked, failure := o.destroyAll(ctx, slices.Concat(impact.Sessions, impact.pools, impact.dormant), request)
	switch left, err := o.Survey(ctx, s); {
	case err != nil && marked:
		return impact, pending(err)
	case err != nil:
		return impact, errors.Join(err, failure)
	case len(left.Unreadable) > 0:
		return impact, fmt.Errorf("%d records cannot be read and may hold more sandboxes, %v among them", len(left.Unreadable), left.Unreadable[0])
	case len(left.Sessions)+left.Pooled > 0:
		return impact, errors.Join(fmt.Errorf("%w: %d sandboxes remain, in %d sessions", ErrPending, left.Sandboxes, len(left.Sessions)), failure)
	case !marked:
		return impact, failure
	case s.Tenant != "":
		return impact, o.finishPurge(ctx, s.Tenant)
	}
	return impact, nil
}

// finishPurge removes what is kept of a tenant that has no sandbox left.
func (o *Ops) finishPurge(ctx context.Context, tenant string) error {
	if err := o.slots.ForgetLimit(ctx, slots.Scope{Cap: rules.TenantCap, Name: tenant}); err != nil {
		return err
	}
	if o.cfg.Hooks.Purge == nil {
		return nil
	}
	return o.cfg.Hooks.Purge(ctx, tenant)
}

// bulkWorkers is how many sessions a bulk delete works on at once.
const bulkWorkers = 64

// destroyAll marks every session, and only then drains and deletes. So all stop taking leases at once, their
// drain deadlines run together, and a sweep finishes whatever is cut short. It returns the first failure.
func (o *Ops) destroyAll(ctx context.Context, sessions []binding.Key, request rules.Teardown) (allMarked bool, _ error) {
	marked := make([]*teardown, len(sessions))
	marking := forEach(ctx, sessions, func(i int) error {
		t, err := o.markTeardown(ctx, sessions[i], request)
		if err == nil {
			marked[i] = &teardown{Teardown: t.Teardown, claim: t.claim, interrupted: t.interrupted, paced: true}
		}
		return err
	})
	return marking == nil, cmp.Or(marking, forEach(ctx, sessions, func(i int) error {
		if marked[i] == nil {
			return nil
		}
		// The record is read again, since it may be long since it was marked.
		t := *marked[i]
		b, err := o.records.Read(ctx, sessions[i])
		if err != nil {
			return err
		}
		t.first = b
		t.marked = b
		return o.finishTeardown(ctx, &t)
	}))
}

// forEach calls do for each session until ctx ends, several at once, and returns the first failure.
func forEach(ctx context.Context, sessions []binding.Key, do func(i int) error) (first error) {
	var workers sync.WaitGroup
	var once sync.Once
	var next atomic.Int64
	for range min(bulkWorkers, len(sessions)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(sessions) && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					once.Do(func() { first = fmt.Errorf("%v: %w", sessions[i], err) })
				}
			}
		})
	}
	workers.Wait()
	return cmp.Or(first, ctx.Err())
}

// Reopen lets a retired environment take new sandboxes again.
func (o *Ops) Reopen(ctx context.Context, environment string) error {
	if err := (Scope{Environment: environment}).validate(); err != nil {
		return err
	}
	return o.records.SetRetired(ctx, environment, false)
}

// ReopenTenant lets a closed tenant have sandboxes again.
func (o *Ops) ReopenTenant(ctx context.Context, tenant string) error {
	if err := (binding.Key{Tenant: tenant, Session: "-"}).Validate(); err != nil {
		return err
	}
	return o.records.SetClosed(ctx, tenant, false)
}
