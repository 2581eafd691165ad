package sandbind

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

func (c *Client) openGateway(ctx context.Context) (err error) {
	if c.cfg.Gateway == nil {
		return nil
	}
	cfg := *c.cfg.Gateway
	cfg.Logger = cmp.Or(cfg.Logger, c.cfg.Logger)
	c.gateway, err = gateway.New(ctx, c.manager, cfg)
	return err
}

// closeNetworks sees to it that a gateway is the only way out of each environment.
func closeNetworks(cfg *lifecycle.Config) error {
	cfg.Environments = slices.Clone(cfg.Environments)
	for i := range cfg.Environments {
		env := &cfg.Environments[i]
		network := &env.Spec.Network
		provider, canTell := env.Provider.(providers.Offline)
		if network.Open || len(network.Allow) > 0 || canTell && !provider.IsOffline(env.Spec) {
			return fmt.Errorf("invalid Config: the environment %q gives sandboxes a network of their own, "+
				"so the Gateway's rules would mean nothing: leave Spec.Network unset, "+
				"and name no network in Spec.Options",
				env.Name)
		}
		network.Block = network.Block || !canTell
	}
	return nil
}

// connectHooks gives the commands of the host's own hooks the gateway.
func (c *Client) connectHooks(hooks *lifecycle.Hooks) {
	if warm := hooks.Warm; warm != nil {
		hooks.Warm = func(ctx context.Context, w lifecycle.Warming) error {
			return c.gateway.Within(ctx, w.Sandbox, Key{}, func(s providers.Sandbox) error {
				w.Sandbox = s
				return warm(ctx, w)
			})
		}
	}
	hooks.Prepare = c.connectPreparation(hooks.Prepare)
	hooks.AfterFill = c.connectPreparation(hooks.AfterFill)
}

type preparationHook = func(context.Context, *lifecycle.Preparation) error

func (c *Client) connectPreparation(hook preparationHook) preparationHook {
	if hook == nil {
		return nil
	}
	return func(ctx context.Context, p *lifecycle.Preparation) error {
		plain := p.Sandbox
		defer func() { p.Sandbox = plain }()
		return c.gateway.Within(ctx, plain, p.Key, func(s providers.Sandbox) error {
			p.Sandbox = s
			return hook(ctx, p)
		})
	}
}

// connectPreview gives a sandbox's services the gateway for as long as a preview holds it.
func (c *Client) connectPreview(ctx context.Context, lease *lifecycle.Lease) error {
	if c.gateway != nil {
		if _, err := c.gateway.Serve(context.WithoutCancel(ctx), lease); err != nil {
			return err
		}
	}
	if host := c.cfg.Previews.Prepare; host != nil {
		return host(ctx, lease)
	}
	return nil
}

// connect gives a turn's sandbox the gateway.
func (t *Turn) connect(lease *lifecycle.Lease) (err error) {
	if t.client.gateway == nil {
		return nil
	}
	t.network, err = t.client.gateway.Serve(t.ctx, lease)
	if err == nil {
		t.stops = append(t.stops, t.network.Close)
	}
	return err
}

// awaitDownloads keeps a call on its own going while its command, which has yielded, is still using the gateway. The
// end of the turn would cut that off.
func (t *Turn) awaitDownloads() {
	if t.network != nil {
		ctx, cancel := context.WithTimeout(t.ctx, 5*time.Minute)
		defer cancel()
		t.network.AwaitQuiet(ctx)
	}
}
