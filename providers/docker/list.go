package docker

import (
	"context"
	"iter"
	"slices"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/volume"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// List implements [providers.Provider]. It yields each sandbox of which any part is left.
func (p *Provider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	filters := client.Filters{}.Add("label", sandboxLabel)
	for name, value := range labels {
		filters.Add("label", specPrefix+name+"="+value)
	}
	return hosted.List(ctx, "docker: list", labels, func(string) ([]providers.Info, string, error) {
		infos, err := p.list(ctx, filters)
		return infos, "", err
	})
}

func (p *Provider) list(ctx context.Context, filters client.Filters) ([]providers.Info, error) {
	containers, err := p.client.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: filters})
	if err != nil {
		return nil, classify(ctx, err)
	}
	volumes, err := p.client.VolumeList(ctx, client.VolumeListOptions{Filters: filters})
	if err != nil {
		return nil, classify(ctx, err)
	}
	if _, err := p.sameEngine(ctx); err != nil {
		return nil, err
	}

	var infos []providers.Info
	for _, s := range groupParts(containers.Items, volumes.Items) {
		infos = append(infos, s.info())
	}
	return infos, nil
}

// groupParts sorts listed containers and volumes into sandboxes, by ID. Of each container it keeps only the status.
func groupParts(containers []container.Summary, volumes []volume.Volume) map[string]parts {
	found := map[string]parts{}
	for _, c := range containers {
		status := &container.InspectResponse{State: &container.State{Status: dockerState(c.State)}}
		switch id := c.Labels[idLabel]; {
		case id == "": // its workspace is in its own layer
			found[c.ID] = parts{id: c.ID, labels: c.Labels, container: status}
		case slices.Contains(c.Names, "/"+id): // one with another name only reads the settings
			// It counts as lost unless its volume is listed below.
			found[id] = parts{id: id, labels: c.Labels, container: status, lost: volumeLost}
		}
	}
	for _, v := range volumes {
		id := v.Labels[idLabel]
		s, known := found[id]
		switch {
		case v.Name == id:
			found[id] = parts{id: id, labels: v.Labels, container: s.container}
		case v.Name == stateVolume(id) && !known:
			found[id] = parts{id: id, labels: v.Labels, lost: volumeLost}
		}
	}
	return found
}
