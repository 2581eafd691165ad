package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

const probeContainer = "probe"

const listenProgram = `import signal, socket, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
both = socket.has_dualstack_ipv6()
server = socket.create_server(("", 8000), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both)
while True:
    server.accept()[0].close()`

const connectProgram = `import socket, sys
try:
    socket.create_connection((sys.argv[1], 8000), timeout=1)
    print("connected")
except OSError:
    print("blocked")`

// enforcementLag is how long a policy may take to act on a Pod.
const enforcementLag = 15 * time.Second

// probeNetwork starts two Pods. One must reach the other while it is labelled open, and not once it is labelled closed.
func (p *Provider) probeNetwork(ctx context.Context, r recipe) error {
	r.Image = cmp.Or(p.image, r.Image)
	if err := p.removeOldProbes(ctx); err != nil {
		return err
	}
	server := p.newProbe(probeNetwork, r)
	client := p.newProbe(openNetwork, r)
	defer func() {
		ctx, cancel := wait.CleanupContext(ctx, hosted.CleanupTimeout)
		defer cancel()
		// Best effort: they end by themselves, and a later probe removes them.
		_ = p.api.delete(ctx, pods, server)
		_ = p.api.delete(ctx, pods, client)
	}()
	if err := p.startProbes(ctx, server, client); err != nil {
		failure := providerkit.AsError(err)
		failure.Err = fmt.Errorf("checking the network, with python3 in the image %.200q: %w", r.Image, failure.Err)
		return &failure
	}

	errNoControl := providerkit.Invalid("the check of the network could not connect two Pods that the policies "+
		"should let connect: apply the provider's manifests.yaml. %s", waysOut)
	errNotEnforced := providerkit.Invalid("the cluster does not enforce NetworkPolicy, so sandboxes could reach all "+
		"that its Pods can: install a network plugin that does, such as Calico or Cilium. %s", waysOut)
	if err := p.awaitVerdict(ctx, client, server, "connected", errNoControl); err != nil {
		return err
	}
	if err := p.api.setLabel(ctx, pods, client, networkLabel, closedNetwork); err != nil {
		return err
	}
	if err := p.awaitVerdict(ctx, client, server, "blocked", errNotEnforced); err != nil {
		return err
	}
	// A server that has died would also read as blocked.
	return p.awaitVerdict(ctx, server, server, "connected", errors.New("the check of the network lost its server"))
}

// probeDeadline is how long a probe's Pod may exist.
func (p *Provider) probeDeadline() time.Duration { return p.startTimeout + 2*time.Minute }

func (p *Provider) newProbe(network string, r recipe) *corev1.Pod {
	pod := basePod(
		"sandbind-probe-"+random.Hex(8),
		map[string]string{partLabel: probePart, networkLabel: network},
		r.Options,
	)
	pod.Spec.ActiveDeadlineSeconds = new(int64(p.probeDeadline().Seconds()))
	pod.Spec.Containers = []corev1.Container{newContainer(probeContainer, r.Image, "python3", "-Sc", listenProgram)}
	return pod
}

// removeOldProbes removes the Pods of probes whose process has crashed.
func (p *Provider) removeOldProbes(ctx context.Context) error {
	found, err := p.listPods(ctx, partLabel+"="+probePart)
	for _, pod := range found {
		if isFinished(pod) || time.Since(pod.CreationTimestamp.Time) > p.probeDeadline() {
			_ = p.api.delete(ctx, pods, pod) // Best effort: the next probe tries again.
		}
	}
	return err
}

// startProbes makes Pods, and updates them once they run.
func (p *Provider) startProbes(ctx context.Context, probes ...*corev1.Pod) error {
	deadline := time.Now().Add(p.startTimeout)
	for _, pod := range probes {
		if _, err := p.api.create(ctx, pods, pod); err != nil {
			return err
		}
	}
	for _, pod := range probes {
		for pod.Status.Phase != corev1.PodRunning || pod.Status.PodIP == "" {
			if err := p.advanceProbe(ctx, pod, deadline); err != nil {
				return err
			}
		}
	}
	return nil
}

// advanceProbe waits for a change to a Pod that has yet to run, and reads it again.
func (p *Provider) advanceProbe(ctx context.Context, pod *corev1.Pod, deadline time.Time) error {
	if err := startFailure(pod); err != nil {
		return err
	}
	if time.Now().After(deadline) {
		return fmt.Errorf("after %v, a Pod is waiting: %s", p.startTimeout, waitingFor(pod))
	}
	if _, err := p.api.awaitChange(ctx, pod, min(watchTimeout, time.Until(deadline))); err != nil {
		return err
	}
	var now corev1.Pod
	found, err := p.api.get(ctx, pods, pod.Name, &now)
	if err == nil && !found {
		return errors.New("a Pod was deleted")
	}
	if err == nil {
		*pod = now
	}
	return err
}

// awaitVerdict connects from one Pod to another until the result is the wanted one, or else returns otherwise.
func (p *Provider) awaitVerdict(ctx context.Context, from, to *corev1.Pod, want string, otherwise error) error {
	for deadline := time.Now().Add(enforcementLag); time.Now().Before(deadline); {
		output, err := p.api.run(ctx, from.Name, probeContainer, "python3", "-Sc", connectProgram, to.Status.PodIP)
		if err != nil {
			return err
		}
		switch strings.TrimSpace(output) {
		case want:
			return nil
		case "connected", "blocked":
		default:
			return &providers.Error{Err: fmt.Errorf("the check of the network failed: %q", output)}
		}
		if err := wait.Sleep(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
	return otherwise
}
