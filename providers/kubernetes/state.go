package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// parts is a sandbox as it was read.
type parts struct {
	claim *corev1.PersistentVolumeClaim
	pod   *corev1.Pod // nil if there is none
}

// find reads a sandbox. It is not found only if its claim is missing from the expected namespace.
func (p *Provider) find(ctx context.Context, id string) (parts, error) {
	match := idPattern.FindStringSubmatch(id)
	if match == nil {
		return parts{}, providerkit.Invalid("%.80q is not the ID of a sandbox on Kubernetes", id)
	}
	name := match[1]
	s := parts{claim: new(corev1.PersistentVolumeClaim), pod: new(corev1.Pod)}
	found, err := p.api.get(ctx, claims, name, s.claim)
	switch {
	case err != nil:
		return parts{}, err
	case found && s.claim.Name != name:
		return parts{}, hosted.MarkNoEffect(hosted.Mismatch(s.claim.Name))
	case !found || idOf(s.claim) != id:
		errAbsent := providerkit.Refuse(providers.ErrNotFound, "the namespace does not have its claim")
		return parts{}, cmp.Or(p.checkNamespace(ctx), errAbsent)
	}
	found, err = p.api.get(ctx, pods, name, s.pod)
	if !found {
		s.pod = nil
	}
	return s, err
}

func (s parts) info() providers.Info {
	var metadata map[string]string
	_ = json.Unmarshal([]byte(s.claim.Annotations[metadataAnnotation]), &metadata) // The manager checks the labels.
	state, detail := s.state()
	info := hosted.Info(idOf(s.claim), state, metadata)
	info.Detail = detail
	if state == providers.Suspended {
		info.Halt = haltOf(s.pod)
	}
	return info
}

func (s parts) state() (_ providers.State, detail string) {
	switch {
	case s.isRunning():
		return providers.Running, "running"
	case s.claim.DeletionTimestamp != nil:
		return providers.Lost, "its claim is being deleted"
	case s.claim.Status.Phase == corev1.ClaimLost:
		return providers.Broken, "its claim has lost its volume"
	case s.pod == nil:
		return providers.Suspended, "it has no Pod"
	case s.pod.DeletionTimestamp != nil:
		return providers.Changing, "its Pod is being deleted"
	case isFinished(s.pod):
		return providers.Suspended, "its Pod has ended"
	case s.isEnding():
		return providers.Changing, "its Pod is ending"
	}
	return providers.Changing, "its Pod is waiting: " + waitingFor(s.pod)
}

// isRunning reports whether the sandbox takes commands, as far as the API server knows.
func (s parts) isRunning() bool {
	if s.pod == nil || s.pod.DeletionTimestamp != nil || s.isEnding() {
		return false
	}
	return statusOfContainer(s.pod, sandboxContainer).State.Running != nil
}

// isEnding reports whether the sandbox's Pod will never take another command.
func (s parts) isEnding() bool {
	if isFinished(s.pod) || !slices.Equal(ownerUIDs(s.pod), []string{string(s.claim.UID)}) {
		return true
	}
	sandbox := statusOfContainer(s.pod, sandboxContainer)
	// The kubelet would start it again, but after a pause that grows to minutes.
	crashed := sandbox.State.Running == nil && lastEnd(sandbox) != nil
	return crashed || statusOfContainer(s.pod, timerContainer).State.Terminated != nil
}

func ownerUIDs(pod *corev1.Pod) (uids []string) {
	for _, owner := range pod.OwnerReferences {
		uids = append(uids, string(owner.UID))
	}
	return uids
}

func isFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func statusOfContainer(pod *corev1.Pod, name string) corev1.ContainerStatus {
	for _, status := range containerStatuses(pod) {
		if status.Name == name {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// lastEnd is nil if a container has never ended.
func lastEnd(status corev1.ContainerStatus) *corev1.ContainerStateTerminated {
	return cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
}

// haltOf returns why the cluster stopped a Pod or its sandbox, unless that was at its idle timer or on request.
func haltOf(pod *corev1.Pod) *providers.Halt {
	if pod == nil {
		return nil
	}
	if pod.Status.Reason == "Evicted" {
		// Of the Pod's times, only this one is the same in every report.
		cause := fmt.Sprintf("the cluster evicted it (%.300s)", strings.TrimSpace(pod.Status.Message))
		return &providers.Halt{Cause: cause, At: pod.CreationTimestamp.Time}
	}
	sandbox := statusOfContainer(pod, sandboxContainer)
	end := lastEnd(sandbox)
	if end == nil || end.Reason != "OOMKilled" {
		return nil
	}
	// Under cgroups v1 a container outlives such a kill, and has this reason whenever it ends later.
	endedByRequest := pod.DeletionTimestamp != nil || statusOfContainer(pod, timerContainer).State.Terminated != nil
	if sandbox.RestartCount == 0 && endedByRequest {
		return nil
	}
	return &providers.Halt{Cause: "it went over its memory limit", At: end.FinishedAt.Time}
}

// waitingFor tells why a Pod has yet to run.
func waitingFor(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return fmt.Sprintf("it cannot be scheduled: %.500s", condition.Message)
		}
	}
	if pod.Spec.NodeName == "" {
		return "it has no node, or no volume, yet"
	}
	return fmt.Sprintf(
		"the node %s has yet to start it; 'kubectl describe pod %s' tells why",
		pod.Spec.NodeName,
		pod.Name,
	)
}

// startFailure returns why a Pod cannot start, or nil while it may.
func startFailure(pod *corev1.Pod) error {
	for _, status := range containerStatuses(pod) {
		if end := lastEnd(status); end != nil && end.ExitCode != 0 {
			return fmt.Errorf("its container %q ended with code %d, so the image %.200q may lack /bin/sh or the "+
				"core utilities, or its user may not write to the volume: %.300s",
				status.Name, end.ExitCode, status.Image, cmp.Or(end.Message, end.Reason))
		}
		if status.State.Waiting == nil {
			continue
		}
		switch waiting := status.State.Waiting; waiting.Reason {
		case "InvalidImageName":
			return providerkit.Invalid("%.200q is not the name of an image", status.Image)
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull":
			return fmt.Errorf("the image %.200q cannot be pulled: %.500s", status.Image, waiting.Message)
		case "CreateContainerConfigError", "CreateContainerError":
			return fmt.Errorf("its container %q cannot be made: %.500s", status.Name, waiting.Message)
		}
	}
	if isFinished(pod) {
		return fmt.Errorf("its Pod ended as it started: %.500s", cmp.Or(pod.Status.Message, "no reason was given"))
	}
	return nil
}

// stopTimeout is how long a node may take to end a Pod, before it counts as not answering.
const stopTimeout = time.Minute

// checkStopping fails for a Pod that should have gone by now. Its containers may still be writing.
func checkStopping(pod *corev1.Pod) error {
	if time.Since(pod.DeletionTimestamp.Time) < stopTimeout {
		return nil
	}
	return fmt.Errorf("the node %s has not confirmed that the Pod %s has ended, and may be unreachable",
		pod.Spec.NodeName, pod.Name)
}
