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
	startTimeout  = 30 * time.Minute // the server's own limit for pulling or restoring
	stopTimeout   = 2 * time.Minute
	deleteTimeout = time.Minute
)

var idPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,127}$`)

// get compares the ID in the reply, because the service also resolves names: once a sandbox is gone,
// one that is named like its ID answers for it. So every change to a sandbox is preceded by a get.
func (p *Provider) get(ctx context.Context, id string) (wire.Sandbox, error) {
	if !idPattern.MatchString(id) {
		return wire.Sandbox{}, providerkit.Invalid("%.80q is not a Daytona sandbox ID", id)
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
	return s, hosted.MarkNoEffect(err)
}

func isBeingDeleted(s wire.Sandbox) bool {
	return s.DesiredState == "destroyed" || s.State == "destroying"
}

// isLost reports whether the service says, in exactly its words for that, that the sandbox's container is gone.
func isLost(s wire.Sandbox) bool {
	const reason = "not found: failed to inspect sandbox container %[1]s: " +
		"Error response from daemon: No such container: %[1]s"
	unrecoverable := s.Recoverable != nil && !*s.Recoverable
	return s.State == "error" && unrecoverable && s.ErrorReason == fmt.Sprintf(reason, s.ID)
}

func stateOf(s wire.Sandbox) providers.State {
	switch {
	case isBeingDeleted(s):
		return providers.Changing
	case s.State == "started" && (s.DesiredState == "" || s.DesiredState == "started"):
		return providers.Running
	case slices.Contains([]string{"stopped", "archived", "paused"}, s.State) && s.DesiredState != "started":
		return providers.Suspended
	case isLost(s):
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

// transition asks the service to start, stop or delete a sandbox.
type transition func(ctx context.Context, id string) error

// decision looks at a sandbox, and returns either a transition to ask for, or whether the goal has been reached.
type decision func(wire.Sandbox) (request transition, done bool, err error)

// reconcile reads a sandbox and calls next, until that is done or fails. If a transition is refused because the
// state has changed, it reads the sandbox again.
func (p *Provider) reconcile(ctx context.Context, id string, timeout time.Duration, goal string, next decision) error {
	accepted := false
	err := hosted.Poll(ctx, timeout, goal, func() (bool, error) {
		s, err := p.get(ctx, id)
		if err != nil {
			return false, err
		}
		request, done, err := next(s)
		if request == nil {
			return done, err
		}
		err = request(ctx, id)
		if isStateConflict(rest.Failure(err)) {
			return false, nil
		}
		accepted = accepted || err == nil
		return false, classify(err, id)
	})
	if accepted {
		return hosted.MarkUncertain(err)
	}
	return err
}

func isStateConflict(e *rest.Error) bool {
	wrongState := e.Status == http.StatusBadRequest && e.Mentions("stoppable state", "errored state")
	return wrongState || e.Status == http.StatusConflict
}

// checkUsable fails for a sandbox that can only be deleted. The provider never asks the service to recover one,
// since that may restore an older backup over its files.
func (p *Provider) checkUsable(s wire.Sandbox) error {
	if state := stateOf(s); state == providers.Broken || state == providers.Lost || isBeingDeleted(s) {
		return providerkit.Refuse(providers.ErrNotRunning, "it is broken, or being deleted (%s)", p.describe(s).Detail)
	}
	return nil
}

// Connect implements [providers.Provider].
func (p *Provider) Connect(ctx context.Context, id string) (_ providers.Sandbox, err error) {
	defer providerkit.Describe(ctx, &err, "daytona: connect", id)
	var started wire.Sandbox
	err = p.reconcile(ctx, id, startTimeout, "it to start", func(s wire.Sandbox) (transition, bool, error) {
		started = s
		archiving := s.State == "archiving" && s.DesiredState == "archived"
		if stateOf(s) == providers.Suspended || archiving {
			return p.api.Start, false, nil
		}
		return nil, stateOf(s) == providers.Running, p.checkUsable(s)
	})
	if err != nil {
		return nil, err
	}
	s, err := p.open(ctx, started)
	if err != nil {
		return nil, hosted.MarkUncertain(err)
	}
	return s, nil
}

// Suspend implements [providers.Provider]. It stops the sandbox, which keeps its disk and ends its
// processes. An ephemeral sandbox, which a stop would destroy, gives errors.ErrUnsupported.
func (p *Provider) Suspend(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "daytona: suspend", id)
	return p.reconcile(ctx, id, stopTimeout, "it to stop", func(s wire.Sandbox) (transition, bool, error) {
		switch {
		case stateOf(s) != providers.Running:
			stopped := stateOf(s) == providers.Suspended || s.State == "archiving"
			return nil, stopped, p.checkUsable(s)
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
	requestDelete := func(ctx context.Context, id string) error {
		err := p.api.Delete(ctx, id)
		accepted = err == nil
		return err
	}
	// The goal is reached when a read fails with ErrNotFound.
	err = p.reconcile(ctx, id, deleteTimeout, "it to read as gone", func(s wire.Sandbox) (transition, bool, error) {
		if accepted || isBeingDeleted(s) {
			return nil, false, nil
		}
		return requestDelete, false, nil
	})
	if accepted && errors.Is(err, providers.ErrNotFound) {
		return nil
	}
	return err
}

// List implements [providers.Provider].
func (p *Provider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	return hosted.List(ctx, "daytona: list", labels, func(cursor string) (infos []providers.Info, _ string, _ error) {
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
