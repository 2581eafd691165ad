package docker

import (
	"context"
	"errors"
	"iter"
	"regexp"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// containerID is all that is ever sent as one, since the engine would take a name or a prefix too.
var containerID = regexp.MustCompile(`^[0-9a-f]{64}$`)

// inspect returns a container that is a sandbox. Its State, Config and HostConfig are set.
func (p *Provider) inspect(ctx context.Context, id string) (container.InspectResponse, error) {
	var none container.InspectResponse
	if err := providerkit.Live(ctx); err != nil {
		return none, err
	}
	if !containerID.MatchString(id) {
		return none, providerkit.Refuse(providers.ErrNotFound, "that is not the whole ID of a container")
	}
	reply, err := p.client.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	switch c := reply.Container; {
	case err != nil:
		return none, hosted.Harmless(p.classifyOn(ctx, id, err))
	case c.ID != id || c.State == nil || c.Config == nil || c.HostConfig == nil:
		return none, hosted.Harmless(hosted.Mismatch(c.ID))
	case c.Config.Labels[sandboxLabel] == "":
		return none, providerkit.Refuse(providers.ErrNotFound, "that container is not a sandbox")
	}
	return reply.Container, nil
}

// Inspect implements [providers.Provider]. A container that is stopped or paused is Suspended.
func (p *Provider) Inspect(ctx context.Context, id string) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "docker: inspect", id)
	c, err := p.inspect(ctx, id)
	if err != nil {
		return providers.Info{}, err
	}
	return describe(id, c.State.Status, c.Config.Labels), nil
}

// Suspend implements [providers.Provider]. It stops the container, which kills its processes.
func (p *Provider) Suspend(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "docker: suspend", id)
	if _, err := p.inspect(ctx, id); err != nil {
		return err
	}
	return p.stop(ctx, id)
}

func (p *Provider) stop(ctx context.Context, id string) error {
	_, err := p.client.ContainerStop(ctx, id, client.ContainerStopOptions{Timeout: new(0)})
	if err != nil && ctx.Err() == nil {
		// The engine's kill fails if the container ends by itself at that moment, which it takes a while to see.
		if c, _ := p.inspectOnceStopped(ctx, id); c.State != nil && !c.State.Running {
			return nil
		}
	}
	return p.classifyOn(ctx, id, err)
}

// inspectOnceStopped gives the engine a moment to see that a container has stopped.
func (p *Provider) inspectOnceStopped(ctx context.Context, id string) (c container.InspectResponse, err error) {
	for range 5 {
		if c, err = p.inspect(ctx, id); err != nil || !c.State.Running || wait.Sleep(ctx, 100*time.Millisecond) != nil {
			break
		}
	}
	return c, err
}

// Delete implements [providers.Provider]. It also removes the volumes that the image declares.
func (p *Provider) Delete(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "docker: delete", id)
	if _, err := p.inspect(ctx, id); err != nil {
		return err
	}
	_, err = p.client.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	if underWay := errdefs.IsConflict(err) && mentions(err, "already in progress"); err != nil && !underWay {
		return p.classifyOn(ctx, id, err)
	}
	return hosted.Unsure(hosted.Poll(ctx, 2*time.Minute, "the container to go", func() (bool, error) {
		_, err := p.inspect(ctx, id)
		if errors.Is(err, providers.ErrNotFound) {
			return true, nil
		}
		return false, err
	}))
}

// List implements [providers.Provider].
func (p *Provider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	filters := client.Filters{}.Add("label", sandboxLabel)
	for name, value := range labels {
		filters.Add("label", specPrefix+name+"="+value)
	}
	return hosted.List(ctx, "docker: list", labels, func(string) (infos []providers.Info, _ string, _ error) {
		listed, err := p.client.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: filters})
		if err != nil {
			return nil, "", classify(ctx, err)
		}
		if _, err := p.sameEngine(ctx); err != nil {
			return nil, "", err
		}
		for _, c := range listed.Items {
			infos = append(infos, describe(c.ID, c.State, c.Labels))
		}
		return infos, "", nil
	})
}
