package docker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// classify gives a failed call the kind that its status alone proves. It keeps only the error's text: a
// missing socket, say, would pass for a missing file in the sandbox.
func classify(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	e := &providers.Error{Err: fmt.Errorf("%.500s", strings.TrimPrefix(err.Error(), "Error response from daemon: "))}
	unreachable := client.IsErrConnectionFailed(err)
	socketForbidden := unreachable && mentions(err, "permission denied")
	neverConnected := unreachable && mentions(err, "is the docker daemon running", "check if the path is correct")
	switch {
	case ctx.Err() != nil:
		e.Err = ctx.Err()
	case errdefs.IsUnauthorized(err), errdefs.IsPermissionDenied(err), socketForbidden:
		e.Kind = providers.ErrUnauthorized
	case errdefs.IsInvalidArgument(err):
		e.Kind = providers.ErrInvalid
	case errdefs.IsResourceExhausted(err):
		e.Kind = providers.ErrCapacity
	}
	e.NoEffect = e.Kind != nil || neverConnected
	if e.Kind == nil && mentions(err, "no space left on device", "no available ipv4 addresses", "exchange full") {
		e.Kind = providers.ErrCapacity
	}
	return e
}

// classifyOn is classify for a call on one container or volume. It returns ErrNotFound only if the engine is the
// expected one, and its error names that container or volume.
func (p *Provider) classifyOn(ctx context.Context, name string, err error) error {
	missing := errdefs.IsNotFound(err) && mentions(err, "no such container", "no such volume")
	if !missing || !mentions(err, name) {
		return classify(ctx, err)
	}
	if _, err := p.sameEngine(ctx); err != nil {
		return err
	}
	return errAbsent
}

var (
	errAbsent = providerkit.Refuse(providers.ErrNotFound, "the engine does not have it")
	// errContainerRemoved is not ErrNotFound, because a sandbox outlasts its container.
	errContainerRemoved = providerkit.Refuse(providers.ErrNotRunning, "the container was removed")
)

func ignoreNotFound(err error) error {
	if errors.Is(err, providers.ErrNotFound) {
		return nil
	}
	return err
}

// isNetworkMissing reports whether a container failed to start because its network was removed.
func isNetworkMissing(err error) bool {
	return (errdefs.IsNotFound(err) && mentions(err, "network")) || mentions(err, "could not find a network")
}

// isNotRunning reports whether the engine refused a signal, because the container has stopped.
func isNotRunning(err error) bool {
	return errdefs.IsConflict(err) || mentions(err, "container state improper")
}

// mentions reports whether the text of err has any of the phrases, which are in lower case.
func mentions(err error, phrases ...string) bool {
	for _, phrase := range phrases {
		if err != nil && strings.Contains(strings.ToLower(err.Error()), phrase) {
			return true
		}
	}
	return false
}
