package docker

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/system"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// Unlimited lifts a limit in [Options].
const Unlimited = -1

// Options goes in [providers.Spec.Options]. A zero field takes its default. What the engine cannot enforce is
// refused with [providers.ErrInvalid].
type Options struct {
	// CPUs is how many cores' worth of time the sandbox gets. The default is 1.
	CPUs float64
	// Memory is in bytes, and at least 32 MiB. The default is 1 GiB.
	Memory int64
	// AllowSwap lets the sandbox use the host's swap beyond Memory. An engine that cannot count swap needs it.
	AllowSwap bool
	// Processes counts threads too, and is at least 32. The default is 512.
	Processes int64
	// Disk bounds the container's own layer, in bytes. By default nothing does. It needs the storage driver
	// overlay2 on XFS with project quotas, or btrfs, zfs or devicemapper.
	Disk int64
	// Runtime names one of the engine's runtimes, such as "runsc" for gVisor. The default is the engine's.
	Runtime string
	// User runs commands and owns the workspace: "UID" or "UID:GID", in numbers, and not root. The default is "1000:1000".
	User string
	// Network names an existing network to join, whether or not the spec's is open. It is used as it is, so
	// sandboxes reach what it leads to, and may reach each other. A spec that blocks the network joins none.
	Network string
	// Mounts are read-only.
	Mounts []Mount
}

// Mount shows a file or a folder of the engine's host in a sandbox, without what is mounted below it.
// Both paths are absolute, and Target is outside the workspace.
type Mount struct{ Source, Target string }

const (
	leastMemory    = 32 << 20
	leastProcesses = 32 // a command's launcher and the runtime need about ten
	// timerUID runs the container's main process, which commands can then neither signal nor trace.
	timerUID = 65531
)

// complete returns the options with their defaults, if they are valid.
func (o Options) complete() (Options, error) {
	o.CPUs, o.Memory, o.Processes, o.Disk = cmp.Or(o.CPUs, 1), cmp.Or(o.Memory, 1<<30), cmp.Or(o.Processes, 512), cmp.Or(o.Disk, Unlimited)
	user, err := parseOwner(cmp.Or(o.User, "1000"))
	switch {
	case err != nil || user.uid == 0 || user.uid == timerUID:
		return o, invalid(`Options.User must be "UID" or "UID:GID" in numbers, and the UID neither 0 nor %d`, timerUID)
	case o.CPUs != Unlimited && (o.CPUs < 0.01 || !(o.CPUs < 1e6)):
		return o, invalid("Options.CPUs is %v: it must be at least 0.01, or Unlimited", o.CPUs)
	case o.Memory != Unlimited && o.Memory < leastMemory:
		return o, invalid("Options.Memory is %d bytes: it must be at least 32 MiB, or Unlimited", o.Memory)
	case o.Processes != Unlimited && o.Processes < leastProcesses:
		return o, invalid("Options.Processes is %d: it must be at least %d, or Unlimited", o.Processes, leastProcesses)
	case o.Disk < Unlimited:
		return o, invalid("Options.Disk is negative")
	case o.Network != "" && !networkName.MatchString(o.Network):
		return o, invalid("Options.Network is %.80q, which is not the name of a network", o.Network)
	}
	for _, m := range o.Mounts {
		_, inside := providerkit.Below(workdir, path.Clean(m.Target))
		if !path.IsAbs(m.Source) || !path.IsAbs(m.Target) || inside || path.Clean(m.Target) == "/" {
			return o, invalid("Options.Mounts has %.200q at %.200q: both must be absolute paths, and the target outside %s", m.Source, m.Target, workdir)
		}
	}
	o.User = user.String()
	return o, nil
}

