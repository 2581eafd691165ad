package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Impact is what retiring an environment, or purging a tenant, deletes.
type Impact struct {
	// Sandboxes counts them all, and ByState counts them in each of [binding.States].
	Sandboxes int
	ByState   map[binding.State]int
	// Pooled counts those that are a [Pool]'s, and so of no session.
	Pooled int
	// Sessions lists the sessions that they belong to.
	Sessions []binding.Key
	// InProgress names the work that would be drained or overridden.
	InProgress []Activity
	// Unreadable lists records that may hold more. They keep the delete from being reported done.
	Unreadable []binding.Key
}

// Activity is work in progress on a sandbox.
type Activity struct {
	Key   binding.Key
	Token binding.Token
	// Purpose is "use" for leases, and otherwise that of the claim, such as "create".
	Purpose string
	Owner   string // the manager that is doing it
}

// PreviewRetire returns what [Manager.Retire] would delete now.
func (m *Manager) PreviewRetire(ctx context.Context, environment string) (Impact, error) {
	return m.preview(ctx, bulkScope{environment: environment})
}

// PreviewPurge returns what [Manager.Purge] would delete now.
func (m *Manager) PreviewPurge(ctx context.Context, tenant string) (Impact, error) {
	return m.preview(ctx, bulkScope{tenant: tenant})
}

func (m *Manager) preview(ctx context.Context, scope bulkScope) (Impact, error) {
	var found survey
	err := m.query(ctx, "preview", binding.Key{}, func(ctx context.Context) (err error) {
		found, err = m.survey(ctx, scope)
		return err
	})
	return found.Impact, err
}

// bulkScope is the sandboxes of one environment, or of one tenant.
type bulkScope struct {
	environment string
	tenant      string
}

func (s bulkScope) isTenant() bool { return s.tenant != "" }

func (s bulkScope) validate() error {
	if s.isTenant() {
		return rules.CheckSession(binding.Key{Tenant: s.tenant, Session: "-"})
	}
	if err := checkEnvironmentName(s.environment); err != nil {
		return fmt.Errorf("the name %w", err)
	}
	return nil
}

// survey is what a listing found in a scope.
type survey struct {
	Impact
	pools   []binding.Key // the pool's records that have sandboxes
	dormant []binding.Key // a tenant's records that have none, and keep their sessions' history
}

func (m *Manager) survey(ctx context.Context, scope bulkScope) (survey, error) {
	found := survey{Impact: Impact{ByState: map[binding.State]int{}}}
	for _, state := range binding.States() {
		found.ByState[state] = 0
	}
	if err := scope.validate(); err != nil {
		return found, err
	}
	for b, err := range m.records.List(ctx, binding.Query{Tenant: scope.tenant}) {
		if key, unreadable := binding.Unreadable(err); unreadable {
			found.Unreadable = append(found.Unreadable, key)
			continue
		}
		if err != nil {
			return found, err
		}
		found.add(&b, scope, m.has, m.records.Now())
	}
	return found, nil
}

// add counts what one record has in the scope.
func (s *survey) add(b *binding.Binding, scope bulkScope, has rules.Hooks, now time.Time) {
	isPool := rules.IsPool(b.Key)
	sandboxes := 0
	for i := range b.Entries {
		e := &b.Entries[i]
		if !scope.isTenant() && e.Environment != scope.environment {
			continue
		}
		sandboxes++
		s.ByState[e.State]++
		if !isPool {
			s.InProgress = append(s.InProgress, activities(b, e, now)...)
		}
	}
	s.Sandboxes += sandboxes
	switch {
	case sandboxes > 0 && isPool:
		s.Pooled += sandboxes
		s.pools = append(s.pools, b.Key)
	case sandboxes > 0, scope.isTenant() && has.MustDiscard(b):
		s.Sessions = append(s.Sessions, b.Key)
	case scope.isTenant() && rules.HasHistory(b):
		s.dormant = append(s.dormant, b.Key)
	}
}

// activities returns the work in progress on one of b's sandboxes.
func activities(b *binding.Binding, e *binding.Entry, now time.Time) []Activity {
	var all []Activity
	add := func(purpose, owner string) {
		all = append(all, Activity{Key: b.Key, Token: e.Token, Purpose: purpose, Owner: owner})
	}
	if claim := rules.LiveClaim(b, now); claim != nil && (claim.Token == e.Token || claim.Token == "") {
		add(string(claim.Purpose), claim.Owner)
	}
	for _, h := range e.Holds {
		if !rules.HoldLapsed(h, now) {
			add("use", h.Owner)
		}
	}
	if e.KeepAwake != nil && now.Before(e.KeepAwake.Until) {
		add("use", "keep-awake")
	}
	return all
}
