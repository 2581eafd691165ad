package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// FindingKind is lifecycle.FindingKind.
type FindingKind string

const (
	findingStray       FindingKind = "stray"
	findingForeign     FindingKind = "foreign"
	findingUnexplained FindingKind = "unexplained"
	findingMissing     FindingKind = "missing"
	findingUnchecked   FindingKind = "unchecked"
)

var errUntraceable = errors.New("it was made for a warm pool, so its labels do not say which session, if any, has its files there")

// Finding is lifecycle.Finding.
type Finding struct {
	Kind FindingKind
	rules.Ref
	ID  string
	Err error
}

// Reconcile compares an environment's sandboxes with the store. After an error it returns what it had found.
func (o *Ops) Reconcile(ctx context.Context, environment string) (findings []Finding, err error) {
	env, err := o.envs.Get(ctx, environment)
	if err != nil {
		return nil, err
	}
	alive := map[string]bool{} // by the ID of each sandbox listed
	var pooled []remote.Labelled
	for sandbox, err := range o.remote.ListNamespace(ctx, env) {
		if err != nil {
			return findings, err
		}
		if _, repeated := alive[sandbox.ID]; repeated {
			continue
		}
		alive[sandbox.ID] = !sandbox.Lost
		switch {
		case o.isAnothers(ctx, env, sandbox):
		case sandbox.Pooled:
			pooled = append(pooled, sandbox)
		default:
			findings = append(findings, o.checkListed(ctx, env, sandbox)...)
		}
	}
	unrecorded, err := o.findUnrecorded(ctx, pooled)
	for _, sandbox := range unrecorded {
		findings = append(findings, o.checkUnrecorded(ctx, env, sandbox, err)...)
	}
	for b, err := range o.records.List(ctx, binding.Query{}) {
		if key, unreadable := binding.Unreadable(err); unreadable {
			findings = append(findings, Finding{Kind: findingUnchecked, Ref: rules.Ref{Key: key}, Err: err})
			continue
		}
		if err != nil {
			return findings, err
		}
		for _, e := range b.Entries {
			expected := e.State != binding.Creating && e.State != binding.Deleting && e.Reason != binding.ReasonLost
			if e.Environment == env.Name && expected && !alive[e.ID] {
				findings = append(findings, o.checkUnlisted(ctx, env, b.Key, e)...)
			}
		}
	}
	return findings, nil
}

// isAnothers reports whether a sandbox is for another environment to report, since several may share an account.
func (o *Ops) isAnothers(ctx context.Context, env *envs.Env, sandbox remote.Labelled) bool {
	if sandbox.Environment == env.Name {
		return false
	}
	_, err := o.envs.Get(ctx, sandbox.Environment)
	return err == nil
}

// findUnrecorded returns those of the sandboxes, all made for pools, that no record has. Their labels name no record,
// so it reads them all, and the pools' first: a sandbox leaves its pool's record only once a session's has it.
func (o *Ops) findUnrecorded(ctx context.Context, pooled []remote.Labelled) (_ []remote.Labelled, unread error) {
	var queries []binding.Query
	for _, sandbox := range pooled {
		if q := poolQuery(sandbox.Environment); !slices.Contains(queries, q) {
			queries = append(queries, q)
		}
	}
	ids := map[string]bool{}
	tries := map[binding.Token]bool{}
	for _, q := range append(queries, binding.Query{}) {
		if len(pooled) == 0 {
			break
		}
		for b, err := range o.records.List(ctx, q) {
			unread = cmp.Or(unread, err)
			for _, e := range b.Entries {
				if e.ID == "" {
					tries[e.Token] = true
				}
				ids[e.ID] = true
			}
		}
		pooled = slices.DeleteFunc(pooled, func(s remote.Labelled) bool { return ids[s.ID] || tries[s.Ref.Token] })
	}
	return pooled, unread
}

// checkListed reads the record after the sandbox was listed, so one that is being created is on it.
func (o *Ops) checkListed(ctx context.Context, env *envs.Env, sandbox remote.Labelled) []Finding {
	if sandbox.Unexplained != nil {
		return []Finding{{Kind: findingUnexplained, ID: sandbox.ID, Err: sandbox.Unexplained}}
	}
	b, err := o.records.Read(ctx, sandbox.Ref.Key)
	if err == nil && rules.AccountsFor(&b, sandbox.Ref.Token, sandbox.ID) {
		return nil
	}
	return o.checkUnrecorded(ctx, env, sandbox, err)
}

// checkUnrecorded reports a listed sandbox that was not found on record. err is why that may be wrong.
func (o *Ops) checkUnrecorded(ctx context.Context, env *envs.Env, sandbox remote.Labelled, err error) []Finding {
	var stray bool
	if err == nil {
		// A list may show what has been deleted since.
		stray, err = o.remote.Exists(ctx, env, sandbox.ID)
	}
	finding := Finding{Kind: findingStray, Ref: sandbox.Ref, ID: sandbox.ID, Err: err}
	if sandbox.Pooled && err == nil {
		finding.Err = errUntraceable
	}
	switch {
	case err != nil:
		finding.Kind = findingUnchecked
	case !stray:
		return nil
	case sandbox.Foreign:
		finding.Kind = findingForeign
	}
	return []Finding{finding}
}

func (o *Ops) checkUnlisted(ctx context.Context, env *envs.Env, key binding.Key, e binding.Entry) []Finding {
	seen, err := o.remote.Look(ctx, env, &e)
	finding := Finding{Kind: findingMissing, Ref: rules.Ref{Key: key, Token: e.Token}, ID: e.ID, Err: err}
	switch {
	case err != nil:
		finding.Kind = findingUnchecked
	case !seen.Missing():
		return nil
	}
	return []Finding{finding}
}