// enforcedBy refuses the limits that an engine would drop with no more than a warning.
func (o Options) enforcedBy(engine system.Info) error {
	cannot := func(what, remedy string) error {
		return invalid("the engine cannot limit %s: to do without, set Options.%s", what, remedy)
	}
	switch _, hasRuntime := engine.Runtimes[o.Runtime]; {
	case engine.OSType != "linux":
		return invalid("the engine runs containers for %q, and Linux is needed", engine.OSType)
	case o.Runtime != "" && !hasRuntime && !strings.HasPrefix(o.Runtime, "io.containerd."): // a containerd shim's name needs no entry
		return invalid("the engine has no runtime %.80q", o.Runtime)
	case o.CPUs != Unlimited && !engine.CPUCfsQuota:
		return cannot("CPU time", "CPUs to Unlimited")
	case engine.NCPU > 0 && o.CPUs > float64(engine.NCPU):
		return invalid("Options.CPUs is %v, and the engine has %d", o.CPUs, engine.NCPU)
	case o.Memory != Unlimited && !engine.MemoryLimit:
		return cannot("memory", "Memory to Unlimited")
	case o.Memory != Unlimited && !o.AllowSwap && !engine.SwapLimit:
		return cannot("swap", "AllowSwap")
	case o.Processes != Unlimited && !engine.PidsLimit:
		return cannot("processes", "Processes to Unlimited")
	case o.Disk != Unlimited && !slices.Contains([]string{"overlay2", "btrfs", "zfs", "devicemapper"}, engine.Driver),
		o.Disk != Unlimited && slices.Contains(engine.DriverStatus, [2]string{"Backing Filesystem", "extfs"}) && engine.Driver == "overlay2",
		o.Disk != Unlimited && strings.Contains(fmt.Sprint(engine.DriverStatus), "io.containerd.snapshotter"):
		return cannot("disk space with the storage driver "+engine.Driver, "Disk to zero")
	}
	return nil
}

// hostConfig returns all that confines a container, apart from its network.
func (o Options) hostConfig() *container.HostConfig {
	host := &container.HostConfig{
		CapDrop: []string{"ALL"}, SecurityOpt: []string{"no-new-privileges"}, IpcMode: container.IPCModePrivate, Runtime: o.Runtime,
		Init:      new(true), // or orphans would use up the process limit
		LogConfig: container.LogConfig{Type: "none"},
	}
	host.Ulimits = []*container.Ulimit{{Name: "core"}}              // the host may collect core dumps, outside every limit
	host.Sysctls = map[string]string{"kernel.shm_rmid_forced": "1"} // or shared memory would outlive a process killed for using it
	host.PidsLimit = &o.Processes
	if o.CPUs != Unlimited {
		host.NanoCPUs = int64(o.CPUs * 1e9)
	}
	if o.Memory != Unlimited {
		if host.Memory, host.MemorySwap = o.Memory, o.Memory; o.AllowSwap {
			host.MemorySwap = Unlimited
		}
	}
	if o.Disk != Unlimited {
		host.StorageOpt = map[string]string{"size": strconv.FormatInt(o.Disk, 10)}
	}
	for _, m := range o.Mounts {
		// Before Docker 25, a mount below a read-only one stays writable.
		host.Mounts = append(host.Mounts, mount.Mount{
			Type: mount.TypeBind, Source: m.Source, Target: m.Target, ReadOnly: true, BindOptions: &mount.BindOptions{NonRecursive: true},
		})
	}
	return host
}

type owner struct{ uid, gid int }

func (o owner) String() string { return fmt.Sprintf("%d:%d", o.uid, o.gid) }

func parseOwner(text string) (owner, error) {
	user, group, hasGroup := strings.Cut(text, ":")
	if !hasGroup {
		group = user
	}
	uid, userErr := strconv.ParseUint(user, 10, 31)
	gid, groupErr := strconv.ParseUint(group, 10, 31)
	return owner{int(uid), int(gid)}, cmp.Or(userErr, groupErr)
}

func invalid(format string, args ...any) error {
	return providerkit.Refuse(providers.ErrInvalid, format, args...)
}
