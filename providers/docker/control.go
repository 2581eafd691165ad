package docker

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// Inspect implements [providers.Provider]. A sandbox whose container is stopped, paused or gone is Suspended. One
// whose workspace is gone, and of which some other part is left, is Lost.
func (p *Provider) Inspect(ctx context.Context, id string) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "docker: inspect", id)
	s, err := p.find(ctx, id)
	if err != nil {
		return providers.Info{}, err
	}
	return s.info(), nil
}

// Suspend implements [providers.Provider]. It stops the container, which kills its processes.
func (p *Provider) Suspend(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "docker: suspend", id)
	s, err := p.find(ctx, id)
	if err != nil || s.container == nil {
		return err
	}
	return p.stop(ctx, s.container.ID)
}

func (p *Provider) stop(ctx context.Context, containerID string) error {
	_, err := p.client.ContainerStop(ctx, containerID, client.ContainerStopOptions{Timeout: new(0)})
	if err != nil && ctx.Err() == nil {
		// The engine's kill fails if the container ends by itself at that moment, which it takes a while to see.
		if c := p.awaitStop(ctx, containerID, 2*time.Second); c != nil {
			return nil
		}
	}
	return p.classifyOn(ctx, containerID, err)
}

// awaitStop returns a container once the engine sees that it has stopped, or nil if that has not happened in time.
func (p *Provider) awaitStop(ctx context.Context, containerID string, patience time.Duration) *container.InspectResponse {
	const pause = 100 * time.Millisecond
	for range patience / pause {
		c, err := p.inspect(ctx, containerID)
		if err != nil || !c.State.Running {
			return c
		}
		if wait.Sleep(ctx, pause) != nil {
			break
		}
	}
	return nil
}

// Delete implements [providers.Provider]. It removes the container, the sandbox's volumes, and those that the
// image declares.
func (p *Provider) Delete(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "docker: delete", id)
	if _, err := p.find(ctx, id); err != nil {
		return err
	}
	return p.remove(ctx, id)
}

// remove returns once no part of a sandbox is left. The workspace goes last, so that it can be found until then.
func (p *Provider) remove(ctx context.Context, id string) error {
	return hosted.Unsure(hosted.Poll(ctx, 2*time.Minute, "the sandbox to go", func() (bool, error) {
		if !volumeID.MatchString(id) {
			return p.removeContainer(ctx, id)
		}
		listed, err := p.client.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", idLabel+"="+id)})
		if err != nil {
			return false, classify(ctx, err)
		}
		for _, c := range listed.Items {
			if gone, err := p.removeContainer(ctx, c.ID); !gone {
				return false, err
			}
		}
		for _, name := range []string{stateVolume(id), id} {
			_, err := p.client.VolumeRemove(ctx, name, client.VolumeRemoveOptions{})
			if errdefs.IsConflict(err) && len(listed.Items) > 0 { // a wake may have made another container meanwhile
				return false, nil
			}
			if gone, err := removed(p.classifyOn(ctx, name, err)); !gone {
				return false, err
			}
		}
		return true, nil
	}))
}

func (p *Provider) removeContainer(ctx context.Context, containerID string) (gone bool, _ error) {
	_, err := p.client.ContainerRemove(ctx, containerID, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	// Podman gives up while a stream of the container's is not being read.
	if errdefs.IsConflict(err) && mentions(err, "already in progress") || mentions(err, "did not die within timeout") {
		return false, nil
	}
	return removed(p.classifyOn(ctx, containerID, err))
}

func removed(err error) (bool, error) {
	if err == nil || errors.Is(err, providers.ErrNotFound) {
		return true, nil
	}
	return false, err
}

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

	found := map[string]providers.Info{}
	statuses := map[string]container.ContainerState{}
	for _, c := range containers.Items {
		id := c.Labels[idLabel]
		if id == "" {
			found[c.ID] = describeContainer(c.ID, c.State, c.Labels)
			continue
		}
		if !slices.Contains(c.Names, "/"+id) { // it only reads the settings
			continue
		}
		found[id] = describe(id, providers.Lost, volumeLost, c.Labels) // unless its volume is listed
		statuses[id] = c.State
	}
	for _, v := range volumes.Items {
		id := v.Labels[idLabel]
		_, known := found[id]
		switch {
		case v.Name == id && statuses[id] != "":
			found[id] = describeContainer(id, statuses[id], v.Labels)
		case v.Name == id:
			found[id] = describe(id, providers.Suspended, noContainer, v.Labels)
		case v.Name == stateVolume(id) && !known:
			found[id] = describe(id, providers.Lost, volumeLost, v.Labels)
		}
	}
	return slices.Collect(maps.Values(found)), nil
}
