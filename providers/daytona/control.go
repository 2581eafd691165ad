package daytona

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

const (
	startPatience  = 30 * time.Minute // the server's own limit for pulling or restoring
	stopPatience   = 2 * time.Minute
	deletePatience = time.Minute
)

var idPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$`)

// get compares the ID in the reply, because the service also resolves names: once a sandbox is gone,
// one that is named like its ID answers for it. So every change to a sandbox is preceded by a get.
func (p *Provider) get(ctx context.Context, id string) (wire.Sandbox, error) {
	if !idPattern.MatchString(id) {
		return wire.Sandbox{}, providerkit.Refuse(providers.ErrInvalid, "%.80q is not a Daytona sandbox ID", id)
	}
	s, err := p.api.Get(ctx, id)
	err = classify(err, id)
	switch {
	case err != nil:
	case s.ID != id:
		err = hosted.Mismatch(s.ID)
	case s.State == "destroyed":
		err = providerkit.Refuse(providers.ErrNotFound, "it has been destroyed")
	}
	return s, hosted.Harmless(err)
}

func going(s wire.Sandbox) bool { return s.DesiredState == "destroyed" || s.State == "destroying" }

func stateOf(s wire.Sandbox) providers.State {
	lost := fmt.Sprintf("not found: failed to inspect sandbox container %[1]s: Error response from daemon: No such container: %[1]s", s.ID)
	switch {
	case going(s):
	case s.State == "started" && (s.DesiredState == "" || s.DesiredState == "started"):
		return providers.Running
	case slices.Contains([]string{"stopped", "archived", "paused"}, s.State) && s.DesiredState != "started":
		return providers.Suspended
	case s.State == "error" && s.Recoverable != nil && !*s.Recoverable && s.ErrorReason == lost:
		return providers.Lost
	case s.State == "error", s.State == "build_failed":
		return providers.Broken
	}
	return providers.Changing
}

func (p *Provider) describe(s wire.Sandbox) providers.Info {
	info := hosted.Info(s.ID, stateOf(s), s.Labels)
	info.Detail = s.State
	if s.ErrorReason != "" {
		info.Detail += ": " + s.ErrorReason
	}
	info.Detail = p.client.Redact(info.Detail, nil)
	return info
}

// Inspect implements [providers.Provider].
func (p *Provider) Inspect(ctx context.Context, id string) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "daytona: inspect", id)
	s, err := p.get(ctx, id)
	if err != nil {
		return providers.Info{}, err
	}
	return p.describe(s), nil
}

// steer reads a sandbox until next says that it is where it should be. Meanwhile next may return a request
// to make. One that is refused because the state has moved on is decided again.
func (p *Provider) steer(ctx context.Context, id string, patience time.Duration, goal string,
	next func(wire.Sandbox) (request func(context.Context, string) error, done bool, err error),
) error {
	accepted := false
	err := hosted.Poll(ctx, patience, goal, func() (bool, error) {
		s, err := p.get(ctx, id)
		if err != nil {
			return false, err
		}
		request, done, err := next(s)
		if request == nil {
			return done, err
		}
		err = request(ctx, id)
		if e := rest.Failure(err); e.Status == http.StatusConflict || e.Status == http.StatusBadRequest && e.Mentions("stoppable state", "errored state") {
			return false, nil
		}
		accepted = accepted || err == nil
		return false, classify(err, id)
	})
	if accepted {
		return hosted.Unsure(err)
	}
	return err
}

// unusable is the error for a sandbox that only a delete can help. It is never recovered from here, since
// that may restore an older backup over its files.
func (p *Provider) unusable(s wire.Sandbox) error {
	if state := stateOf(s); state == providers.Broken || state == providers.Lost || going(s) {
		return providerkit.Refuse(providers.ErrNotRunning, "it is broken, or being deleted (%s)", p.describe(s).Detail)
	}
	return nil
}

// Connect implements [providers.Provider].
func (p *Provider) Connect(ctx context.Context, id string) (_ providers.Sandbox, err error) {
	defer providerkit.Describe(ctx, &err, "daytona: connect", id)
	var started wire.Sandbox
	err = p.steer(ctx, id, startPatience, "it to start", func(s wire.Sandbox) (func(context.Context, string) error, bool, error) {
		started = s
		if stateOf(s) == providers.Suspended || s.State == "archiving" && s.DesiredState == "archived" {
			return p.api.Start, false, nil
		}
		return nil, stateOf(s) == providers.Running, p.unusable(s)
	})
	if err != nil {
		return nil, err
	}
	s, err := p.open(ctx, started)
	if err != nil {
		return nil, hosted.Unsure(err)
	}
	return s, nil
}

// Suspend implements [providers.Provider]. It stops the sandbox, which keeps its disk and ends its
// processes. An ephemeral sandbox, which a stop would destroy, gives errors.ErrUnsupported.
func (p *Provider) Suspend(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "daytona: suspend", id)
	return p.steer(ctx, id, stopPatience, "it to stop", func(s wire.Sandbox) (func(context.Context, string) error, bool, error) {
		switch {
		case stateOf(s) != providers.Running:
			return nil, stateOf(s) == providers.Suspended || s.State == "archiving", p.unusable(s)
		case s.AutoDelete != nil && *s.AutoDelete == 0:
			return nil, false, providerkit.Refuse(errors.ErrUnsupported, "it is ephemeral, so a stop would destroy it")
		}
		return p.api.Stop, false, nil
	})
}

// Delete implements [providers.Provider].
func (p *Provider) Delete(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "daytona: delete", id)
	accepted := false
	err = p.steer(ctx, id, deletePatience, "it to read as gone", func(s wire.Sandbox) (func(context.Context, string) error, bool, error) {
		if accepted || going(s) {
			return nil, false, nil
		}
		return func(ctx context.Context, id string) error {
			err := p.api.Delete(ctx, id)
			accepted = err == nil
			return err
		}, false, nil
	})
	if accepted && errors.Is(err, providers.ErrNotFound) {
		return nil
	}
	return err
}

// List implements [providers.Provider].
func (p *Provider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	return hosted.List(ctx, "daytona: list", labels, func(cursor string) (infos []providers.Info, next string, err error) {
		page, err := p.api.List(ctx, labels, 100, cursor)
		if err == nil && page.Items == nil {
			return nil, "", errors.New("the reply is not a list: is the URL right?")
		}
		for _, s := range page.Items {
			if s.State != "destroyed" {
				infos = append(infos, p.describe(s))
			}
		}
		return infos, page.NextCursor, hosted.Classify(err)
	})
}
