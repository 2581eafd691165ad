package e2b

import (
	"context"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// Peek implements [providers.Peeker].
func (p *Provider) Peek(ctx context.Context, id string) (_ providers.Sandbox, err error) {
	defer providerkit.Describe(ctx, &err, "e2b: peek", id)
	found, err := p.get(ctx, id)
	if err != nil {
		return nil, err
	}
	if found.State != "running" {
		return nil, providerkit.Refuse(providers.ErrNotRunning, "it is %.40s", found.State)
	}
	s, err := p.open(ctx, found, idleSecondsOf(found), found.Metadata[templateUserMetadata] != "")
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Place implements [providers.Peeker].
func (p *Provider) Place() providers.Place {
	return providers.Place{Provider: "e2b"}
}
