package main

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandbind/sandbind/providers/kubernetes"
)

// kubernetesConfig holds an environment's settings that only Kubernetes takes.
type kubernetesConfig struct {
	Kubeconfig       string   `toml:"kubeconfig"`
	Context          string   `toml:"context"`
	Namespace        string   `toml:"namespace"`
	SkipNetworkCheck bool     `toml:"skip_network_check"`
	StorageClass     string   `toml:"storage_class"`
	RuntimeClass     string   `toml:"runtime_class"`
	PullSecrets      []string `toml:"pull_secrets"`

	NodeSelector map[string]string   `toml:"node_selector"`
	Tolerations  []corev1.Toleration `toml:"tolerations"`
}

func (e environmentConfig) newKubernetes() (*kubernetes.Provider, error) {
	return kubernetes.New(kubernetes.Config{
		Kubeconfig:       e.Kubeconfig,
		Context:          e.Context,
		Namespace:        e.Namespace,
		Image:            cmp.Or(e.template(), e.recordedImage),
		SkipNetworkCheck: e.SkipNetworkCheck,
	})
}

func (e environmentConfig) kubernetesOptions() kubernetes.Options {
	return kubernetes.Options{
		CPUs:         e.CPUs,
		Memory:       int64(e.Memory),
		Disk:         int64(e.Disk),
		StorageClass: e.StorageClass,
		RuntimeClass: e.RuntimeClass,
		PullSecrets:  e.PullSecrets,
		NodeSelector: e.NodeSelector,
		Tolerations:  e.Tolerations,
	}
}

// kubernetesChecks tells whether the cluster would admit an environment's sandboxes, and close their network.
func (a *app) kubernetesChecks(ctx context.Context, environment string) []checkView {
	p, isKubernetes := a.openedProvider(environment).(*kubernetes.Provider)
	if !isKubernetes {
		return nil
	}
	cfg, _ := a.environmentConfig(environment)             // The provider was made from it.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute) // The check may wait for an image.
	defer cancel()
	name := "Pods of " + environment
	spec := cfg.spec()
	switch err := p.Check(ctx, spec); {
	case err != nil:
		return []checkView{problemCheck(name, err.Error())}
	case spec.Network.Open:
		return []checkView{okCheck(name, "the cluster admits them")}
	case cfg.SkipNetworkCheck:
		return []checkView{warningCheck(name, "the cluster admits them, and their network was not checked")}
	default:
		return []checkView{okCheck(name, "the cluster admits them, and enforces their closed network")}
	}
}
