package docker

import (
	"context"
	"fmt"

	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// What registries say when a pull is over a rate limit, and when the image is missing or private.
var (
	pullRateLimited = []string{"toomanyrequests", "too many requests", "rate limit"}
	pullRefused     = []string{
		"pull access denied", "manifest unknown", "no matching manifest", "not found",
		"no basic auth credentials", "unauthorized",
	}
)

func (p *Provider) pull(ctx context.Context, image string) error {
	progress, err := p.client.ImagePull(ctx, image, client.ImagePullOptions{})
	if err == nil {
		defer progress.Close()
		err = progress.Wait(ctx)
	}
	if err == nil {
		return nil
	}
	failure := providerkit.AsError(classify(ctx, err))
	failure.Err = fmt.Errorf("the engine lacks the image %.200q, and pulling it failed: %w", image, failure.Err)
	switch {
	case mentions(err, pullRateLimited...):
		failure.Kind = providers.ErrCapacity
	case mentions(err, pullRefused...):
		failure.Kind = providers.ErrInvalid
	}
	return &failure
}
