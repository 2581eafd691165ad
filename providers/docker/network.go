package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

const (
	trafficOption = "com.docker.network.bridge.enable_icc" // between containers
	mtuOption     = "com.docker.network.driver.mtu"
)

// isOpen reports whether a container is on the shared network.
func isOpen(c *container.InspectResponse) bool {
	if c.Config.Labels[sharedLabel] == "" || c.HostConfig.NetworkMode.IsNone() || c.NetworkSettings == nil {
		return false
	}
	// Some engines take a container that is on no network for one that has yet to join its first.
	joined := c.NetworkSettings.Networks
	return len(joined) == 0 || joined[string(c.HostConfig.NetworkMode)] != nil
}

// wasClosed reports whether a container has been taken off the shared network.
func wasClosed(c *container.InspectResponse) bool {
	return c.Config.Labels[sharedLabel] != "" && !isOpen(c)
}

// CloseNetwork implements [providers.NetworkCloser]. It restarts the container, since a running one would keep the
// engine's name server, which passes questions on from the host's own network.
func (s *sandbox) CloseNetwork(ctx context.Context) (err error) {
	defer providerkit.Describe(ctx, &err, "docker: close network", s.id)
	if !s.mayBeOpen.Load() {
		return nil
	}
	c, err := s.provider.inspect(ctx, s.containerID)
	switch {
	case err != nil:
		return s.explainNotFound(ctx, err)
	case !isOpen(c):
	case c.State.Status != container.StateRunning:
		return providerkit.Refuse(providers.ErrNotRunning, "the container is %s", c.State.Status)
	default:
		if err := s.restartClosed(ctx); err != nil {
			return hosted.MarkUncertain(s.explainNotFound(ctx, err))
		}
	}
	s.mayBeOpen.Store(false)
	return nil
}

// restartClosed takes a container off the shared network. If it fails, the container may be left stopped.
func (s *sandbox) restartClosed(ctx context.Context) error {
	p, id := s.provider, s.containerID
	if err := p.stop(ctx, id); err != nil {
		return err
	}
	if id != s.id { // it has volumes, from which its container may be made again
		if err := p.writeSettings(ctx, id, settings{Env: s.Env}); err != nil {
			return err
		}
	}
	// Another process may be doing the same, so an error here matters only if the container is still on the network.
	leaveErr := p.leaveSharedNetwork(ctx, id)
	c, err := p.inspect(ctx, id)
	switch {
	case err != nil:
		return err
	case isOpen(c):
		return cmp.Or(leaveErr, errors.New("the engine has left the container on its network"))
	}
	if err := p.start(ctx, c); err != nil {
		return err
	}
	c, err = p.inspect(ctx, id)
	if err != nil {
		return err
	}
	s.boot.Store(&providers.Boot{System: systemOf(c)})
	return nil
}

func (p *Provider) leaveSharedNetwork(ctx context.Context, id string) error {
	c, err := p.inspect(ctx, id)
	if err != nil || !isOpen(c) {
		return err
	}
	name := string(c.HostConfig.NetworkMode)
	_, leaveErr := p.client.NetworkDisconnect(ctx, name, client.NetworkDisconnectOptions{Container: id, Force: true})
	delete(c.NetworkSettings.Networks, name)
	if len(c.NetworkSettings.Networks) > 0 { // an operator has connected it to another
		return classify(ctx, leaveErr)
	}
	_, joinErr := p.client.NetworkConnect(ctx, network.NetworkNone, client.NetworkConnectOptions{Container: id})
	return classify(ctx, cmp.Or(leaveErr, joinErr))
}

// joinNetwork adds a network to a request: the named one, or else the shared one.
func (p *Provider) joinNetwork(ctx context.Context, request *client.ContainerCreateOptions, name string) error {
	shared := name == ""
	if shared {
		name = p.sharedNetwork
		request.Config.Labels[sharedLabel] = "true"
	}
	id, err := p.networkID(ctx, name, shared)
	request.HostConfig.NetworkMode = container.NetworkMode(name)
	endpoints := map[string]*network.EndpointSettings{name: {NetworkID: id}}
	request.NetworkingConfig = &network.NetworkingConfig{EndpointsConfig: endpoints}
	return err
}

