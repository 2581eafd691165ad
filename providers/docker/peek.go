package docker

import (
	"context"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// Peek implements [providers.Peeker].
func (p *Provider) Peek(ctx context.Context, id string) (_ providers.Sandbox, err error) {
	defer providerkit.Describe(ctx, &err, "docker: peek", id)
	found, err := p.find(ctx, id)
	if err != nil {
		return nil, err
	}
	if state := found.info().State; state != providers.Running {
		return nil, providerkit.Refuse(providers.ErrNotRunning, "it is %s", state)
	}
	return newSandbox(p, id, found.container, nil)
}

// Place implements [providers.Peeker].
func (p *Provider) Place() providers.Place {
	return providers.Place{Provider: "docker", Image: p.image}
}
