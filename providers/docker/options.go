package docker

import (
	"cmp"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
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
	// Disk bounds all that the sandbox writes, in bytes, and is at least 1 MiB. The default is 10 GiB. A sandbox that
	// grows past it is stopped within seconds, with its files, so it can overshoot by what it writes meanwhile.
	Disk int64
	// Runtime names one of the engine's runtimes, such as "runsc" for gVisor. The default is the engine's.
	// Podman refuses it.
	Runtime string
	// User runs commands and owns the workspace: "UID" or "UID:GID", in numbers, and not root. The default is
	// "1000:1000".
	User string
	// Network names an existing network to join, whether or not the spec's is open. It is used as it is, so
	// sandboxes reach what it leads to, and may reach each other. A spec that blocks the network joins none.
	Network string
	// Mounts are read-only. Podman refuses them.
	Mounts []Mount
}

// Mount shows a file or a folder of the engine's host in a sandbox, without what is mounted below it.
// Both paths are absolute, and Target is outside the workspace.
type Mount struct{ Source, Target string }

const (
	minMemory    = 32 << 20
	minDisk      = 1 << 20
	minProcesses = 32 // a command's launcher and the runtime need about ten
	// timerUID runs the main process of a container with no disk limit. Commands can neither signal nor trace it.
	timerUID = 65531
)

// withDefaults returns the options with their defaults filled in, or an error if they are not valid.
func (o Options) withDefaults() (Options, error) {
	o.CPUs = cmp.Or(o.CPUs, 1)
	o.Memory = cmp.Or(o.Memory, 1<<30)
	o.Processes = cmp.Or(o.Processes, 512)
	o.Disk = cmp.Or(o.Disk, 10<<30)
	user, err := parseOwner(cmp.Or(o.User, "1000"))
	cpusInRange := o.CPUs >= 0.01 && o.CPUs < 1e6 // false for NaN
	switch {
	case err != nil || user.uid == 0 || user.uid == timerUID:
		return o, providerkit.Invalid(
			`Options.User must be "UID" or "UID:GID" in numbers, and the UID neither 0 nor %d`,
			timerUID,
		)
	case o.CPUs != Unlimited && !cpusInRange:
		return o, providerkit.Invalid("Options.CPUs is %v: it must be at least 0.01, or Unlimited", o.CPUs)
	case o.Memory != Unlimited && o.Memory < minMemory:
		return o, providerkit.Invalid("Options.Memory is %d bytes: it must be at least 32 MiB, or Unlimited", o.Memory)
	case o.Processes != Unlimited && o.Processes < minProcesses:
		return o, providerkit.Invalid(
			"Options.Processes is %d: it must be at least %d, or Unlimited",
			o.Processes,
			minProcesses,
		)
	case o.Disk != Unlimited && o.Disk < minDisk:
		return o, providerkit.Invalid("Options.Disk is %d bytes: it must be at least 1 MiB, or Unlimited", o.Disk)
	case o.Network != "" && !networkName.MatchString(o.Network):
		return o, providerkit.Invalid("Options.Network is %.80q, which is not the name of a network", o.Network)
	}
	for _, m := range o.Mounts {
		if !m.isValid() {
			return o, providerkit.Invalid(
				"Options.Mounts has %.200q at %.200q: both must be absolute paths, "+
					"and the target outside %s and not %s",
				m.Source,
				m.Target,
				workdir,
				stateDir,
			)
		}
	}
	o.User = user.String()
	return o, nil
}

func (m Mount) isValid() bool {
	target := path.Clean(m.Target)
	_, inWorkspace := providerkit.Below(workdir, target)
	reserved := inWorkspace || target == "/" || target == stateDir
	return path.IsAbs(m.Source) && path.IsAbs(target) && !reserved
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
