package remote

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// The labels and annotations on every sandbox. They are part of the stored format.
const (
	labelNamespace = "sandbind-namespace"
	labelStore     = "sandbind-store"
	labelToken     = "sandbind-token"
	labelKey       = "sandbind-key"
	// labelPool is in place of the key, since labels cannot change when a session takes the sandbox.
	labelPool = "sandbind-pool"

	annotationTenant      = "sandbind-tenant"
	annotationSession     = "sandbind-session"
	annotationEnvironment = "sandbind-environment"
)

// Label returns a copy of spec that describes one creation for one session, and the labels to expect of it.
func (c *Client) Label(spec providers.Spec, ref rules.Ref, environment string) (providers.Spec, map[string]string) {
	labels := map[string]string{
		labelNamespace: c.deployment.Namespace,
		labelStore:     c.deployment.StoreID,
		labelToken:     string(ref.Token),
	}
	spec = envs.CloneSpec(spec)
	spec.Token = string(ref.Token)
	spec.Annotations[annotationEnvironment] = environment
	if rules.IsPool(ref.Key) {
		labels[labelPool] = poolLabel(environment)
	} else {
		labels[labelKey] = ref.Key.Hash()
		spec.Annotations[annotationTenant] = ref.Key.Tenant
		spec.Annotations[annotationSession] = ref.Key.Session
	}
	maps.Copy(spec.Labels, labels)
	return spec, labels
}

func poolLabel(environment string) string {
	return binding.Key{Tenant: binding.PoolPrefix + environment}.Hash()
}

// verify checks that a provider's answer is about the entry's sandbox.
func verify(info providers.Info, e *binding.Entry) error {
	if err := verifyID(info, e.ID); err != nil {
		return err
	}
	for name, want := range e.Labels {
		if got := info.Labels[name]; got != want {
			return fmt.Errorf("%w: the label %s of %q is %.80q, not %q", providers.ErrMismatch, name, e.ID, got, want)
		}
	}
	if _, labelled := info.Labels[labelToken]; labelled && len(e.Labels) == 0 {
		return fmt.Errorf("%w: %q was imported, yet has the label %s", providers.ErrMismatch, e.ID, labelToken)
	}
	return nil
}

func verifyID(info providers.Info, id string) error {
	if info.ID == "" || info.ID != id {
		return fmt.Errorf("%w: its ID is %q, not %q", providers.ErrMismatch, info.ID, id)
	}
	return nil
}

// FindByLabels returns the IDs of the sandboxes that have the labels of an entry without an ID.
func (c *Client) FindByLabels(ctx context.Context, env *envs.Env, e binding.Entry) (ids []string, err error) {
	identity, same, err := c.sameAccount(ctx, env, &e)
	if err != nil {
		return nil, err
	}
	if e.Labels[labelToken] != string(e.Token) {
		return nil, fmt.Errorf("%w: the entry has neither an ID nor its token as a label", providers.ErrMismatch)
	}
	for info, err := range c.list(ctx, env, labelToken, string(e.Token)) {
		if err != nil {
			return nil, err
		}
		e.ID = info.ID
		if verify(info, &e) == nil && !slices.Contains(ids, info.ID) {
			ids = append(ids, info.ID)
		}
	}
	if len(ids) == 0 && !same {
		return nil, accountChanged(&e, identity)
	}
	return ids, nil
}

// Labelled is what the labels of a sandbox say of it.
type Labelled struct {
	ID          string
	Ref         rules.Ref
	Environment string
	// Labels are the library's own, which an entry for it must expect.
	Labels map[string]string
	// Foreign means that it was made through another store.
	Foreign bool
	// Lost means that its container is gone.
	Lost bool
	// Pooled means that it was made for a pool. Ref then has no key, even if a session has taken it.
	Pooled bool
	// Unexplained, if set, is why Ref cannot be trusted.
	Unexplained error
}

func (c *Client) readLabels(info providers.Info) Labelled {
	l := Labelled{
		ID:          info.ID,
		Ref:         rules.Ref{Token: binding.Token(info.Labels[labelToken])},
		Environment: info.Annotations[annotationEnvironment],
		Labels:      map[string]string{},
		Foreign:     info.Labels[labelStore] != c.deployment.StoreID,
		Lost:        info.State == providers.Lost,
	}
	hasToken := l.Ref.Token != ""
	l.Pooled = hasToken && info.Labels[labelKey] == "" && info.Labels[labelPool] == poolLabel(l.Environment)
	ownerLabel := labelPool
	if !l.Pooled {
		ownerLabel = labelKey
		l.Ref.Key = binding.Key{
			Tenant:  info.Annotations[annotationTenant],
			Session: info.Annotations[annotationSession],
		}
	}
	for _, name := range []string{labelNamespace, labelStore, labelToken, ownerLabel} {
		l.Labels[name] = info.Labels[name]
	}

	namesSession := hasToken && l.Ref.Key.Validate() == nil && l.Ref.Key.Hash() == info.Labels[labelKey]
	if info.Labels[labelNamespace] != c.deployment.Namespace {
		l.Unexplained = fmt.Errorf(
			"%w: %q is not of namespace %q",
			providers.ErrMismatch,
			info.ID,
			c.deployment.Namespace,
		)
	} else if !l.Pooled && !namesSession {
		l.Unexplained = fmt.Errorf("%w: the labels and annotations of %q do not agree on a session",
			providers.ErrMismatch, info.ID)
	}
	return l
}

// ListNamespace yields the sandboxes of this namespace. It may lag, and repeat.
func (c *Client) ListNamespace(ctx context.Context, env *envs.Env) iter.Seq2[Labelled, error] {
	return func(yield func(Labelled, error) bool) {
		for info, err := range c.list(ctx, env, labelNamespace, c.deployment.Namespace) {
			if err == nil && info.Labels[labelNamespace] != c.deployment.Namespace {
				continue
			}
			if !yield(c.readLabels(info), err) {
				return
			}
		}
	}
}

// Identify reads a sandbox of this namespace by its ID, and fails unless its labels name a session or a pool.
func (c *Client) Identify(ctx context.Context, env *envs.Env, id string) (Labelled, error) {
	info, err := c.inspectByID(ctx, env, id)
	if err != nil {
		return Labelled{}, err
	}
	l := c.readLabels(info)
	return l, l.Unexplained
}

// CheckUnlabelled fails unless a sandbox exists, and was made without this library.
func (c *Client) CheckUnlabelled(ctx context.Context, env *envs.Env, id string) error {
	info, err := c.inspectByID(ctx, env, id)
	if _, labelled := info.Labels[labelToken]; err == nil && labelled {
		return fmt.Errorf("%w: %q was made by sandbind: see Adopt", providers.ErrMismatch, id)
	}
	return err
}

// Exists reads a sandbox once, and reports whether the account can see it.
func (c *Client) Exists(ctx context.Context, env *envs.Env, id string) (bool, error) {
	_, err := c.inspect(ctx, env, id)
	if errors.Is(err, providers.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

func (c *Client) inspectByID(ctx context.Context, env *envs.Env, id string) (providers.Info, error) {
	info, err := c.inspect(ctx, env, id)
	if err != nil {
		return info, err
	}
	return info, verifyID(info, id)
}
