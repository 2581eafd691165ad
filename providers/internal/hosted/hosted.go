// Package hosted holds what the adapters for E2B, Daytona, Docker and Kubernetes have in common.
package hosted

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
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
		err = providerkit.Invalid("Options is a %T, not a %T", given, options)
	}
	return options, err
}

// Poll calls step at growing intervals until it is done or fails, for at most timeout.
func Poll(ctx context.Context, timeout time.Duration, awaited string, step func() (done bool, err error)) error {
	deadline := time.Now().Add(timeout)
	for pause := 20 * time.Millisecond; ; pause = min(pause*3/2, time.Second) {
		if done, err := step(); done || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up after %v of waiting for %s", timeout, awaited)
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
func (a *Account) Identity(
	ctx context.Context,
	kind, apiURL, key string,
	find func(context.Context) (string, error),
) (providers.Identity, error) {
	if a.known.Load() == nil {
		id, err := find(ctx)
		if err == nil && id == "" {
			var digest []byte
			digest, err = pbkdf2.Key(sha256.New, key, []byte("sandbind account"), 50_000, 16)
			id = "key-" + hex.EncodeToString(digest)
		}
		if err != nil {
			return providers.Identity{}, MarkNoEffect(err)
		}
		_, service, _ := strings.Cut(apiURL, "://")
		a.known.CompareAndSwap(nil, new(service+"/"+id))
	}
	return providers.Identity{Kind: kind, Account: *a.known.Load()}, providerkit.CheckContext(ctx)
}

// PageFunc fetches one page of a listing. The first page's cursor is empty, and so is next after the last page.
type PageFunc func(cursor string) (infos []providers.Info, next string, err error)

// List turns a paged call into a listing, and checks the labels again.
func List(ctx context.Context, op string, labels map[string]string, page PageFunc) iter.Seq2[providers.Info, error] {
	return func(yield func(providers.Info, error) bool) {
		cursor := ""
		seen := map[string]bool{}
		for {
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
				err = MarkNoEffect(err)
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

// ParseRange reads a CIDR range, or one address as a range of its own.
func ParseRange(text string) (_ netip.Prefix, ok bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil
}
