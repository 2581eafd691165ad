package docker

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// A sandbox's ID is the name of its workspace's volume, and of its container. A second volume has /var/tmp.
// One that release 0.2 made is only a container, and has that one's ID.
var (
	volumeID    = regexp.MustCompile(`^sandbind-[0-9a-f]{32}$`)
	containerID = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

func newID() string { return "sandbind-" + random.Hex(16) }

func stateVolume(id string) string { return id + "-tmp" }

// parts is what the engine has of a sandbox.
type parts struct {
	id string
	// labels are those of the workspace's volume, or else of any other part.
	labels map[string]string
	// container is nil if there is none. find sets its State, Config and HostConfig; a listing, only State.Status.
	container *container.InspectResponse
	// lost says what became of the workspace, if that is gone.
	lost string
}

const (
	volumeLost  = "the workspace's volume was removed, or made again"
	layerLost   = "the runtime dropped the workspace when the container stopped"
	noContainer = "it has no container, and gets one when it wakes"
)

func (s parts) info() providers.Info {
	switch {
	case s.lost != "":
		return describe(s.id, providers.Lost, s.lost, s.labels)
	case s.container == nil:
		return describe(s.id, providers.Suspended, noContainer, s.labels)
	}
	return describeContainer(s.id, s.container.State.Status, s.labels)
}

// find reads a sandbox. It is not found only if no part of it is left.
func (p *Provider) find(ctx context.Context, id string) (parts, error) {
	if err := providerkit.CheckContext(ctx); err != nil {
		return parts{}, err
	}
	switch {
	case volumeID.MatchString(id):
		return p.findOnVolume(ctx, id)
	case containerID.MatchString(id):
		return p.findInLayer(ctx, id)
	}
	// The engine would take any name, or the start of an ID.
	return parts{}, providerkit.Refuse(providers.ErrNotFound, "that is not the ID of a sandbox")
}

func (p *Provider) findOnVolume(ctx context.Context, id string) (s parts, err error) {
	s.id = id
	s.container, err = p.inspect(ctx, id)
	if err != nil && !errors.Is(err, providers.ErrNotFound) {
		return s, err
	}
	if s.container != nil && s.container.Config.Labels[idLabel] != id {
		return s, providerkit.Refuse(providers.ErrMismatch, "a container that is not the sandbox's has its name")
	}
	// The volume is read last, since making a container makes any volume that is missing.
	s.labels, err = p.volumeLabels(ctx, id, id)
	if s.labels != nil || err != nil {
		return s, err
	}
	s.lost = volumeLost
	if s.container != nil {
		s.labels = s.container.Config.Labels
		return s, nil
	}
	s.labels, err = p.volumeLabels(ctx, id, stateVolume(id))
	if s.labels != nil || err != nil {
		return s, err
	}
	return s, errAbsent
}

// volumeLabels returns nil for a volume that is missing, or is not the one that the sandbox was given.
func (p *Provider) volumeLabels(ctx context.Context, id, name string) (map[string]string, error) {
	reply, err := p.client.VolumeInspect(ctx, name, client.VolumeInspectOptions{})
	err = p.classifyOn(ctx, name, err)
	switch {
	case errors.Is(err, providers.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, hosted.MarkNoEffect(err)
	case reply.Volume.Name != name:
		return nil, hosted.MarkNoEffect(hosted.Mismatch(reply.Volume.Name))
	case reply.Volume.Labels[idLabel] != id:
		return nil, nil
	}
	return reply.Volume.Labels, nil
}

// findInLayer reads a sandbox whose workspace is in its container's own layer.
func (p *Provider) findInLayer(ctx context.Context, id string) (parts, error) {
	c, err := p.inspect(ctx, id)
	if err != nil {
		return parts{}, err
	}
	if c.Config.Labels[sandboxLabel] == "" || c.Config.Labels[idLabel] != "" {
		return parts{}, providerkit.Refuse(
			providers.ErrNotFound,
			"that container is not a sandbox, or not known by that ID",
		)
	}
	s := parts{id: id, labels: c.Config.Labels, container: c}
	if c.State.Status != container.StateExited {
		return s, nil
	}
	engine, err := p.sameEngine(ctx)
	if err != nil || !engine.isGVisor(c.HostConfig.Runtime) {
		return s, err
	}
	// gVisor can be set up to keep the layer, so the engine is asked what is there.
	diff, err := p.client.ContainerDiff(ctx, id, client.ContainerDiffOptions{})
	inWorkspace := func(change container.FilesystemChange) bool { return strings.HasPrefix(change.Path, workdir+"/") }
	if !slices.ContainsFunc(diff.Changes, inWorkspace) {
		s.lost = layerLost
	}
	return s, hosted.MarkNoEffect(p.classifyOn(ctx, id, err))
}

// inspect reads a container by its whole ID or its name. Its State, Config and HostConfig are set.
func (p *Provider) inspect(ctx context.Context, name string) (*container.InspectResponse, error) {
	reply, err := p.client.ContainerInspect(ctx, name, client.ContainerInspectOptions{})
	if err != nil {
		return nil, hosted.MarkNoEffect(p.classifyOn(ctx, name, err))
	}
	c := &reply.Container
	matches := c.ID == name || c.Name == "/"+name
	complete := c.State != nil && c.Config != nil && c.HostConfig != nil
	if !matches || !complete {
		return nil, hosted.MarkNoEffect(hosted.Mismatch(c.ID))
	}
	c.State.Status = dockerState(c.State.Status)
	return c, nil
}
