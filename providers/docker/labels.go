package docker

import (
	"cmp"
	"strings"

	"github.com/moby/moby/api/types/container"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// The labels of its volumes and its container are all that a later process knows of a sandbox, so these names
// never change.
const (
	// sandboxLabel is on every part of a sandbox, and on the shared network.
	sandboxLabel = "sandbind"
	// idLabel has the sandbox's ID. A volume that the engine has made again by itself lacks it.
	idLabel = "sandbind.id"
	// specPrefix comes before the spec's labels and annotations.
	specPrefix = "sandbind.spec."
	// recipeLabel, on the workspace's volume, has a recipe as JSON.
	recipeLabel = "sandbind.recipe"

	// These are on a container.
	userLabel = "sandbind.user"
	// diskLabel has its disk limit, in bytes.
	diskLabel = "sandbind.disk"
	// sharedLabel is set if its network is one that a provider makes.
	sharedLabel = "sandbind.shared-network"
	// gVisorLabel has its process limit if it runs under gVisor, which drops what was written outside the
	// volumes at each stop.
	gVisorLabel = "sandbind.gvisor"
	// remadeLabel is set if it took the place of one that was removed, to remadeWhole or remadeBare. The
	// second volume may have it too.
	remadeLabel = "sandbind.remade"
	remadeWhole = "whole"
	remadeBare  = "bare" // the settings were lost
	// ownerLabel, from its image, says that it has all that a sandbox needs, and a workspace with this owner.
	ownerLabel = "sandbind.workspace-owner"

	// specVariable holds Spec.Env as JSON. As plain variables they would act on the main process too, and
	// one such as LD_LIBRARY_PATH would let a command's code run as that.
	specVariable = "SANDBIND_SPEC_ENV"
	// mainVariable holds the main process's script, which on its command line would fill the output of ps.
	mainVariable = "SANDBIND_MAIN"
)

func specLabels(id string, spec providers.Spec) map[string]string {
	labels := map[string]string{sandboxLabel: "true", idLabel: id}
	for name, value := range hosted.Metadata(spec) {
		labels[specPrefix+name] = value
	}
	return labels
}

var states = map[container.ContainerState]providers.State{
	container.StateRunning: providers.Running,
	container.StateCreated: providers.Suspended,
	container.StateExited:  providers.Suspended,
	container.StatePaused:  providers.Suspended,
	container.StateDead:    providers.Broken,
}

// describe returns what the labels of one of a sandbox's parts say.
func describe(id string, state providers.State, detail string, labels map[string]string) providers.Info {
	metadata := map[string]string{}
	for label, value := range labels {
		if name, ok := strings.CutPrefix(label, specPrefix); ok {
			metadata[name] = value
		}
	}
	info := hosted.Info(id, state, metadata)
	info.Detail = detail
	return info
}

// dockerState gives Docker's name for a state that only Podman has.
func dockerState(status container.ContainerState) container.ContainerState {
	switch status {
	case "stopped":
		return container.StateExited
	case "configured", "initialized":
		return container.StateCreated
	}
	return status
}

// describeContainer is describe for a sandbox that has a container. status has been through dockerState.
func describeContainer(id string, status container.ContainerState, labels map[string]string) providers.Info {
	return describe(id, cmp.Or(states[status], providers.Changing), string(status), labels)
}
