package docker

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path"
	"strconv"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/shell"
)

var (
	//go:embed disk.sh
	diskSource string
	//go:embed main.sh
	mainSource string
	mainScript = shell.Script(diskSource, mainSource)
)

// recipe is what a sandbox's container is made from, apart from its [settings]. It is a stored format.
type recipe struct {
	Options     // complete, and with no Network if the spec blocks that
	Image       string
	IdleSeconds int64
	HasSettings bool
}

// plan returns the request that makes a sandbox's container. labels are those that all its parts have.
func (p *Provider) plan(
	ctx context.Context,
	engine engine,
	labels map[string]string,
	r recipe,
	kept settings,
) (client.ContainerCreateOptions, error) {
	user, err := parseOwner(r.User)
	if err != nil {
		return client.ContainerCreateOptions{}, errRecipe
	}
	id := labels[idLabel]
	diskKiB := (max(r.Disk, 0) + 1023) / 1024
	mainArgs := []string{
		fmt.Sprint(r.IdleSeconds), fmt.Sprint(diskKiB), fmt.Sprint(user.uid), fmt.Sprint(user.gid), r.mountLines(),
	}
	request := client.ContainerCreateOptions{
		Name: id,
		Config: &container.Config{
			Image:       r.Image,
			Labels:      maps.Clone(labels),
			Env:         append(r.threadVariables(), encodeEnv(kept.Env), mainVariable+"="+mainScript),
			Entrypoint:  []string{"/bin/sh", "-c", `eval "$` + mainVariable + `"`, "sandbind-main"},
			Cmd:         mainArgs,
			User:        owner{timerUID, timerUID}.String(),
			WorkingDir:  "/",
			StopSignal:  "SIGTERM",
			Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
		},
		HostConfig: r.hostConfig(engine, id),
	}
	delete(request.Config.Labels, recipeLabel)
	request.Config.Labels[userLabel] = r.User
	if engine.isGVisor(r.Runtime) {
		limitUnderGVisor(&request, r.Processes)
	}
	if r.Disk != Unlimited {
		watchDisk(&request, r.Disk)
	}
	if r.Network == "" && !kept.Open {
		request.HostConfig.NetworkMode = network.NetworkNone
		return request, nil
	}
	return request, p.joinNetwork(ctx, &request, r.Network)
}

// limitUnderGVisor has gVisor count the sandbox's processes. The engine's limit is on gVisor's own threads, of which
// each process takes several, and reaching it ends the whole sandbox.
func limitUnderGVisor(request *client.ContainerCreateOptions, processes int64) {
	request.Config.Labels[gVisorLabel] = strconv.FormatInt(processes, 10)
	if processes != Unlimited {
		limit := &container.Ulimit{Name: "nproc", Soft: processes, Hard: processes}
		request.HostConfig.Ulimits = append(request.HostConfig.Ulimits, limit)
		request.HostConfig.PidsLimit = new(4*processes + 128)
	}
}

// watchDisk lets the main process see every file of the sandbox's user. Only root can hold a capability.
func watchDisk(request *client.ContainerCreateOptions, limit int64) {
	request.Config.User = "0:0"
	request.Config.Labels[diskLabel] = strconv.FormatInt(limit, 10)
	// DAC_READ_SEARCH would do for folders, but it can also open the host's files by their handles.
	// SYS_PTRACE shows the files that are deleted and still open.
	request.HostConfig.CapAdd = []string{"DAC_OVERRIDE", "SYS_PTRACE"}
	// This stops one runaway file at once. It is only a soft limit, since some runtimes make huge files in memory.
	fileSize := &container.Ulimit{Name: "fsize", Soft: limit, Hard: Unlimited}
	request.HostConfig.Ulimits = append(request.HostConfig.Ulimits, fileSize)
}

// hostConfig returns all that confines a container, apart from its network and its disk.
func (r recipe) hostConfig(engine engine, id string) *container.HostConfig {
	host := &container.HostConfig{
		CapDrop:     []string{"ALL"},
		SecurityOpt: []string{"no-new-privileges"},
		IpcMode:     container.IPCModePrivate,
		ShmSize:     engine.MemTotal / 2,
		Runtime:     r.Runtime,
		Init:        new(true), // it reaps orphans, which would use up the process limit
		LogConfig:   container.LogConfig{Type: "none"},
		Mounts: []mount.Mount{
			{Type: mount.TypeVolume, Source: id, Target: workdir},
			{Type: mount.TypeVolume, Source: stateVolume(id), Target: stateDir},
		},
	}
	host.Ulimits = []*container.Ulimit{{Name: "core"}} // the host may collect core dumps, outside every limit
	host.PidsLimit = &r.Processes
	if engine.setsSharedMemorySysctl() {
		// Without this, shared memory outlives a process that was killed for using it.
		host.Sysctls = map[string]string{"kernel.shm_rmid_forced": "1"}
	}
	if r.CPUs != Unlimited {
		host.NanoCPUs = int64(r.CPUs * 1e9)
	}
	if r.Memory != Unlimited {
		host.Memory = r.Memory
		host.MemorySwap = r.Memory
		host.ShmSize = r.Memory / 2 // it counts as memory, and no kill frees it
		if r.AllowSwap {
			host.MemorySwap = Unlimited
		}
	}
	for _, m := range r.Mounts {
		// Before Docker 25, a mount below a read-only one stays writable.
		host.Mounts = append(host.Mounts, mount.Mount{
			Type:        mount.TypeBind,
			Source:      m.Source,
			Target:      m.Target,
			ReadOnly:    true,
			BindOptions: &mount.BindOptions{NonRecursive: true},
		})
	}
	return host
}

func (r recipe) mountLines() (lines string) {
	for _, m := range r.Mounts {
		lines += path.Clean(m.Target) + "\n"
	}
	return lines
}

// threadVariables tell libraries how many cores there are, since they would count the host's.
func (r recipe) threadVariables() (variables []string) {
	if r.CPUs == Unlimited {
		return nil
	}
	for _, name := range []string{
		"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS",
		"POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "PYTHON_CPU_COUNT", "GOMAXPROCS",
	} {
		variables = append(variables, fmt.Sprintf("%s=%d", name, int(math.Ceil(r.CPUs))))
	}
	return variables
}

func encodeEnv(env map[string]string) string {
	encoded, _ := json.Marshal(env) // a map of strings always encodes
	return specVariable + "=" + string(encoded)
}
