package lifecycle

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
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
	Key   binding.Key // zero if it is not known
	Token binding.Token
	ID    string
	Err   error
}

// Reconcile compares an environment's sandboxes of this namespace with the store, and reports. It
// changes no sandbox and no record: see [Manager.Adopt] and [Manager.DeleteStray]. A provider's list can
// lag, so a sandbox made moments ago may be missed.
func (m *Manager) Reconcile(ctx context.Context, environment string) (findings []Finding, err error) {
	err = m.operate(ctx, "reconcile", binding.Key{}, func(ctx context.Context) error {
		env, err := m.environment(ctx, environment)
		if err != nil {
			return err
		}
		r := reconciliation{m: m, env: env, listed: map[string]providers.State{}}
		if err = r.fromProvider(ctx); err == nil {
			err = r.fromStore(ctx)
		}
		findings = r.findings
		return err
	})
	return findings, err
}

type reconciliation struct {
	m        *Manager
	env      *environment
	listed   map[string]providers.State
	findings []Finding
}

func (r *reconciliation) fromProvider(ctx context.Context) error {
	for info, err := range r.env.Provider.List(ctx, map[string]string{labelNamespace: r.m.deployment.Namespace}) {
		if err != nil {
			return err
		}
		if _, repeated := r.listed[info.ID]; repeated || info.Labels[labelNamespace] != r.m.deployment.Namespace {
			continue
		}
		r.listed[info.ID] = info.State
		if finding, ok := r.judge(ctx, info); ok {
			r.findings = append(r.findings, finding)
		}
	}
	return nil
}

// judge reads the record after the sandbox was listed, so one that is being created is on it.
func (r *reconciliation) judge(ctx context.Context, info providers.Info) (_ Finding, disagrees bool) {
	// Environments may share an account, and each reports only its own.
	if name := info.Annotations[annotationEnvironment]; name != r.env.Name {
		if _, err := r.m.environment(ctx, name); err == nil {
			return Finding{}, false
		}
	}
	finding := Finding{Kind: FindingStray, ID: info.ID}
	if info.Labels[labelStore] != r.m.deployment.StoreID {
		finding.Kind = FindingForeign
	}
	ref, err := r.m.identify(info)
	if err != nil {
		return Finding{Kind: FindingUnexplained, ID: info.ID, Err: err}, true
	}
	finding.Key, finding.Token = ref.key, ref.token
	b, err := r.m.read(ctx, ref.key)
	if err == nil {
		if accountsFor(&b, ref.token, info.ID) {
			return Finding{}, false
		}
		// A list may show what has been deleted since.
		if _, err = r.env.Provider.Inspect(ctx, info.ID); errors.Is(err, providers.ErrNotFound) {
			return Finding{}, false
		}
	}
	if err != nil {
		finding.Kind, finding.Err = FindingUnchecked, err
	}
	return finding, true
}

// accountsFor reports whether a record has a sandbox, or the try that is making it.
func accountsFor(b *binding.Binding, token binding.Token, id string) bool {
	return findEntry(b, func(e *binding.Entry) bool { return e.ID == id || e.ID == "" && e.Token == token }) != nil
}

func (r *reconciliation) fromStore(ctx context.Context) error {
	for b, err := range r.m.records(ctx, binding.Query{}) {
		if key, unreadable := binding.Unreadable(err); unreadable {
			r.findings = append(r.findings, Finding{Kind: FindingUnchecked, Key: key, Err: err})
			continue
		}
		if err != nil {
			return err
		}
		for _, e := range b.Entries {
			state, listed := r.listed[e.ID]
			expected := e.State != binding.Creating && e.State != binding.Deleting && e.Reason != binding.ReasonLost
			if e.Environment != r.env.Name || !expected || listed && state != providers.Lost {
				continue
			}
			finding := Finding{Kind: FindingMissing, Key: b.Key, Token: e.Token, ID: e.ID}
			info, err := r.m.look(ctx, r.env, &e)
			if err != nil {
				finding.Kind, finding.Err = FindingUnchecked, err
			}
			if err != nil || missing(info) {
				r.findings = append(r.findings, finding)
			}
		}
	}
	return nil
}

// identify returns the session and token that a sandbox of this namespace says it was made for.
func (m *Manager) identify(info providers.Info) (sandboxRef, error) {
	ref := sandboxRef{
		key:   binding.Key{Tenant: info.Annotations[annotationTenant], Session: info.Annotations[annotationSession]},
		token: binding.Token(info.Labels[labelToken]),
	}
	switch {
	case info.Labels[labelNamespace] != m.deployment.Namespace:
		return ref, fmt.Errorf("%w: %q is not of namespace %q", providers.ErrMismatch, info.ID, m.deployment.Namespace)
	case ref.key.Validate() != nil || ref.key.Hash() != info.Labels[labelKey] || ref.token == "":
		return ref, fmt.Errorf("%w: the labels and annotations of %q do not agree on a session", providers.ErrMismatch, info.ID)
	}
	return ref, nil
}
