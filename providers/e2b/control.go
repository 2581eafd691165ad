package e2b

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

// What later calls need to know of the spec is kept in the sandbox's metadata.
const (
	idleMetadata     = "sandbind.idle-seconds"
	diskOnlyMetadata = "sandbind.disk-only"
	// templateUserMetadata lets the template choose the user. A sandbox without it keeps running as "user", since
	// another user might have another workspace.
	templateUserMetadata = "sandbind.template-user"
)

const (
	defaultIdle       = 5 * time.Minute
	transitionTimeout = 2 * time.Minute
)

var (
	idPattern       = regexp.MustCompile(`^[a-z0-9]{1,128}$`)
	portablePattern = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)
)

// classify takes a 404 for "not found" only if it is the control plane's own, about this very sandbox.
// A gateway's may echo the path, which has the ID too.
func classify(err error, id string) error {
	if rest.Failure(err).Says(http.StatusNotFound, `sandbox "`+id+`" doesn't exist`, "sandbox "+id+" not found") {
		return hosted.Refused(providers.ErrNotFound, err)
	}
	return hosted.Classify(err)
}

func checkID(id string) error {
	if !idPattern.MatchString(id) {
		return providerkit.Invalid("%.80q is not an E2B sandbox ID", id)
	}
	return nil
}

func (p *Provider) get(ctx context.Context, id string) (wire.Sandbox, error) {
	if err := checkID(id); err != nil {
		return wire.Sandbox{}, err
	}
	detail, err := p.api.Get(ctx, id)
	err = classify(err, id)
	if err == nil && detail.ID != id {
		err = hosted.Mismatch(detail.ID)
	}
	return detail, hosted.MarkNoEffect(err)
}

var states = map[string]providers.State{"running": providers.Running, "paused": providers.Suspended}

func describe(s wire.Sandbox) providers.Info {
	info := hosted.Info(s.ID, cmp.Or(states[s.State], providers.Changing), s.Metadata)
	info.Detail = s.State
	return info
}

// Inspect implements [providers.Provider].
func (p *Provider) Inspect(ctx context.Context, id string) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "e2b: inspect", id)
	detail, err := p.get(ctx, id)
	if err != nil {
		return providers.Info{}, err
	}
	return describe(detail), nil
}

// Connect implements [providers.Provider].
func (p *Provider) Connect(ctx context.Context, id string) (_ providers.Sandbox, err error) {
	defer providerkit.Describe(ctx, &err, "e2b: connect", id)
	detail, err := p.get(ctx, id)
	if err != nil {
		return nil, err
	}
	idle, _ := strconv.Atoi(detail.Metadata[idleMetadata])
	if idle > 0 && detail.Lifecycle.OnTimeout == "kill" {
		return nil, providerkit.Invalid("the server ignored autoPause, and would delete this sandbox when it is idle")
	}
	idle = idleSecondsOf(detail)
	var connected wire.Sandbox
	err = hosted.Poll(ctx, transitionTimeout, "its state to settle", func() (bool, error) {
		var err error
		connected, err = p.api.Connect(ctx, id, idle)
		if inTransition(err) {
			return false, nil
		}
		return true, classify(err, id)
	})
	if err == nil && connected.ID != id {
		err = hosted.MarkUncertain(hosted.Mismatch(connected.ID))
	}
	if err != nil {
		return nil, err
	}
	s, err := p.open(ctx, connected, idle, detail.Metadata[templateUserMetadata] != "")
	if err != nil {
		return nil, hosted.MarkUncertain(err)
	}
	return s, nil
}

// idleSecondsOf returns the idle timeout that a sandbox was made with, or else the default.
func idleSecondsOf(s wire.Sandbox) int {
	if idle, _ := strconv.Atoi(s.Metadata[idleMetadata]); idle > 0 {
		return idle
	}
	return int(defaultIdle / time.Second)
}

func inTransition(err error) bool { return rest.Failure(err).Status == http.StatusConflict }

// Suspend implements [providers.Provider]. It pauses the sandbox, with its memory unless [Options.DiskOnly].
func (p *Provider) Suspend(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "e2b: suspend", id)
	return hosted.Poll(ctx, transitionTimeout, "it to pause", func() (bool, error) {
		detail, err := p.get(ctx, id)
		if err != nil {
			return false, err
		}
		// A get can say "paused" by mistake, or early, so it is believed only once a pause is refused.
		err = p.api.Pause(ctx, id, detail.Metadata[diskOnlyMetadata] == "")
		switch e := rest.Failure(err); {
		case inTransition(err):
			return detail.State == "paused" && !e.Mentions("is being"), nil
		case lacksPause(e):
			return false, hosted.Refused(errors.ErrUnsupported, err)
		}
		return true, classify(err, id)
	})
}

// lacksPause reports whether the server itself, and not a gateway, said that it cannot pause sandboxes.
func lacksPause(e *rest.Error) bool {
	if e.Status == http.StatusNotImplemented || e.Status == http.StatusMethodNotAllowed {
		return true
	}
	return e.Structured && wire.UnknownRoute(e)
}

// Delete implements [providers.Provider].
func (p *Provider) Delete(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "e2b: delete", id)
	if err := checkID(id); err != nil {
		return err
	}
	if err := p.api.Kill(ctx, id); err != nil {
		return classify(err, id)
	}
	err = hosted.Poll(ctx, 30*time.Second, "it to read as gone", func() (bool, error) {
		_, err := p.get(ctx, id)
		if errors.Is(err, providers.ErrNotFound) {
			return true, nil
		}
		return false, err
	})
	return hosted.MarkUncertain(err)
}

// List implements [providers.Provider].
func (p *Provider) List(ctx context.Context, labels map[string]string) iter.Seq2[providers.Info, error] {
	filter := maps.Clone(labels)
	maps.DeleteFunc(filter, func(name, value string) bool {
		return !portablePattern.MatchString(name) || !portablePattern.MatchString(value)
	})
	return hosted.List(ctx, "e2b: list", labels, func(token string) (infos []providers.Info, next string, err error) {
		page, next, err := p.api.List(ctx, filter, token)
		for _, s := range page {
			infos = append(infos, describe(s))
		}
		return infos, next, hosted.Classify(err)
	})
}
