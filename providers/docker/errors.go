package docker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/providers"
)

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

// classifyOn is classify for a call on one container or volume. It is not found only if the right engine says so
// by its name.
func (p *Provider) classifyOn(ctx context.Context, name string, err error) error {
	if !errdefs.IsNotFound(err) || !mentions(err, "no such container", "no such volume") || !mentions(err, name) {
		return classify(ctx, err)
	}
	if _, err := p.sameEngine(ctx); err != nil {
		return err
	}
	return errAbsent
}

var errAbsent error = &providers.Error{Kind: providers.ErrNotFound, NoEffect: true, Err: errors.New("the engine does not have it")}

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
