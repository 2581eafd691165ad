// Package hosted holds what the adapters for E2B, Daytona and Docker have in common.
package hosted

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

// Each service keeps one map of text for a sandbox. A label's name has no dot, so nothing collides.
const annotationPrefix = "annotation."

// Metadata returns a spec's labels and annotations as one map.
func Metadata(spec providers.Spec) map[string]string {
	metadata := map[string]string{}
	maps.Copy(metadata, spec.Labels)
	for name, value := range spec.Annotations {
		metadata[annotationPrefix+name] = value
	}
	return metadata
}

// Info is the reverse of Metadata.
func Info(id string, state providers.State, metadata map[string]string) providers.Info {
	info := providers.Info{ID: id, State: state, Labels: map[string]string{}, Annotations: map[string]string{}}
	for name, value := range metadata {
		if annotation, ok := strings.CutPrefix(name, annotationPrefix); ok {
			info.Annotations[annotation] = value
		} else if !strings.Contains(name, ".") {
			info.Labels[name] = value
		}
	}
	return info
}

// Options returns a spec's options, which may be nil, a T or a *T.
func Options[T any](spec providers.Spec) (options T, err error) {
	switch given := spec.Options.(type) {
	case nil:
	case T:
		options = given
	case *T:
		if given != nil {
			options = *given
		}
	default:
		err = providerkit.Refuse(providers.ErrInvalid, "Options is a %T, not a %T", given, options)
	}
	return options, err
}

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

// Harmless marks the failure of a call that changes nothing as having had no effect.
func Harmless(err error) error { return withEffect(err, false) }

// Unsure marks a failure that follows a step which may have had an effect.
func Unsure(err error) error { return withEffect(err, true) }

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
		e.Kind, e.Err = providers.ErrNotFound, providerkit.AsError(err).Err // a proxy may have blamed the key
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

// Poll calls step at growing intervals until it is done or fails, for at most patience.
func Poll(ctx context.Context, patience time.Duration, awaited string, step func() (done bool, err error)) error {
	deadline := time.Now().Add(patience)
	for pause := 20 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		if done, err := step(); done || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up after %v of waiting for %s", patience, awaited)
		}
		if err := wait.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// Account remembers the first identity that is found, so that it is the same on every call.
type Account struct{ known atomic.Pointer[string] }

// Identity returns the identity of the account at a service. find returns the account's ID, or "" if the
// service cannot tell it. A digest of the key then stands in, which changes when the key is rotated.
func (a *Account) Identity(ctx context.Context, kind, apiURL, key string, find func(context.Context) (string, error)) (providers.Identity, error) {
	if a.known.Load() == nil {
		id, err := find(ctx)
		if err == nil && id == "" {
			var digest []byte
			digest, err = pbkdf2.Key(sha256.New, key, []byte("sandbind account"), 50_000, 16)
			id = "key-" + hex.EncodeToString(digest)
		}
		if err != nil {
			return providers.Identity{}, Harmless(err)
		}
		_, service, _ := strings.Cut(apiURL, "://")
		a.known.CompareAndSwap(nil, new(service+"/"+id))
	}
	return providers.Identity{Kind: kind, Account: *a.known.Load()}, providerkit.Live(ctx)
}

// List turns a paged call into a listing, and checks the labels again.
func List(ctx context.Context, op string, labels map[string]string, page func(cursor string) (infos []providers.Info, next string, err error)) func(func(providers.Info, error) bool) {
	return func(yield func(providers.Info, error) bool) {
		for cursor, seen := "", map[string]bool{"": true}; ; {
			infos, next, err := page(cursor)
			for _, info := range infos {
				if providerkit.HasLabels(info.Labels, labels) && !yield(info, nil) {
					return
				}
			}
			if err == nil && next != "" && seen[next] {
				err = errors.New("the service repeated a page")
			}
			if err != nil {
				err = Harmless(err)
				providerkit.Describe(ctx, &err, op, "")
				yield(providers.Info{}, err)
			}
			if err != nil || next == "" {
				return
			}
			cursor = next
			seen[next] = true
		}
	}
}
