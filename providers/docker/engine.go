package docker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/hosted"
)

const oldestAPI = "1.41"

// Identity implements [providers.Provider]. The account is the engine's ID and its storage driver, since an
// engine sees only the containers of the driver in use. If another engine comes to answer at the same address,
// calls fail with [providers.ErrUnavailable], and never with ErrNotFound.
func (p *Provider) Identity(ctx context.Context) (_ providers.Identity, err error) {
	defer providerkit.Describe(ctx, &err, "docker: identify", "")
	if p.account.Load() == nil {
		if _, err := p.sameEngine(ctx); err != nil {
			return providers.Identity{}, err
		}
	}
	return providers.Identity{Kind: "docker", Account: *p.account.Load()}, providerkit.Live(ctx)
}

// sameEngine describes the engine that answers now, and fails unless that is the first one which did.
func (p *Provider) sameEngine(ctx context.Context) (system.Info, error) {
	if p.account.Load() == nil {
		if _, err := p.client.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true}); err != nil {
			return system.Info{}, hosted.Harmless(classify(ctx, err))
		}
		if version := p.client.ClientVersion(); versions.LessThan(version, oldestAPI) {
			return system.Info{}, providerkit.Refuse(providers.ErrInvalid, "the API version is %s, and %s or later is needed", version, oldestAPI)
		}
	}
	reply, err := p.client.Info(ctx, client.InfoOptions{})
	if err != nil {
		return system.Info{}, hosted.Harmless(classify(ctx, err))
	}
	if reply.Info.ID == "" {
		return system.Info{}, providerkit.Refuse(providers.ErrUnavailable, "the engine does not tell its ID")
	}
	account := reply.Info.ID + "/" + reply.Info.Driver
	if p.account.CompareAndSwap(nil, &account); *p.account.Load() != account {
		return system.Info{}, providerkit.Refuse(providers.ErrUnavailable,
			"another engine answers at this address: it was %q, and is now %q", *p.account.Load(), account)
	}
	return reply.Info, nil
}

// classify gives a failed call the kind that its status alone proves. It keeps only the error's text: a
// missing socket, say, would pass for a missing file in the sandbox.
func classify(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	e := &providers.Error{Err: fmt.Errorf("%.500s", strings.TrimPrefix(err.Error(), "Error response from daemon: "))}
	switch {
	case ctx.Err() != nil:
		e.Err = ctx.Err()
	case errdefs.IsUnauthorized(err), errdefs.IsPermissionDenied(err), client.IsErrConnectionFailed(err) && mentions(err, "permission denied"):
		e.Kind = providers.ErrUnauthorized
	case errdefs.IsInvalidArgument(err):
		e.Kind = providers.ErrInvalid
	case errdefs.IsResourceExhausted(err):
		e.Kind = providers.ErrCapacity
	}
	e.NoEffect = e.Kind != nil || client.IsErrConnectionFailed(err) && mentions(err, "is the docker daemon running", "check if the path is correct")
	if e.Kind == nil && mentions(err, "no space left on device", "no available ipv4 addresses", "exchange full") {
		e.Kind = providers.ErrCapacity
	}
	return e
}

// classifyOn is classify for a call on one container. It is not found only if the right engine says so by its ID.
func (p *Provider) classifyOn(ctx context.Context, id string, err error) error {
	if !errdefs.IsNotFound(err) || !mentions(err, "no such container: "+id) {
		return classify(ctx, err)
	}
	if _, err := p.sameEngine(ctx); err != nil {
		return err
	}
	return errNoContainer
}

var errNoContainer error = &providers.Error{Kind: providers.ErrNotFound, NoEffect: true, Err: errors.New("the engine has no such container")}

// mentions reports whether the text of err has any of the phrases, which are in lower case.
func mentions(err error, phrases ...string) bool {
	for _, phrase := range phrases {
		if err != nil && strings.Contains(strings.ToLower(err.Error()), phrase) {
			return true
		}
	}
	return false
}
