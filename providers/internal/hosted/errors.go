package hosted

import (
	"context"
	"errors"
	"net/http"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

// Classify gives a control-plane failure the kind that its status alone proves.
func Classify(err error) error {
	if err == nil {
		return nil
	}
	failure := rest.Failure(err)
	e := &providers.Error{Err: err, NoEffect: failure.Unsent, RetryAfter: failure.RetryAfter}
	switch status := failure.Status; {
	case status == http.StatusTooManyRequests:
		e.Kind = providers.ErrCapacity
	case !failure.Structured: // a gateway's page
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		e.Kind = providers.ErrUnauthorized
	case status == http.StatusBadRequest, status == http.StatusUnprocessableEntity:
		e.Kind = providers.ErrInvalid
	}
	e.NoEffect = (e.NoEffect || e.Kind != nil) && !failure.Repeated
	return e
}

// Refused gives a failure a kind, for an answer which also proves that this try had no effect.
func Refused(kind, err error) error {
	return &providers.Error{Kind: kind, Err: err, NoEffect: !rest.Failure(err).Repeated}
}

// MarkNoEffect marks a failure as having had no effect. It is for calls that change nothing, and passes nil through.
func MarkNoEffect(err error) error { return withEffect(err, false) }

// MarkUncertain marks a failure's outcome as unknown, since an earlier step may have had an effect.
// It passes nil through.
func MarkUncertain(err error) error { return withEffect(err, true) }

func withEffect(err error, effect bool) error {
	if err == nil {
		return nil
	}
	marked := providerkit.AsError(err)
	marked.NoEffect = !effect
	return &marked
}

// Mismatch is the error for a reply about another sandbox than the one asked for.
func Mismatch(got string) error {
	if got == "" {
		return &providers.Error{Err: errors.New("the reply names no sandbox: is the URL right?")}
	}
	return providerkit.Refuse(providers.ErrMismatch, "the reply is about %.80q", got)
}

// Explain tells why a call into a sandbox failed when the answer came from something in between. Only
// the control plane can say that a sandbox is stopped or gone. If it is running, the kind is ifRunning.
func Explain(ctx context.Context, p providers.Provider, id string, cause error, noEffect bool, ifRunning error) error {
	e := &providers.Error{Err: cause, NoEffect: noEffect}
	if ctx.Err() != nil {
		e.Err = ctx.Err()
		return e
	}
	switch info, err := p.Inspect(ctx, id); {
	case errors.Is(err, providers.ErrNotFound):
		e.Kind = providers.ErrNotFound
		e.Err = providerkit.AsError(err).Err // cause may be a proxy's answer that wrongly blames the key
	case errors.Is(err, providers.ErrUnauthorized):
		e.Kind = providers.ErrUnauthorized
	case err != nil:
	case info.State == providers.Running:
		e.Kind = ifRunning
	default:
		e.Kind = providers.ErrNotRunning
	}
	return e
}
