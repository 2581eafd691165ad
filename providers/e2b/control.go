package e2b

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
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
	// templateUserMetadata lets the template choose the user. A sandbox without it has been used as "user",
	// and as any other might have another workspace.
	templateUserMetadata = "sandbind.template-user"
)

const (
	defaultIdle        = 5 * time.Minute
	transitionPatience = 2 * time.Minute
)

var (
	idPattern       = regexp.MustCompile(`^[a-z0-9]{1,128}$`)
	portablePattern = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)
)

// Create implements [providers.Provider]. The default template is "base".
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "e2b: create", "")
	options, err := hosted.Options[Options](spec)
	if err := cmp.Or(err, spec.Validate(), checkNetwork(spec.Network.Allow, options.DenyOut)); err != nil {
		return providers.Info{}, err
	}
	if _, ok := spec.Labels["host-mount"]; ok {
		return providers.Info{}, providerkit.Refuse(providers.ErrInvalid, "the label host-mount makes some servers mount the host's folders")
	}
	if options.PrivatePorts && options.PublicPorts {
		return providers.Info{}, providerkit.Refuse(providers.ErrInvalid, "both PrivatePorts and PublicPorts are set")
	}
	body := newSandbox(spec, options)
	// One revision of the server refuses hyphens in the key.
	created, err := p.api.Create(ctx, body, strings.ReplaceAll(spec.Token, "-", ""))
	if err != nil {
		return providers.Info{}, classifyCreate(err)
	}
	if !idPattern.MatchString(created.ID) {
		return providers.Info{}, hosted.Mismatch("")
	}
	if !options.PublicPorts && created.TrafficToken == "" {
		p.warnOfPublicPorts()
	}
	return hosted.Info(created.ID, providers.Running, body.Metadata), nil
}

func newSandbox(spec providers.Spec, options Options) wire.NewSandbox {
	body := wire.NewSandbox{
		TemplateID: cmp.Or(spec.Template, "base"), Metadata: hosted.Metadata(spec), EnvVars: spec.Env,
		Timeout:   int((cmp.Or(spec.IdleTimeout, defaultIdle) + time.Second - 1) / time.Second),
		AutoPause: true, // without it the sandbox is killed at its deadline
		Network:   wire.Network{AllowOut: spec.Network.Allow, DenyOut: options.DenyOut},
	}
	body.Metadata[idleMetadata] = strconv.Itoa(body.Timeout)
	body.Metadata[templateUserMetadata] = "true"
	if spec.Network.Block {
		body.AllowInternet = new(false)
	}
	if len(spec.Network.Allow) > 0 {
		body.Network.DenyOut = append(slices.Clone(options.DenyOut), "0.0.0.0/0")
	}
	if !options.PublicPorts {
		body.Network.AllowPublicTraffic = new(false)
	}
	if options.DiskOnly {
		body.AutoPauseMemory = new(false)
		body.Metadata[diskOnlyMetadata] = "true"
	}
	return body
}

func classifyCreate(err error) error {
	switch e := rest.Failure(err); {
	case strings.HasPrefix(e.Code, "idempotency_"):
		return &providers.Error{Err: err}
	case e.Code == "sandbox_capacity_unavailable", e.Code == "sandbox_no_compatible_node":
		return hosted.Refused(providers.ErrCapacity, err)
	case e.Code == "sandbox_create_refused", e.Status == http.StatusNotFound && e.Structured && e.Mentions("template"):
		return hosted.Refused(providers.ErrInvalid, err)
	}
	return hosted.Classify(err)
}

// classify takes a 404 for "not found" only if it is the control plane's own, about this very sandbox.
// A gateway's may echo the path, which has the ID too.
func classify(err error, id string) error {
	e := rest.Failure(err)
	if e.Status == http.StatusNotFound && e.Structured && e.Mentions(`sandbox "`+id+`" doesn't exist`, "sandbox "+id+" not found") {
		return hosted.Refused(providers.ErrNotFound, err)
	}
	return hosted.Classify(err)
}

func checkID(id string) error {
	if !idPattern.MatchString(id) {
		return providerkit.Refuse(providers.ErrInvalid, "%.80q is not an E2B sandbox ID", id)
	}
	return nil
}

func (p *Provider) get(ctx context.Context, id string) (wire.Sandbox, error) {
	if err := checkID(id); err != nil {
		return wire.Sandbox{}, err
	}
	detail, err := p.api.Get(ctx, id)
	if err = classify(err, id); err == nil && detail.ID != id {
		err = hosted.Mismatch(detail.ID)
	}
	return detail, hosted.Harmless(err)
}

func describe(s wire.Sandbox) providers.Info {
	state := map[string]providers.State{"running": providers.Running, "paused": providers.Suspended}[s.State]
	info := hosted.Info(s.ID, cmp.Or(state, providers.Changing), s.Metadata)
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
		return nil, providerkit.Refuse(providers.ErrInvalid, "the server ignored autoPause, and would delete this sandbox when it is idle")
	}
	idle = cmp.Or(max(idle, 0), int(defaultIdle/time.Second))
	var connected wire.Sandbox
	err = hosted.Poll(ctx, transitionPatience, "its state to settle", func() (bool, error) {
		var err error
		if connected, err = p.api.Connect(ctx, id, idle); inTransition(err) {
			return false, nil
		}
		return true, classify(err, id)
	})
	if err == nil && connected.ID != id {
		err = hosted.Unsure(hosted.Mismatch(connected.ID))
	}
	if err != nil {
		return nil, err
	}
	s, err := p.open(ctx, connected, idle, detail.Metadata[templateUserMetadata] != "")
	if err != nil {
		return nil, hosted.Unsure(err)
	}
	return s, nil
}

func inTransition(err error) bool { return rest.Failure(err).Status == http.StatusConflict }

// Suspend implements [providers.Provider]. It pauses the sandbox, with its memory unless [Options.DiskOnly].
func (p *Provider) Suspend(ctx context.Context, id string) (err error) {
	defer providerkit.Describe(ctx, &err, "e2b: suspend", id)
	return hosted.Poll(ctx, transitionPatience, "it to pause", func() (bool, error) {
		detail, err := p.get(ctx, id)
		if err != nil {
			return false, err
		}
		// A get can say "paused" by mistake, or early, so it is believed only once a pause is refused.
		err = p.api.Pause(ctx, id, detail.Metadata[diskOnlyMetadata] == "")
		switch e := rest.Failure(err); {
		case inTransition(err):
			return detail.State == "paused" && !e.Mentions("is being"), nil
		case wire.UnknownRoute(e) && (e.Structured || e.Status == http.StatusMethodNotAllowed), e.Status == http.StatusNotImplemented:
			return false, hosted.Refused(errors.ErrUnsupported, err)
		}
		return true, classify(err, id)
	})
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
	return hosted.Unsure(hosted.Poll(ctx, 30*time.Second, "it to read as gone", func() (bool, error) {
		_, err := p.get(ctx, id)
		if errors.Is(err, providers.ErrNotFound) {
			return true, nil
		}
		return false, err
	}))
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
