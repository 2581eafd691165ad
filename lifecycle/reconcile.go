package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/pool"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// FindingKind is a way in which the provider and the store disagree. Later releases may add kinds.
type FindingKind string

// The kinds of finding.
const (
	// FindingStray is a sandbox made through this store that is not on record.
	FindingStray FindingKind = "stray"
	// FindingForeign is a sandbox of this namespace made through another store. That may be a lost
	// database, or another deployment that is still using it.
	FindingForeign FindingKind = "foreign"
	// FindingUnexplained is a sandbox of this namespace whose labels name no session.
	FindingUnexplained FindingKind = "unexplained"
	// FindingMissing is a sandbox on record that one read did not find. It is not a confirmed loss.
	FindingMissing FindingKind = "missing"
	// FindingUnchecked is a sandbox or a record that could not be compared; Err says why.
	FindingUnchecked FindingKind = "unchecked"
)

// Finding is one disagreement between the provider and the store.
type Finding struct {
	Kind  FindingKind
	Key   binding.Key // zero if it is not known, as of an unrecorded sandbox that was made for a [Pool]
	Token binding.Token
	ID    string
	Err   error
}

// Reconcile compares an environment's sandboxes of this namespace with the store, and reports. It
// changes no sandbox and no record: see [Manager.Adopt] and [Manager.DeleteStray]. A provider's list can
// lag, so a sandbox made moments ago may be missed.
func (m *Manager) Reconcile(ctx context.Context, environment string) (findings []Finding, err error) {
	err = m.query(ctx, "reconcile", binding.Key{}, func(ctx context.Context) error {
		env, err := m.envs.get(ctx, environment)
		if err != nil {
			return err
		}
		r := &reconciliation{m: m, env: env.Env, alive: map[string]bool{}}
		defer func() { findings = r.findings }()
		if err := r.checkProvider(ctx); err != nil {
			return err
		}
		return r.checkStore(ctx)
	})
	return findings, err
}

var errUntraceable = errors.New(
	"it was made for a warm pool, so its labels do not say which session, if any, has its files there")

// reconciliation is one call of [Manager.Reconcile].
type reconciliation struct {
	m   *Manager
	env *envs.Env
	// alive has the ID of each sandbox that the provider listed, and whether it still has its files.
	alive    map[string]bool
	findings []Finding
}

// checkProvider finds the provider's sandboxes that are not on record.
func (r *reconciliation) checkProvider(ctx context.Context) error {
	var pooled []remote.Labelled
	for sandbox, err := range r.m.remote.ListNamespace(ctx, r.env) {
		if err != nil {
			return err
		}
		if _, repeated := r.alive[sandbox.ID]; repeated {
			continue
		}
		r.alive[sandbox.ID] = !sandbox.Lost
		switch {
		case r.isOfOtherEnvironment(ctx, sandbox):
		case sandbox.Pooled:
			pooled = append(pooled, sandbox)
		default:
			r.checkListed(ctx, sandbox)
		}
	}
	unrecorded, readErr := r.m.findUnrecorded(ctx, pooled)
	for _, sandbox := range unrecorded {
		r.reportUnrecorded(ctx, sandbox, readErr)
	}
	return nil
}

// isOfOtherEnvironment reports whether a sandbox is for another environment to report. Several may share an account.
func (r *reconciliation) isOfOtherEnvironment(ctx context.Context, sandbox remote.Labelled) bool {
	if sandbox.Environment == r.env.Name {
		return false
	}
	_, err := r.m.envs.get(ctx, sandbox.Environment)
	return err == nil
}

// checkListed reads the record after the sandbox was listed, so one that is being created is on it.
func (r *reconciliation) checkListed(ctx context.Context, sandbox remote.Labelled) {
	if sandbox.Unexplained != nil {
		r.findings = append(r.findings, Finding{Kind: FindingUnexplained, ID: sandbox.ID, Err: sandbox.Unexplained})
		return
	}
	b, err := r.m.records.Read(ctx, sandbox.Ref.Key)
	if err != nil || !rules.AccountsFor(&b, sandbox.Ref.Token, sandbox.ID) {
		r.reportUnrecorded(ctx, sandbox, err)
	}
}

// reportUnrecorded reports a listed sandbox that was not found on record. readErr is why that may be wrong.
func (r *reconciliation) reportUnrecorded(ctx context.Context, sandbox remote.Labelled, readErr error) {
	finding := Finding{Kind: FindingStray, Key: sandbox.Ref.Key, Token: sandbox.Ref.Token, ID: sandbox.ID}
	if sandbox.Foreign {
		finding.Kind = FindingForeign
	}
	if sandbox.Pooled {
		finding.Err = errUntraceable
	}
	err := readErr
	exists := false
	if err == nil {
		exists, err = r.m.remote.Exists(ctx, r.env, sandbox.ID) // A list may show what has been deleted since.
	}
	if err != nil {
		finding.Kind = FindingUnchecked
		finding.Err = err
	} else if !exists {
		return
	}
	r.findings = append(r.findings, finding)
}

// checkStore finds the sandboxes on record that the provider did not list.
func (r *reconciliation) checkStore(ctx context.Context) error {
	for b, err := range r.m.records.List(ctx, binding.Query{}) {
		if key, unreadable := binding.Unreadable(err); unreadable {
			r.findings = append(r.findings, Finding{Kind: FindingUnchecked, Key: key, Err: err})
			continue
		}
		if err != nil {
			return err
		}
		for i := range b.Entries {
			e := &b.Entries[i]
			shouldExist := e.State != binding.Creating && e.State != binding.Deleting && e.Reason != binding.ReasonLost
			if e.Environment == r.env.Name && shouldExist && !r.alive[e.ID] {
				r.checkUnlisted(ctx, b.Key, e)
			}
		}
	}
	return nil
}

func (r *reconciliation) checkUnlisted(ctx context.Context, key binding.Key, e *binding.Entry) {
	seen, err := r.m.remote.ObserveOnce(ctx, r.env, e)
	finding := Finding{Kind: FindingMissing, Key: key, Token: e.Token, ID: e.ID, Err: err}
	if err != nil {
		finding.Kind = FindingUnchecked
	} else if !seen.Missing() {
		return
	}
	r.findings = append(r.findings, finding)
}

// findUnrecorded returns those of the sandboxes, all made for pools, that no record has. Their labels name no record,
// so it reads them all, and the pools' first: a sandbox leaves its pool's record only once a session's has it.
// readErr is the first failure to read a record.
func (m *Manager) findUnrecorded(ctx context.Context, pooled []remote.Labelled) (_ []remote.Labelled, readErr error) {
	var queries []binding.Query
	for _, sandbox := range pooled {
		if q := pool.Query(sandbox.Environment); !slices.Contains(queries, q) {
			queries = append(queries, q)
		}
	}
	queries = append(queries, binding.Query{})

	ids := map[string]bool{}
	tokensWithoutID := map[binding.Token]bool{}
	isRecorded := func(s remote.Labelled) bool { return ids[s.ID] || tokensWithoutID[s.Ref.Token] }
	for _, q := range queries {
		if len(pooled) == 0 {
			break
		}
		for b, err := range m.records.List(ctx, q) {
			readErr = cmp.Or(readErr, err)
			for _, e := range b.Entries {
				if e.ID == "" {
					tokensWithoutID[e.Token] = true
				} else {
					ids[e.ID] = true
				}
			}
		}
		pooled = slices.DeleteFunc(pooled, isRecorded)
	}
	return pooled, readErr
}
