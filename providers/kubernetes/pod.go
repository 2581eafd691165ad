package kubernetes

import (
	_ "embed"
	"maps"
	"math"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers/internal/container"
)

// The containers of a Pod. The sandbox is a sidecar, so the Pod ends when the timer does, which the sandbox's code can
// neither see nor signal.
const (
	prepareContainer = "prepare"
	sandboxContainer = "sandbox"
	timerContainer   = "timer"
)

// markDir has one file, named by the claim's UID. The sandbox's code cannot change it, so it shows both that a
// command has reached the right Pod, and that the volume is the one that was prepared.
const markDir = "/.sandbind-volume"

var (
	//go:embed prepare.sh
	prepareSource string
	//go:embed main.sh
	mainSource string
	//go:embed timer.sh
	timerSource string
)

// newPod returns a claim's Pod. It has the claim's name, so there is never a second one.
func newPod(claim *corev1.PersistentVolumeClaim, r recipe) *corev1.Pod {
	const volume = "files"
	uid := string(claim.UID)
	sandbox := newContainer(sandboxContainer, r.Image, scriptCommand(mainSource)...)
	sandbox.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	sandbox.Resources = r.resources()
	sandbox.VolumeMounts = []corev1.VolumeMount{
		{Name: volume, MountPath: container.Workdir, SubPath: uid + "/workspace"},
		{Name: volume, MountPath: container.StateDir, SubPath: uid + "/tmp"},
		{Name: volume, MountPath: markDir, SubPath: uid + "/mark", ReadOnly: true},
	}
	timer := newContainer(timerContainer, r.Image, scriptCommand(timerSource, strconv.FormatInt(r.IdleSeconds, 10))...)

	pod := basePod(claim.Name, maps.Clone(claim.Labels), r.Options)
	pod.OwnerReferences = ownedBy(claim)
	pod.Spec.Volumes = []corev1.Volume{{Name: volume, VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name},
	}}}
	if claim.Labels[preparedLabel] == "" {
		prepare := newContainer(prepareContainer, r.Image, scriptCommand(prepareSource, uid)...)
		prepare.VolumeMounts = []corev1.VolumeMount{{Name: volume, MountPath: markDir}}
		prepare.WorkingDir = markDir
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, prepare)
	}
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, sandbox)
	pod.Spec.Containers = []corev1.Container{timer}
	if !isOpen(claim) { // A lookup then fails at once, and does not wait for a server that it cannot reach.
		pod.Spec.DNSPolicy = corev1.DNSNone
		pod.Spec.DNSConfig = &corev1.PodDNSConfig{Nameservers: []string{"127.0.0.1"}}
	}
	return pod
}

// basePod returns a restricted Pod that has no containers yet.
func basePod(name string, labels map[string]string, o Options) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec: corev1.PodSpec{
			Hostname:                      "sandbox",
			RestartPolicy:                 corev1.RestartPolicyNever,
			TerminationGracePeriodSeconds: new(int64(1)), // Zero would make each delete a forced one.
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			NodeSelector:                  o.NodeSelector,
			Tolerations:                   o.Tolerations,
			Affinity:                      o.Affinity,
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true),
				RunAsUser:    &o.User,
				RunAsGroup:   &o.User,
				FSGroup:      &o.User,
				// By default, each wake would make every file writable by its group.
				FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch),
				SeccompProfile:      &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		},
	}
	if o.RuntimeClass != "" {
		pod.Spec.RuntimeClassName = &o.RuntimeClass
	}
	for _, secret := range o.PullSecrets {
		pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: secret})
	}
	return pod
}

// helperLimits are for the provider's own containers.
var helperLimits = Options{
	CPUs:            0.5,
	Memory:          64 << 20,
	RequestedCPUs:   0.001,
	RequestedMemory: 4 << 20,
	TempDisk:        16 << 20,
}

func newContainer(name, image string, command ...string) corev1.Container {
	return corev1.Container{
		Name:            name,
		Image:           image,
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         command,
		WorkingDir:      "/",
		Resources:       helperLimits.resources(),
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

func scriptCommand(source string, args ...string) []string {
	return append([]string{"/bin/sh", "-c", shell.Script(source), "sandbind"}, args...)
}

func (o Options) resources() corev1.ResourceRequirements {
	return corev1.ResourceRequirements{
		Limits: corev1.ResourceList{
			corev1.ResourceCPU:              cores(o.CPUs),
			corev1.ResourceMemory:           size(o.Memory),
			corev1.ResourceEphemeralStorage: size(o.TempDisk),
		},
		Requests: corev1.ResourceList{
			corev1.ResourceCPU:              cores(o.RequestedCPUs),
			corev1.ResourceMemory:           size(o.RequestedMemory),
			corev1.ResourceEphemeralStorage: size(o.TempDisk / 10),
		},
	}
}

func cores(count float64) apiresource.Quantity {
	return *apiresource.NewMilliQuantity(int64(math.Round(count*1000)), apiresource.DecimalSI)
}

func size(bytes int64) apiresource.Quantity {
	return *apiresource.NewQuantity(bytes, apiresource.BinarySI)
}
