package docker

import (
	"context"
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
	info := s.info()
	if s.lost == "" && s.container != nil {
		info.Halt = haltOf(s.container)
	}
	return info, nil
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
func (p *Provider) awaitStop(ctx context.Context, containerID string, limit time.Duration) *container.InspectResponse {
	const pause = 100 * time.Millisecond
	for range limit / pause {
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
	err := hosted.Poll(ctx, 2*time.Minute, "the sandbox to go", func() (bool, error) {
		if volumeID.MatchString(id) {
			return p.removeParts(ctx, id)
		}
		return p.removeContainer(ctx, id)
	})
	return hosted.MarkUncertain(err)
}

// removeParts makes one try at removing a sandbox's containers, and then its volumes.
func (p *Provider) removeParts(ctx context.Context, id string) (gone bool, _ error) {
	filters := client.Filters{}.Add("label", idLabel+"="+id)
	listed, err := p.client.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: filters})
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
		if err := ignoreNotFound(p.classifyOn(ctx, name, err)); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (p *Provider) removeContainer(ctx context.Context, containerID string) (gone bool, _ error) {
	options := client.ContainerRemoveOptions{Force: true, RemoveVolumes: true}
	_, err := p.client.ContainerRemove(ctx, containerID, options)
	inProgress := errdefs.IsConflict(err) && mentions(err, "already in progress")
	// Podman gives up while a stream of the container's is not being read.
	gaveUp := mentions(err, "did not die within timeout")
	if inProgress || gaveUp {
		return false, nil
	}
	err = ignoreNotFound(p.classifyOn(ctx, containerID, err))
	return err == nil, err
}
