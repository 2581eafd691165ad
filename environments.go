package sandbind

import (
	"cmp"
	"context"

	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// recordEnvironments tells the CLI where the sandboxes are. It asks no provider, which may be down.
func (c *Client) recordEnvironments(ctx context.Context, environments []lifecycle.Environment) error {
	recorded := settings.Environments{Default: c.cfg.Environment, ByName: map[string]settings.Environment{}}
	for _, env := range environments {
		if peeker, ok := env.Provider.(providers.Peeker); ok {
			place := peeker.Place()
			place.Image = cmp.Or(env.Spec.Template, place.Image)
			recorded.ByName[env.Name] = settings.Environment(place)
		}
	}
	return settings.WriteEnvironments(ctx, c.cfg.Store, recorded)
}
