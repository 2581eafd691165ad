package docker

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
)

const (
	trafficOption = "com.docker.network.bridge.enable_icc" // between containers
	mtuOption     = "com.docker.network.driver.mtu"
)

// joinNetwork adds a network to a request: the named one, or else the shared one.
func (p *Provider) joinNetwork(ctx context.Context, request *client.ContainerCreateOptions, name string) error {
	shared := name == ""
	if shared {
		name, request.Config.Labels[sharedLabel] = p.sharedNetwork, "true"
	}
	id, err := p.networkID(ctx, name, shared)
	request.HostConfig.NetworkMode = container.NetworkMode(name)
	request.NetworkingConfig = &network.NetworkingConfig{EndpointsConfig: map[string]*network.EndpointSettings{name: {NetworkID: id}}}
	return err
}

// rejoinNetwork mends a stopped container whose network was removed, as "docker network prune" does.
func (p *Provider) rejoinNetwork(ctx context.Context, c container.InspectResponse) error {
	name := string(c.HostConfig.NetworkMode)
	id, err := p.networkID(ctx, name, c.Config.Labels[sharedLabel] != "")
	if err == nil {
		_, err = p.client.NetworkConnect(ctx, id, client.NetworkConnectOptions{Container: c.ID, EndpointConfig: &network.EndpointSettings{NetworkID: id}})
		err = classify(ctx, err)
	}
	return err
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
	if id, err = p.checkNetwork(ctx, name, shared); err == nil && id == "" {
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
		return "", invalid("the engine has no network %q", name)
	case found.Driver == "host":
		return "", invalid("the network %q is the host's own, which would isolate nothing", name)
	case shared && (found.Driver != "bridge" || found.Options[trafficOption] != "false"):
		return "", invalid("the network %q exists, and lets containers reach each other: remove it, or set Config.SharedNetwork", name)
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
	return new(slices.MinFunc(named, func(a, b network.Summary) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })), nil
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
	_, err = p.client.NetworkCreate(ctx, name, client.NetworkCreateOptions{Driver: "bridge", Options: options, Labels: map[string]string{sandboxLabel: "true"}})
	if errdefs.IsConflict(err) { // another process was first
		return nil
	}
	return classify(ctx, err)
}
