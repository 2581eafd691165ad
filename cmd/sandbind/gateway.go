package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/lifecycle"
)

func (a *app) allowFlags(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&a.allowed, "allow", nil,
		"reach this `HOST` through the gateway, such as pypi.org, '*.example.com:8443', or '*' for the public internet")
	cmd.Flags().StringSliceVar(&a.allowedPrivate, "allow-private", nil,
		"the same for a `HOST` that has a private address, such as "+gateway.Localhost+":8080 for this machine")
}

// gatewayConfig returns nil unless the flags allow a host.
func (a *app) gatewayConfig() (*gateway.Config, error) {
	cfg := &gateway.Config{Allow: gateway.Hosts(a.allowed...)}
	for _, host := range a.allowedPrivate {
		cfg.Allow = append(cfg.Allow, gateway.Rule{Host: host, Private: true})
	}
	if len(cfg.Allow) == 0 {
		return nil, nil
	}
	if err := cfg.Validate(); err != nil {
		return nil, usageError("--allow: %w", err)
	}
	cfg.OnDecision = func(d gateway.Decision) {
		if d.Verdict == gateway.Refused {
			a.warnf("refused: %s", printable(d.Reason))
		}
	}
	return cfg, nil
}

// acquireWithGateway is acquire for a command that has the flags of allowFlags.
func (a *app) acquireWithGateway(
	ctx context.Context, key binding.Key, c creation, opts ...lifecycle.AcquireOption,
) (_ *lifecycle.Lease, release func(), _ error) {
	cfg, err := a.gatewayConfig()
	if err != nil {
		return nil, nil, err
	}
	acq, err := a.newAcquirer(ctx, c)
	if err != nil {
		return nil, nil, err
	}
	lease, err := acq.acquire(ctx, key, opts...)
	if err != nil || cfg == nil {
		return lease, lease.Release, err
	}
	_, connection, err := serveGateway(ctx, acq.manager, lease, *cfg)
	if err != nil {
		lease.Release()
		return nil, nil, err
	}
	return lease, func() {
		connection.Close()
		lease.Release()
	}, nil
}

func serveGateway(
	ctx context.Context, m *lifecycle.Manager, lease *lifecycle.Lease, cfg gateway.Config,
) (*gateway.Gateway, *gateway.Connection, error) {
	g, err := gateway.New(ctx, m, cfg)
	if err != nil {
		return nil, nil, err
	}
	connection, err := g.Serve(ctx, lease)
	return g, connection, err
}
