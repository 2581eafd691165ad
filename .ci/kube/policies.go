package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// unenforcedPrefix starts the name of a namespace whose policies are ignored, as on a cluster with no policy engine.
const unenforcedPrefix = "unenforced-"

const ruleset = `table ip policies
flush table ip policies
table ip policies {
	chain pods {
		ct state established,related accept
		%s
	}
	chain forward { type filter hook forward priority 0; jump pods; }
	chain input { type filter hook input priority 0; jump pods; }
}`

// enforcePolicies drops the traffic of this node's isolated Pods. It takes any rule to allow all in its direction.
func (a *agent) enforcePolicies(ctx context.Context) error {
	pods, err := a.seen.Core().V1().Pods().Lister().List(labels.Everything())
	if err != nil {
		return err
	}
	var drops []string
	for _, pod := range pods {
		running := pod.Status.Phase == corev1.PodRunning || pod.Status.Phase == corev1.PodPending
		here := pod.Spec.NodeName == a.node && pod.Status.PodIP != ""
		if !running || !here || strings.HasPrefix(pod.Namespace, unenforcedPrefix) {
			continue
		}
		policies, err := a.policiesOn(pod)
		if err != nil {
			return err
		}
		if isClosed(policies, networkingv1.PolicyTypeEgress) {
			drops = append(drops, "ip saddr "+pod.Status.PodIP+" drop")
		}
		if isClosed(policies, networkingv1.PolicyTypeIngress) {
			drops = append(drops, "ip daddr "+pod.Status.PodIP+" drop")
		}
	}
	slices.Sort(drops)
	rules := fmt.Sprintf(ruleset, strings.Join(drops, "\n"))
	if rules == a.rules {
		return nil
	}
	nft := exec.CommandContext(ctx, "nft", "-f", "-")
	nft.Stdin = strings.NewReader(rules)
	if output, err := nft.CombinedOutput(); err != nil {
		return fmt.Errorf("nft: %w: %s", err, output)
	}
	a.rules = rules
	return nil
}

func (a *agent) policiesOn(pod *corev1.Pod) ([]networkingv1.NetworkPolicySpec, error) {
	lister := a.seen.Networking().V1().NetworkPolicies().Lister()
	policies, err := lister.NetworkPolicies(pod.Namespace).List(labels.Everything())
	if err != nil {
		return nil, err
	}
	var selecting []networkingv1.NetworkPolicySpec
	for _, policy := range policies {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err != nil {
			return nil, err
		}
		if selector.Matches(labels.Set(pod.Labels)) {
			selecting = append(selecting, policy.Spec)
		}
	}
	return selecting, nil
}

func isClosed(policies []networkingv1.NetworkPolicySpec, direction networkingv1.PolicyType) bool {
	isolated := false
	for _, policy := range policies {
		rules := len(policy.Ingress)
		if direction == networkingv1.PolicyTypeEgress {
			rules = len(policy.Egress)
		}
		if rules > 0 {
			return false
		}
		isolated = isolated || slices.Contains(policy.PolicyTypes, direction)
	}
	return isolated
}
