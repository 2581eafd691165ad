package docker

import (
	"strings"

	"github.com/moby/moby/api/types/container"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// A container's labels are all that a later process knows of it, so these names never change.
const (
	// sandboxLabel is on every sandbox, and on the shared network. No container without it is ever touched.
	sandboxLabel = "sandbind"
	// specPrefix comes before the spec's labels and annotations.
	specPrefix = "sandbind.spec."
	userLabel  = "sandbind.user"
	// sharedLabel is set if the container's network is one that a provider makes.
	sharedLabel = "sandbind.shared-network"
	// ownerLabel, on an image, says that it has all that a sandbox needs, and a workspace with this owner.
	ownerLabel = "sandbind.workspace-owner"

	// specVariable holds Spec.Env as JSON. As plain variables they would act on the main process too, and
	// one such as LD_LIBRARY_PATH would let a command's code run as that.
	specVariable = "SANDBIND_SPEC_ENV"
)

func specLabels(spec providers.Spec) map[string]string {
	labels := map[string]string{sandboxLabel: "true"}
	for name, value := range hosted.Metadata(spec) {
		labels[specPrefix+name] = value
	}
	return labels
}

var states = map[container.ContainerState]providers.State{
	container.StateRunning: providers.Running,
	container.StateCreated: providers.Suspended, container.StateExited: providers.Suspended, container.StatePaused: providers.Suspended,
	container.StateDead: providers.Broken,
}

func describe(id string, status container.ContainerState, labels map[string]string) providers.Info {
	metadata := map[string]string{}
	for label, value := range labels {
		if name, ok := strings.CutPrefix(label, specPrefix); ok {
			metadata[name] = value
		}
	}
	state, known := states[status]
	if !known {
		state = providers.Changing
	}
	info := hosted.Info(id, state, metadata)
	info.Detail = string(status)
	return info
}
