package e2b

import (
	"cmp"
	"context"
	"net/http"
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

// Create implements [providers.Provider]. The default template is "base".
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "e2b: create", "")
	options, err := hosted.Options[Options](spec)
	if err := cmp.Or(err, spec.Validate(), checkNetwork(spec.Network.Allow, options.DenyOut)); err != nil {
		return providers.Info{}, err
	}
	if _, ok := spec.Labels["host-mount"]; ok {
		return providers.Info{}, providerkit.Invalid("the label host-mount makes some servers mount the host's folders")
	}
	if options.PrivatePorts && options.PublicPorts {
		return providers.Info{}, providerkit.Invalid("both PrivatePorts and PublicPorts are set")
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
		TemplateID: cmp.Or(spec.Template, "base"),
		Metadata:   hosted.Metadata(spec),
		EnvVars:    spec.Env,
		Timeout:    int((cmp.Or(spec.IdleTimeout, defaultIdle) + time.Second - 1) / time.Second),
		AutoPause:  true, // without it the sandbox is killed at its deadline
		Network:    wire.Network{AllowOut: spec.Network.Allow, DenyOut: options.DenyOut},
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
	case e.Code == "sandbox_create_refused", e.Says(http.StatusNotFound, "template"):
		return hosted.Refused(providers.ErrInvalid, err)
	}
	return hosted.Classify(err)
}
