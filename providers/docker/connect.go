package docker

import (
	"archive/tar"
	"context"
	"path"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// Connect implements [providers.Provider]. It makes the container again if that was removed. A sandbox whose
// workspace is gone is not found.
func (p *Provider) Connect(ctx context.Context, id string) (_ providers.Sandbox, err error) {
	defer providerkit.Describe(ctx, &err, "docker: connect", id)
	w := &waker{provider: p, id: id}
	err = hosted.Poll(ctx, 5*time.Minute, "the container to settle", func() (bool, error) {
		return w.advance(ctx)
	})
	if err != nil && w.acted {
		return nil, hosted.MarkUncertain(err)
	}
	if err != nil {
		return nil, err
	}
	return newSandbox(p, id, w.running, w.halt)
}

// waker holds the state of one call to Connect.
type waker struct {
	provider *Provider
	id       string
	// acted means that it has made or started the container.
	acted bool
	// halt is why the container had stopped, and running is the container once it is ready.
	halt    *providers.Halt
	running *container.InspectResponse
}

// advance takes one step towards a running container with a fresh idle timer, and reports whether it was the last.
func (w *waker) advance(ctx context.Context) (done bool, _ error) {
	p := w.provider
	c, err := w.findOrRemake(ctx)
	if err != nil {
		return false, err
	}
	if c == nil {
		return false, nil
	}
	switch c.State.Status {
	case container.StateRunning:
		err = p.renewTimer(ctx, c.ID)
		w.running = c
	case container.StatePaused:
		_, err = p.client.ContainerUnpause(ctx, c.ID, client.ContainerUnpauseOptions{})
		if err == nil || mentions(err, "is not paused") {
			return false, nil
		}
	case container.StateCreated, container.StateExited:
		return w.start(ctx, c)
	case container.StateDead:
		return false, providerkit.Refuse(
			providers.ErrNotRunning,
			"the engine failed to remove the container, and cannot start it: remove it by hand",
		)
	default:
		return false, nil
	}
	if isNotRunning(err) { // its state has changed meanwhile
		return false, nil
	}
	err = p.classifyOn(ctx, c.ID, err)
	return err == nil, ignoreNotFound(err) // the next step makes a removed container again
}

// findOrRemake returns the sandbox's container. If there is none it makes one, and returns nil.
func (w *waker) findOrRemake(ctx context.Context) (*container.InspectResponse, error) {
	s, err := w.provider.find(ctx, w.id)
	switch {
	case err != nil:
		return nil, err
	case s.lost != "":
		return nil, providerkit.Refuse(providers.ErrNotFound, "%s", s.lost)
	case s.container != nil:
		return s.container, nil
	}
	err = w.provider.remake(ctx, s)
	w.acted = w.acted || err == nil
	return nil, err
}

func (w *waker) start(ctx context.Context, c *container.InspectResponse) (done bool, err error) {
	if halt := haltOf(c); halt != nil {
		w.halt = halt
	}
	if c.State.Status == container.StateCreated {
		err = w.provider.prepare(ctx, c)
	}
	if err == nil {
		err = w.provider.start(ctx, c)
	}
	if err != nil {
		return false, ignoreNotFound(err) // the next step makes a removed container again
	}
	w.acted = true
	// This also checks that the engine did not make the volume again for the start.
	w.running, err = w.findOrRemake(ctx)
	return w.running != nil, err
}

// renewTimer signals main.sh. A signal needs no new process, so it also works at the process limit.
func (p *Provider) renewTimer(ctx context.Context, containerID string) error {
	_, err := p.client.ContainerKill(ctx, containerID, client.ContainerKillOptions{Signal: "SIGWINCH"})
	return err
}

func (p *Provider) start(ctx context.Context, c *container.InspectResponse) error {
	_, err := p.client.ContainerStart(ctx, c.ID, client.ContainerStartOptions{})
	if isNetworkMissing(err) {
		if err := p.rejoinNetwork(ctx, c); err != nil {
			return err
		}
		_, err = p.client.ContainerStart(ctx, c.ID, client.ContainerStartOptions{})
	}
	return p.classifyOn(ctx, c.ID, err)
}

// prepare gives the workspace and the state folder their owners and modes, before a container first runs.
// Nothing inside has the right to. The engine's archive calls are safe here, since no command can have put a
// link in their place.
func (p *Provider) prepare(ctx context.Context, c *container.InspectResponse) error {
	user, err := userOf(c)
	if err != nil {
		return err
	}
	labels := c.Config.Labels
	preparedByImage := labels[ownerLabel] == user.String() && labels[remadeLabel] == ""
	if preparedByImage {
		return nil
	}
	_, err = p.client.ContainerStatPath(ctx, c.ID, client.ContainerStatPathOptions{Path: "/bin/sh"})
	if errdefs.IsNotFound(err) {
		if _, err := p.inspect(ctx, c.ID); err != nil { // it may be the container that is missing
			return err
		}
		return providerkit.Invalid("the image %.200q has no /bin/sh", c.Config.Image)
	}
	workspace := tar.Header{Typeflag: tar.TypeDir, Name: path.Base(workdir), Mode: 0o755, Uid: user.uid, Gid: user.gid}
	state := tar.Header{Typeflag: tar.TypeDir, Name: stateDir[1:], Mode: 0o1777}
	return p.unpack(ctx, c.ID, "/", file{header: workspace}, file{header: state})
}
