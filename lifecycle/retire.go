package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
)

// ErrNoConsent means that a bulk delete was asked for without [Consent], and nothing was done.
var ErrNoConsent = errors.New("deleting these sandboxes needs consent")

// Consent lets [Manager.Retire] and [Manager.Purge] go ahead. The other calls need none.
func Consent() DestroyOption {
	return func(t *teardown) { t.consent = true }
}

// Impact is what retiring an environment, or purging a tenant, deletes.
type Impact struct {
	// Sandboxes counts them all, and ByState counts them in each of [binding.States].
	Sandboxes int
	ByState   map[binding.State]int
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

// scope is the sandboxes of one environment, or of one tenant.
type scope struct{ environment, tenant string }

func (s scope) validate() error {
	if s.tenant != "" {
		return binding.Query{Tenant: s.tenant}.Validate()
	}
	if err := checkEnvironmentName(s.environment); err != nil {
		return fmt.Errorf("the name %w", err)
	}
	return nil
}

// PreviewRetire returns what [Manager.Retire] would delete now.
func (m *Manager) PreviewRetire(ctx context.Context, environment string) (Impact, error) {
	return m.preview(ctx, scope{environment: environment})
}

// PreviewPurge returns what [Manager.Purge] would delete now.
func (m *Manager) PreviewPurge(ctx context.Context, tenant string) (Impact, error) {
	return m.preview(ctx, scope{tenant: tenant})
}

// Retire closes an environment to new sandboxes, and tears down those it has, in every state, as
// [Manager.Destroy] does. Their sessions stay open, and get their next sandbox elsewhere. To keep their
// files, [Manager.Move] them first.
//
// Without [Consent] it does nothing, and returns the preview with [ErrNoConsent]. It returns nil only
// once no sandbox remains and every record could be read; after [ErrPending], call it again.
func (m *Manager) Retire(ctx context.Context, environment string, opts ...DestroyOption) (Impact, error) {
	return m.clear(ctx, "retire", scope{environment: environment}, opts)
}

// Purge tears down every sandbox of a tenant, with the same consent and results as [Manager.Retire].
// It does not stop the tenant from getting new ones.
func (m *Manager) Purge(ctx context.Context, tenant string, opts ...DestroyOption) (Impact, error) {
	return m.clear(ctx, "purge", scope{tenant: tenant}, opts)
}

// Reopen lets a retired environment take new sandboxes again.
func (m *Manager) Reopen(ctx context.Context, environment string) error {
	return m.operate(ctx, "reopen", binding.Key{}, func(ctx context.Context) error {
		if err := (scope{environment: environment}).validate(); err != nil {
			return err
		}
		return settings.Set(ctx, m.store, retiredSetting(environment), "")
	})
}

func retiredSetting(environment string) string { return "retired/" + environment }

func (m *Manager) checkNotRetired(ctx context.Context, environment string) error {
	mark, err := m.store.Setting(ctx, retiredSetting(environment))
	if err == nil && mark != "" {
		return fmt.Errorf("%w: %q", ErrRetired, environment)
	}
	return err
}

func (m *Manager) preview(ctx context.Context, s scope) (impact Impact, err error) {
	err = m.operate(ctx, "preview", binding.Key{}, func(ctx context.Context) (err error) {
		impact, err = m.survey(ctx, s)
		return err
	})
	return impact, err
}

func (m *Manager) survey(ctx context.Context, s scope) (Impact, error) {
	impact := Impact{ByState: map[binding.State]int{}}
	for _, state := range binding.States() {
		impact.ByState[state] = 0
	}
	if err := s.validate(); err != nil {
		return impact, err
	}
	for b, err := range m.records(ctx, binding.Query{Tenant: s.tenant}) {
		if key, unreadable := binding.Unreadable(err); unreadable {
			impact.Unreadable = append(impact.Unreadable, key)
			continue
		}
		if err != nil {
			return impact, err
		}
		before, now := impact.Sandboxes, m.now()
		for _, e := range b.Entries {
			if s.environment != "" && e.Environment != s.environment {
				continue
			}
			impact.Sandboxes++
			impact.ByState[e.State]++
			if claim := liveClaim(&b, now); claim != nil && (claim.Token == e.Token || claim.Token == "") {
				impact.InProgress = append(impact.InProgress, Activity{b.Key, e.Token, claim.Purpose, claim.Owner})
			}
			for _, h := range e.Holds {
				if !holdLapsed(h, now) {
					impact.InProgress = append(impact.InProgress, Activity{b.Key, e.Token, "use", h.Owner})
				}
			}
		}
		if impact.Sandboxes > before || s.tenant != "" && b.Discard != nil && m.cfg.Hooks.Discard != nil {
			impact.Sessions = append(impact.Sessions, b.Key)
		}
	}
	return impact, nil
}

func (m *Manager) clear(ctx context.Context, name string, s scope, opts []DestroyOption) (impact Impact, err error) {
	pattern := m.newTeardown(binding.Key{}, binding.ReasonEnded, opts)
	pattern.everything, pattern.environment = true, s.environment
	if s.tenant == "" {
		pattern.reason = binding.ReasonRetired
	}
	err = m.operate(ctx, name, binding.Key{}, func(ctx context.Context) (err error) {
		if pattern.only != "" {
			return errOnlyToken
		}
		if err := s.validate(); err != nil {
			return err
		}
		if pattern.consent && s.tenant == "" {
			if err := settings.Set(ctx, m.store, retiredSetting(s.environment), "yes"); err != nil {
				return err
			}
		}
		if impact, err = m.survey(ctx, s); err != nil {
			return err
		}
		if !pattern.consent {
			return fmt.Errorf("%w: %d in %d sessions", ErrNoConsent, impact.Sandboxes, len(impact.Sessions))
		}
		failure := tearDownAll(ctx, *pattern, impact.Sessions)
		left, err := m.survey(ctx, s)
		switch {
		case err != nil:
			return err
		case len(left.Unreadable) > 0:
			return fmt.Errorf("%d records cannot be read and may hold more sandboxes, %v among them", len(left.Unreadable), left.Unreadable[0])
		case len(left.Sessions) > 0:
			return errors.Join(fmt.Errorf("%w: %d sandboxes remain, in %d sessions", ErrPending, left.Sandboxes, len(left.Sessions)), failure)
		case s.tenant != "" && m.cfg.Hooks.Purge != nil:
			return m.callHook(ctx, "Purge", func(ctx context.Context) error { return m.cfg.Hooks.Purge(ctx, s.tenant) })
		}
		return nil
	})
	return impact, err
}

// tearDownAll runs a copy of pattern for each session, and returns the first failure.
func tearDownAll(ctx context.Context, pattern teardown, sessions []binding.Key) error {
	const concurrency = 16
	var workers sync.WaitGroup
	var once sync.Once
	var first error
	slots := make(chan struct{}, concurrency)
	for _, key := range sessions {
		slots <- struct{}{}
		workers.Go(func() {
			defer func() { <-slots }()
			t := pattern
			t.key = key
			if err := t.run(ctx); err != nil {
				once.Do(func() { first = fmt.Errorf("%v: %w", key, err) })
			}
		})
	}
	workers.Wait()
	return first
}
