package kubernetes

import (
	"context"
	"iter"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

const pageSize = "500"

// List implements [providers.Provider]. It takes one request for each 500 claims, and for each 500 Pods.
func (p *Provider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	selector := k8slabels.Set(selectorLabels(labels)).String()
	var podsByName map[string]*corev1.Pod
	return hosted.List(ctx, "kubernetes: list", labels, func(cursor string) (_ []providers.Info, _ string, err error) {
		if cursor == "" {
			if err := p.checkNamespace(ctx); err != nil {
				return nil, "", err
			}
			if podsByName, err = p.listPods(ctx, selector); err != nil {
				return nil, "", err
			}
		}
		var page corev1.PersistentVolumeClaimList
		if err := p.api.list(ctx, claims, pageQuery(selector, cursor), &page); err != nil {
			return nil, "", err
		}
		var infos []providers.Info
		for _, claim := range page.Items {
			infos = append(infos, parts{claim: &claim, pod: podsByName[claim.Name]}.info())
		}
		return infos, page.Continue, nil
	})
}

func (p *Provider) listPods(ctx context.Context, selector string) (map[string]*corev1.Pod, error) {
	byName := map[string]*corev1.Pod{}
	for cursor := ""; ; {
		var page corev1.PodList
		if err := p.api.list(ctx, pods, pageQuery(selector, cursor), &page); err != nil {
			return nil, err
		}
		for _, pod := range page.Items {
			byName[pod.Name] = &pod
		}
		if page.Continue == "" {
			return byName, nil
		}
		cursor = page.Continue
	}
}

func pageQuery(selector, cursor string) url.Values {
	return url.Values{"labelSelector": {selector}, "limit": {pageSize}, "continue": {cursor}}
}
