package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"path"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

// Connect implements [providers.Provider].
func (p *Provider) Connect(ctx context.Context, id string) (_ providers.Sandbox, err error) {
	defer providerkit.Describe(ctx, &err, "docker: connect", id)
	var s *sandbox
	err = hosted.Poll(ctx, time.Minute, "the container to settle", func() (done bool, err error) {
		c, err := p.inspect(ctx, id)
		if err == nil {
			s, err = newSandbox(p, c)
		}
		if err != nil {
			return false, err
		}
		return p.wake(ctx, c, s.user)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// wake takes one step towards a running container with a fresh idle timer, and reports whether it was the last.
func (p *Provider) wake(ctx context.Context, c container.InspectResponse, user owner) (done bool, err error) {
	switch c.State.Status {
	case container.StateRunning:
		err, done = p.renewTimer(ctx, c.ID), true
	case container.StatePaused:
		if _, err = p.client.ContainerUnpause(ctx, c.ID, client.ContainerUnpauseOptions{}); mentions(err, "is not paused") {
			return false, nil
		}
	case container.StateCreated:
		if err := p.prepare(ctx, c, user); err != nil {
			return false, err
		}
		return true, p.start(ctx, c)
	case container.StateExited:
		return true, p.start(ctx, c)
	case container.StateDead:
		return false, providerkit.Refuse(providers.ErrNotRunning, "the engine failed to remove the container, and cannot start it")
	}
	if errdefs.IsConflict(err) { // its state has changed meanwhile
		return false, nil
	}
	return done, p.classifyOn(ctx, c.ID, err)
}

// renewTimer signals timer.sh. A signal needs no new process, so it also works at the process limit.
func (p *Provider) renewTimer(ctx context.Context, id string) error {
	_, err := p.client.ContainerKill(ctx, id, client.ContainerKillOptions{Signal: "SIGWINCH"})
	return err
}

func (p *Provider) start(ctx context.Context, c container.InspectResponse) error {
	_, err := p.client.ContainerStart(ctx, c.ID, client.ContainerStartOptions{})
	if errdefs.IsNotFound(err) && mentions(err, "network") && !wasClosed(c) {
		if err := p.rejoinNetwork(ctx, c); err != nil {
			return err
		}
		_, err = p.client.ContainerStart(ctx, c.ID, client.ContainerStartOptions{})
	}
	return p.classifyOn(ctx, c.ID, err)
}

// prepare makes the workspace of a container that has never run, which nothing inside has the right to do. No
// command has been able to plant a link yet, so this is the one safe use of the engine's archive calls.
func (p *Provider) prepare(ctx context.Context, c container.InspectResponse, user owner) error {
	if c.Config.Labels[ownerLabel] == user.String() {
		return nil
	}
	if _, err := p.client.ContainerStatPath(ctx, c.ID, client.ContainerStatPathOptions{Path: "/bin/sh"}); errdefs.IsNotFound(err) {
		if _, err := p.inspect(ctx, c.ID); err != nil {
			return err
		}
		return invalid("the image %.200q has no /bin/sh", c.Config.Image)
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	folder := &tar.Header{Typeflag: tar.TypeDir, Name: path.Base(workdir), Mode: 0o755, Uid: user.uid, Gid: user.gid, ModTime: time.Now()}
	if err := errors.Join(w.WriteHeader(folder), w.Close()); err != nil {
		return err
	}
	_, err := p.client.CopyToContainer(ctx, c.ID, client.CopyToContainerOptions{DestinationPath: path.Dir(workdir), Content: &archive})
	return p.classifyOn(ctx, c.ID, err)
}
