package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// IsOffline implements [providers.Offline].
func (p *Provider) IsOffline(spec providers.Spec) bool { return !spec.Network.Open }

// probeLifetime is how long a probe that has passed is trusted, while the policies stay the same.
const probeLifetime = 24 * time.Hour

const waysOut = "To run without that, set Spec.Network.Open. " +
	"If something else closes the network, set Config.SkipNetworkCheck"

// networkCheck finds out whether a closed network is really closed. A cluster accepts policies that nothing enforces.
type networkCheck struct {
	provider *Provider
	// lock guards the rest. It is a channel so that a wait for it can be cancelled.
	lock chan struct{}
	// probed names the policies under which a probe last passed.
	probed   string
	probedAt time.Time
}

// verify fails unless a claim is open, or its Pod would have no network. A nil check passes.
func (c *networkCheck) verify(ctx context.Context, r recipe, claim *corev1.PersistentVolumeClaim) error {
	if c == nil || isOpen(claim) {
		return nil
	}
	var listed networkingv1.NetworkPolicyList
	if err := c.provider.api.list(ctx, policies, nil, &listed); err != nil {
		return err
	}
	if err := checkPolicies(listed.Items, claim.Labels); err != nil {
		return err
	}
	var versions string
	for _, policy := range listed.Items {
		versions += fmt.Sprintln(policy.UID, policy.Generation)
	}

	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return providerkit.CheckContext(ctx)
	}
	if c.probed == versions && time.Since(c.probedAt) < probeLifetime {
		return nil
	}
	if err := c.provider.probeNetwork(ctx, r); err != nil {
		return hosted.MarkNoEffect(err)
	}
	c.probed = versions
	c.probedAt = time.Now()
	return nil
}

// checkPolicies fails unless the policies, as they are written, let a Pod with these labels have no connections.
func checkPolicies(all []networkingv1.NetworkPolicy, podLabels labels.Set) error {
	var closed []networkingv1.PolicyType
	for _, policy := range all {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err != nil {
			return providerkit.Invalid("the NetworkPolicy %q has a bad selector: %v", policy.Name, err)
		}
		if !selector.Matches(podLabels) {
			continue
		}
		if allowed := allowedBy(policy.Spec); allowed != "" {
			return providerkit.Invalid(
				"the NetworkPolicy %q lets closed sandboxes %s: make it select only %s=%s. %s",
				policy.Name, allowed, networkLabel, openNetwork, waysOut)
		}
		closed = append(closed, policy.Spec.PolicyTypes...)
	}
	for _, direction := range []networkingv1.PolicyType{networkingv1.PolicyTypeEgress, networkingv1.PolicyTypeIngress} {
		if !slices.Contains(closed, direction) {
			return providerkit.Invalid(
				"no NetworkPolicy closes the sandboxes' %s: apply the provider's manifests.yaml. %s",
				direction,
				waysOut,
			)
		}
	}
	return nil
}

// allowedBy says what a policy lets its Pods do, or returns "".
func allowedBy(policy networkingv1.NetworkPolicySpec) string {
	switch {
	case len(policy.Egress) > 0 && slices.Contains(policy.PolicyTypes, networkingv1.PolicyTypeEgress):
		return "connect out"
	case len(policy.Ingress) > 0 && slices.Contains(policy.PolicyTypes, networkingv1.PolicyTypeIngress):
		return "be connected to"
	}
	return ""
}
