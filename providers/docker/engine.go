package docker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

const oldestAPI = "1.41"

// engine describes Docker, or Podman through its Docker API.
type engine struct {
	system.Info
	isPodman bool
}

// account is an engine's ID and its storage driver, since it sees only the containers of the driver in use.
// Podman makes up a new ID each time, and is known by its host's name and its folder.
func (e engine) account() string {
	if e.isPodman {
		return "podman:" + e.Name + ":" + e.DockerRootDir + "/" + e.Driver
	}
	return e.ID + "/" + e.Driver
}

// Identity implements [providers.Provider]. The account names the engine. If another comes to answer at the same
// address, calls fail with [providers.ErrUnavailable], and never with ErrNotFound.
func (p *Provider) Identity(ctx context.Context) (_ providers.Identity, err error) {
	defer providerkit.Describe(ctx, &err, "docker: identify", "")
	if p.firstEngine.Load() == nil {
		if _, err := p.sameEngine(ctx); err != nil {
			return providers.Identity{}, err
		}
	}
	return providers.Identity{Kind: "docker", Account: p.firstEngine.Load().account()}, providerkit.CheckContext(ctx)
}

// sameEngine describes the engine that answers now, and fails unless that is the first one which did.
func (p *Provider) sameEngine(ctx context.Context) (e engine, err error) {
	if first := p.firstEngine.Load(); first != nil {
		e.isPodman = first.isPodman
	} else if e.isPodman, err = p.negotiate(ctx); err != nil {
		return e, err
	}
	reply, err := p.client.Info(ctx, client.InfoOptions{})
	if err != nil {
		return e, hosted.MarkNoEffect(classify(ctx, err))
	}
	e.Info = reply.Info
	if e.ID == "" {
		return e, providerkit.Refuse(providers.ErrUnavailable, "the engine does not tell its ID")
	}
	p.firstEngine.CompareAndSwap(nil, &e)
	if first := p.firstEngine.Load(); first.account() != e.account() {
		return e, providerkit.Refuse(providers.ErrUnavailable,
			"another engine answers at this address: it was %q, and is now %q", first.account(), e.account())
	}
	return e, nil
}

// negotiate agrees on a version of the API, and reports whether the engine is Podman.
func (p *Provider) negotiate(ctx context.Context) (isPodman bool, _ error) {
	if _, err := p.client.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true}); err != nil {
		return false, hosted.MarkNoEffect(classify(ctx, err))
	}
	if version := p.client.ClientVersion(); versions.LessThan(version, oldestAPI) {
		return false, providerkit.Invalid("the API version is %s, and %s or later is needed", version, oldestAPI)
	}
	server, err := p.client.ServerVersion(ctx, client.ServerVersionOptions{})
	isPodman = slices.ContainsFunc(server.Components, func(c system.ComponentVersion) bool {
		return strings.HasPrefix(c.Name, "Podman")
	})
	return isPodman, hosted.MarkNoEffect(classify(ctx, err))
}

// isGVisor reports whether a runtime, by default the engine's own, is gVisor.
func (e engine) isGVisor(runtime string) bool {
	runtime = cmp.Or(runtime, e.DefaultRuntime)
	return strings.Contains(runtime+e.Runtimes[runtime].Path+e.Runtimes[runtime].Type, "runsc")
}

// dropsVolumes reports whether a runtime is gVisor, set up to keep writes to volumes only until a stop.
func (e engine) dropsVolumes(runtime string) bool {
	overlaysAll := func(arg string) bool {
		arg = strings.TrimLeft(arg, "-")
		if arg == "overlay" || arg == "overlay=true" {
			return true
		}
		return strings.HasPrefix(strings.TrimPrefix(arg, "overlay2="), "all:")
	}
	args := e.Runtimes[cmp.Or(runtime, e.DefaultRuntime)].Args
	return e.isGVisor(runtime) && slices.ContainsFunc(args, overlaysAll)
}

// hasRuntime reports whether the engine can use a runtime. A containerd shim needs no entry in its settings.
func (e engine) hasRuntime(runtime string) bool {
	_, listed := e.Runtimes[runtime]
	return listed || strings.HasPrefix(runtime, "io.containerd.")
}

// setsSharedMemorySysctl is false where the container's root is not the host's, before Linux 6.9 allowed that.
func (e engine) setsSharedMemorySysctl() bool {
	var major, minor int
	_, _ = fmt.Sscanf(e.KernelVersion, "%d.%d", &major, &minor) // one that cannot be read counts as old
	remapped := slices.Contains(e.SecurityOptions, "name=rootless") || slices.Contains(e.SecurityOptions, "name=userns")
	return !remapped || slices.Compare([]int{major, minor}, []int{6, 9}) >= 0
}

// canEnforce refuses the options that the engine would drop with no more than a warning.
func (e engine) canEnforce(o Options) error {
	cannot := func(what, remedy string) error {
		return providerkit.Invalid("the engine cannot limit %s: to do without, set Options.%s", what, remedy)
	}
	switch {
	case e.OSType != "linux":
		return providerkit.Invalid("the engine runs containers for %q, and Linux is needed", e.OSType)
	case e.isPodman && o.Runtime != "":
		return providerkit.Invalid(
			"Podman ignores Options.Runtime: leave that empty, and set the runtime in its containers.conf",
		)
	case e.isPodman && len(o.Mounts) > 0:
		return providerkit.Invalid(
			"Podman would make a missing source of Options.Mounts, and may leave what is mounted below one writable",
		)
	case o.Runtime != "" && !e.hasRuntime(o.Runtime):
		return providerkit.Invalid("the engine has no runtime %.80q", o.Runtime)
	case e.dropsVolumes(o.Runtime):
		return providerkit.Invalid(
			"gVisor is set up to overlay volumes, which would empty the workspace at each stop: " +
				"use --overlay2=root:self",
		)
	case o.CPUs != Unlimited && !e.CPUCfsQuota:
		return cannot("CPU time", "CPUs to Unlimited")
	case e.NCPU > 0 && o.CPUs > float64(e.NCPU):
		return providerkit.Invalid("Options.CPUs is %v, and the engine has %d", o.CPUs, e.NCPU)
	case o.Memory != Unlimited && !e.MemoryLimit:
		return cannot("memory", "Memory to Unlimited")
	case o.Memory != Unlimited && !o.AllowSwap && !e.SwapLimit:
		return cannot("swap", "AllowSwap")
	case o.Processes != Unlimited && !e.PidsLimit:
		return cannot("processes", "Processes to Unlimited")
	}
	return nil
}
