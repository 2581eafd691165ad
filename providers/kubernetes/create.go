package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"net/http"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// Create implements [providers.Provider]. Spec.Template is the image. It refuses an allow list. A zero IdleTimeout is
// an hour. It makes the claim, and Connect is what first starts a Pod.
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "kubernetes: create", "")
	r, claim, err := p.accept(ctx, spec)
	if err != nil {
		return providers.Info{}, hosted.MarkNoEffect(err)
	}
	existed, err := p.api.create(ctx, claims, claim)
	if err != nil {
		return providers.Info{}, err
	}
	if existed {
		name := claim.Name
		claim = new(corev1.PersistentVolumeClaim)
		if _, err := p.api.get(ctx, claims, name, claim); err != nil {
			return providers.Info{}, hosted.MarkUncertain(err)
		}
	}
	if !idPattern.MatchString(idOf(claim)) {
		return providers.Info{}, hosted.MarkUncertain(hosted.Mismatch(claim.Name))
	}
	if r.HasEnv {
		if err := p.createSecret(ctx, claim, spec.Env); err != nil {
			return providers.Info{}, p.undoCreate(ctx, claim, existed, err)
		}
	}
	return parts{claim: claim}.info(), nil
}

func (p *Provider) createSecret(ctx context.Context, claim *corev1.PersistentVolumeClaim, env map[string]string) error {
	_, err := p.api.create(ctx, secrets, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:            secretName(claim),
			Labels:          map[string]string{partLabel: sandboxPart},
			OwnerReferences: ownedBy(claim),
		},
		Immutable: new(true),
		Data:      map[string][]byte{envKey: encodeEnv(env)},
	})
	return err
}

func encodeEnv(env map[string]string) []byte {
	encoded, _ := json.Marshal(env) // it has only text
	return encoded
}

// undoCreate removes a claim that has no Secret, unless an earlier try made it.
func (p *Provider) undoCreate(
	ctx context.Context,
	claim *corev1.PersistentVolumeClaim,
	existed bool,
	cause error,
) error {
	ctx, cancel := wait.CleanupContext(ctx, hosted.CleanupTimeout)
	defer cancel()
	if existed || p.remove(ctx, parts{claim: claim}) != nil {
		return hosted.MarkUncertain(cause)
	}
	return cause
}

// accept returns a spec's recipe and its claim, if it is valid and the cluster can enforce it.
func (p *Provider) accept(ctx context.Context, spec providers.Spec) (recipe, *corev1.PersistentVolumeClaim, error) {
	options, err := hosted.Options[Options](spec)
	if err == nil {
		options, err = options.withDefaults()
	}
	switch err := cmp.Or(providerkit.CheckContext(ctx), spec.Validate(), err); {
	case err != nil:
		return recipe{}, nil, err
	case len(spec.Network.Allow) > 0:
		return recipe{}, nil, providerkit.Invalid("the network can be open or closed: to allow hosts, use the gateway")
	case len(encodeEnv(spec.Env)) > providers.MaxCommandSize:
		return recipe{}, nil, providerkit.Invalid("Env is over %d bytes long as JSON", providers.MaxCommandSize)
	}
	r := recipe{
		Options:     options,
		Image:       cmp.Or(spec.Template, p.image, DefaultImage),
		IdleSeconds: int64(math.Ceil(cmp.Or(spec.IdleTimeout, time.Hour).Seconds())),
		HasEnv:      len(spec.Env) > 0,
	}
	if err := p.checkNamespace(ctx); err != nil {
		return r, nil, err
	}
	claim := newClaim(spec, r)
	return r, claim, p.network.verify(ctx, r, claim)
}

// Check tells, without making a sandbox, whether the cluster would admit one made from spec, and close its network.
// For that it runs two Pods for a few seconds. It does not find out whether a volume or the image can be had.
func (p *Provider) Check(ctx context.Context, spec providers.Spec) (err error) {
	defer providerkit.Describe(ctx, &err, "kubernetes: check", "")
	r, claim, err := p.accept(ctx, spec)
	if err != nil {
		return hosted.MarkNoEffect(err)
	}
	dryRun := url.Values{"dryRun": {metav1.DryRunAll}}
	if err := p.api.call(ctx, http.MethodPost, p.api.url(claims, dryRun), claim, claim); err != nil {
		return hosted.MarkNoEffect(err)
	}
	if claim.Spec.StorageClassName == nil {
		return providerkit.Invalid("the cluster has no default storage class: name one in Options.StorageClass")
	}
	return hosted.MarkNoEffect(p.api.call(ctx, http.MethodPost, p.api.url(pods, dryRun), newPod(claim, r), nil))
}
