// Package kubernetes runs each sandbox as a volume claim, with a Pod while it is awake, on Kubernetes 1.30 and later.
// It needs one namespace and one Role, which manifests.yaml in this folder sets up.
//
// With no options it is meant for untrusted code: a Pod meets the restricted Pod Security Standard, has no token, has
// limits on CPU, memory and disk, and has no network. The provider checks that the cluster enforces that, and
// otherwise refuses to start a sandbox. Pods share their node's kernel, unless [Options.RuntimeClass] names a runtime
// such as gVisor.
//
// The claim holds /workspace and /var/tmp. Suspend deletes the Pod, so all other files go back to the image's. An
// image needs /bin/sh, grep, sed and the core utilities, and for DialPort also bash.
package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// Defaults for [Config].
const (
	DefaultNamespace = "sandboxes"
	DefaultImage     = "python:3.13-slim"
)

// Config sets up a [Provider]. The zero Config works.
type Config struct {
	// Kubeconfig is the path of a kubeconfig file, and Context one of its contexts. The defaults are kubectl's: the
	// variable KUBECONFIG, then ~/.kube/config, and in a Pod with neither, its service account.
	Kubeconfig, Context string
	// REST is used in place of those.
	REST *rest.Config
	// Namespace holds the sandboxes, and should hold nothing else.
	Namespace string
	// Image is for a spec with no Template. The check of the network runs python3 in it, or if it is not set, in the
	// sandbox's own image.
	Image string
	// StartTimeout is how long a Pod may wait for a node, its volume and its image. The default is five minutes.
	StartTimeout time.Duration
	// SkipNetworkCheck takes it on trust that a sandbox which is not open has no network.
	SkipNetworkCheck bool
}

// Provider is a [providers.Provider] on one namespace. Make one with [New].
type Provider struct {
	api          *api
	image        string // empty if none was set
	startTimeout time.Duration
	network      *networkCheck // nil if it is skipped
	// firstNamespace is the UID that the namespace had when it was first read.
	firstNamespace atomic.Pointer[types.UID]
	// cleanups end the helpers of commands that have returned.
	cleanups sync.WaitGroup
}

var _ providers.Provider = (*Provider)(nil)

// New returns a provider. It does not contact the cluster.
func New(cfg Config) (*Provider, error) {
	api, err := cfg.newAPI()
	if err != nil {
		return nil, fmt.Errorf("kubernetes: %w", err)
	}
	p := &Provider{
		api:          api,
		image:        cfg.Image,
		startTimeout: cmp.Or(cfg.StartTimeout, 5*time.Minute),
	}
	if !cfg.SkipNetworkCheck {
		p.network = &networkCheck{provider: p, lock: make(chan struct{}, 1)}
	}
	return p, nil
}

// Close waits until the helper processes of finished commands have been told to end. Call it last in a program that
// runs only briefly, whose helpers would otherwise stay in their sandbox for ten minutes.
func (p *Provider) Close() error {
	p.cleanups.Wait()
	return nil
}

func (cfg Config) newAPI() (*api, error) {
	namespace := cmp.Or(cfg.Namespace, DefaultNamespace)
	switch {
	case len(validation.IsDNS1123Label(namespace)) > 0:
		return nil, fmt.Errorf("Config.Namespace is %.80q, which is not the name of a namespace", namespace)
	case cfg.StartTimeout < 0:
		return nil, errors.New("Config.StartTimeout is negative")
	case cfg.REST != nil && cfg.Kubeconfig+cfg.Context != "":
		return nil, errors.New("with Config.REST, leave Kubeconfig and Context unset")
	case cfg.REST != nil:
		return newAPI(cfg.REST, namespace)
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = cfg.Kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: cfg.Context}
	found, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster was found: set KUBECONFIG, or run in a Pod that has a service account")
	}
	if err != nil {
		return nil, err
	}
	return newAPI(found, namespace)
}

// Identity implements [providers.Provider]. The account is the namespace's UID, so it outlasts a change of address or
// of credentials, and differs for a namespace that was deleted and made again.
func (p *Provider) Identity(ctx context.Context) (_ providers.Identity, err error) {
	defer providerkit.Describe(ctx, &err, "kubernetes: identity", "")
	if p.firstNamespace.Load() == nil {
		if err := p.checkNamespace(ctx); err != nil {
			return providers.Identity{}, err
		}
	}
	identity := providers.Identity{Kind: "kubernetes", Account: string(*p.firstNamespace.Load())}
	return identity, providerkit.CheckContext(ctx)
}

// checkNamespace fails unless the namespace is the one that was first seen. A claim reads as missing in any other.
func (p *Provider) checkNamespace(ctx context.Context) error {
	var namespace corev1.Namespace
	found, err := p.api.get(ctx, namespaces, p.api.namespace, &namespace)
	switch {
	case err != nil:
		return err
	case !found:
		return providerkit.Refuse(providers.ErrUnavailable,
			"the cluster has no namespace %q: apply the provider's manifests.yaml", p.api.namespace)
	case namespace.UID == "":
		return hosted.MarkNoEffect(hosted.Mismatch(""))
	}
	p.firstNamespace.CompareAndSwap(nil, &namespace.UID)
	if *p.firstNamespace.Load() != namespace.UID {
		return providerkit.Refuse(providers.ErrUnavailable,
			"the namespace %q was deleted and made again, or this is another cluster: restart the application",
			p.api.namespace)
	}
	return nil
}