// rejoinNetwork mends a stopped container whose network was removed, as "docker network prune" does.
func (p *Provider) rejoinNetwork(ctx context.Context, c *container.InspectResponse) error {
	name := string(c.HostConfig.NetworkMode)
	// Newer engines need a container's first network to exist even if it has left that.
	id, err := p.networkID(ctx, name, c.Config.Labels[sharedLabel] != "")
	if err != nil || wasClosed(c) {
		return err
	}
	options := client.NetworkConnectOptions{Container: c.ID, EndpointConfig: &network.EndpointSettings{NetworkID: id}}
	_, err = p.client.NetworkConnect(ctx, id, options)
	return classify(ctx, err)
}

// networkID finds a network that is fit for sandboxes. It makes a shared one that is missing.
func (p *Provider) networkID(ctx context.Context, name string, shared bool) (string, error) {
	id, err := p.checkNetwork(ctx, name, shared)
	if err != nil || id != "" {
		return id, err
	}
	if err := p.makeNetwork(ctx, name); err != nil {
		return "", err
	}
	id, err = p.checkNetwork(ctx, name, shared)
	if err == nil && id == "" {
		err = fmt.Errorf("the network %q was removed as soon as it was made", name)
	}
	return id, err
}

// checkNetwork returns the ID of a network that is fit for sandboxes, or none for a shared one that is missing.
func (p *Provider) checkNetwork(ctx context.Context, name string, shared bool) (string, error) {
	switch found, err := p.findNetwork(ctx, name); {
	case err != nil, found == nil && shared:
		return "", err
	case found == nil:
		return "", providerkit.Invalid("the engine has no network %q", name)
	case found.Driver == "host":
		return "", providerkit.Invalid("the network %q is the host's own, which would isolate nothing", name)
	case shared && (found.Driver != "bridge" || found.Options[trafficOption] != "false"):
		return "", providerkit.Invalid(
			"the network %q exists, and lets containers reach each other: remove it, or set Config.SharedNetwork",
			name,
		)
	default:
		return found.ID, nil
	}
}

// findNetwork returns the oldest network of that name, or nil. Before API 1.44, processes that race can each
// make one, which is why containers name theirs by its ID.
func (p *Provider) findNetwork(ctx context.Context, name string) (*network.Summary, error) {
	listed, err := p.client.NetworkList(ctx, client.NetworkListOptions{Filters: client.Filters{}.Add("name", name)})
	named := slices.DeleteFunc(listed.Items, func(n network.Summary) bool { return n.Name != name })
	if err != nil || len(named) == 0 {
		return nil, classify(ctx, err)
	}
	oldest := slices.MinFunc(named, func(a, b network.Summary) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	})
	return &oldest, nil
}

func (p *Provider) makeNetwork(ctx context.Context, name string) error {
	select {
	case p.makingNetwork <- struct{}{}:
		defer func() { <-p.makingNetwork }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if found, err := p.findNetwork(ctx, name); err != nil || found != nil {
		return err
	}
	// The engine's own MTU setting reaches only its default network, and with too high a one downloads hang.
	options := map[string]string{trafficOption: "false"}
	standard, err := p.findNetwork(ctx, network.NetworkBridge)
	if err != nil {
		return err
	}
	if standard != nil && standard.Options[mtuOption] != "" {
		options[mtuOption] = standard.Options[mtuOption]
	}
	_, err = p.client.NetworkCreate(ctx, name, client.NetworkCreateOptions{
		Driver:  "bridge",
		Options: options,
		Labels:  map[string]string{sandboxLabel: "true"},
	})
	if errdefs.IsConflict(err) { // another process was first
		return nil
	}
	return classify(ctx, err)
}

// IsOffline implements [providers.Offline].
func (p *Provider) IsOffline(spec providers.Spec) bool {
	options, _ := hosted.Options[Options](spec) // Create refuses options of another type.
	return spec.Network.Block || !spec.Network.Open && options.Network == ""
}
