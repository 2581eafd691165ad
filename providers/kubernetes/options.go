package kubernetes

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandbind/sandbind/internal/providerkit"
)

// Options goes in [providers.Spec.Options]. A zero field takes its default. Sizes are in bytes.
type Options struct {
	// CPUs is how many cores' worth of time the sandbox may use. The default is 1.
	CPUs float64
	// Memory is at least 32 MiB. The default is 1 GiB.
	Memory int64
	// RequestedCPUs and RequestedMemory are what the scheduler sets aside for it. The defaults are a tenth of CPUs,
	// and a quarter of Memory.
	RequestedCPUs   float64
	RequestedMemory int64
	// Disk is the size of the claim, which the storage class must enforce. The default is 10 GiB.
	Disk int64
	// TempDisk bounds what it writes outside the claim, as in /tmp. Past that its Pod is evicted. The default is 2 GiB.
	TempDisk int64
	// StorageClass defaults to the cluster's.
	StorageClass string
	// RuntimeClass names a runtime, such as "gvisor". The default is the node's.
	RuntimeClass string
	// User is the UID and GID that run commands and own the workspace. The default is 1000.
	User int64
	// PullSecrets names Secrets in the namespace, for a private registry.
	PullSecrets []string
	// NodeSelector, Tolerations and Affinity place the Pod.
	NodeSelector map[string]string
	Tolerations  []corev1.Toleration
	Affinity     *corev1.Affinity
}

const (
	minMemory = 32 << 20
	minDisk   = 1 << 20
)

// withDefaults returns the options with their defaults filled in, or an error if they are not valid.
func (o Options) withDefaults() (Options, error) {
	o.CPUs = cmp.Or(o.CPUs, 1)
	o.Memory = cmp.Or(o.Memory, 1<<30)
	o.RequestedCPUs = cmp.Or(o.RequestedCPUs, o.CPUs/10)
	o.RequestedMemory = cmp.Or(o.RequestedMemory, o.Memory/4)
	o.Disk = cmp.Or(o.Disk, 10<<30)
	o.TempDisk = cmp.Or(o.TempDisk, 2<<30)
	o.User = cmp.Or(o.User, 1000)
	switch {
	case !isWithin(o.CPUs, 0.01, 1e6):
		return o, providerkit.Invalid("Options.CPUs is %v: it must be at least 0.01", o.CPUs)
	case o.Memory < minMemory:
		return o, providerkit.Invalid("Options.Memory is %d bytes: it must be at least 32 MiB", o.Memory)
	case !isWithin(o.RequestedCPUs, 0, o.CPUs):
		return o, providerkit.Invalid("Options.RequestedCPUs is negative, or over CPUs")
	case !isWithin(o.RequestedMemory, 0, o.Memory):
		return o, providerkit.Invalid("Options.RequestedMemory is negative, or over Memory")
	case min(o.Disk, o.TempDisk) < minDisk:
		return o, providerkit.Invalid("Options.Disk and TempDisk are in bytes, and must be at least 1 MiB")
	case !isWithin(o.User, 1, 1<<31-1):
		return o, providerkit.Invalid("Options.User is %d, which is not the UID of an ordinary user", o.User)
	}
	return o, nil
}

// isWithin is false for NaN.
func isWithin[T cmp.Ordered](value, least, most T) bool { return value >= least && value <= most }
