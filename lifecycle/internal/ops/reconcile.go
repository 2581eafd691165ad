package ops

import (
	"context"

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
	for sandbox, err := range o.remote.ListNamespace(ctx, env) {
		if err != nil {
			return findings, err
		}
		if _, repeated := alive[sandbox.ID]; !repeated {
			alive[sandbox.ID] = !sandbox.Lost
			findings = append(findings, o.checkListed(ctx, env, sandbox)...)
		}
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

// checkListed reads the record after the sandbox was listed, so one that is being created is on it.
func (o *Ops) checkListed(ctx context.Context, env *envs.Env, sandbox remote.Labelled) []Finding {
	// Environments may share an account, and each reports only its own.
	if sandbox.Environment != env.Name {
		if _, err := o.envs.Get(ctx, sandbox.Environment); err == nil {
			return nil
		}
	}
	if sandbox.Unexplained != nil {
		return []Finding{{Kind: findingUnexplained, ID: sandbox.ID, Err: sandbox.Unexplained}}
	}
	b, err := o.records.Read(ctx, sandbox.Ref.Key)
	stray := err == nil && !rules.AccountsFor(&b, sandbox.Ref.Token, sandbox.ID)
	if stray {
		// A list may show what has been deleted since.
		stray, err = o.remote.Exists(ctx, env, sandbox.ID)
	}
	finding := Finding{Kind: findingStray, Ref: sandbox.Ref, ID: sandbox.ID, Err: err}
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
