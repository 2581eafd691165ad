package daytona

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

// Create implements [providers.Provider].
func (p *Provider) Create(ctx context.Context, spec providers.Spec) (_ providers.Info, err error) {
	defer providerkit.Describe(ctx, &err, "daytona: create", "")
	body, err := p.newSandbox(spec)
	if err != nil {
		return providers.Info{}, err
	}
	created, err := p.api.Create(ctx, body)
	err = classify(err, "")
	if err == nil && !idPattern.MatchString(created.ID) {
		err = hosted.Mismatch("")
	}
	if err == nil {
		return p.describe(created), nil
	}
	// There is no idempotency key, but the name is unique to this try. Not finding it proves nothing.
	if !providers.NoEffect(err) {
		found, lookupErr := p.api.Get(ctx, body.Name)
		if lookupErr == nil && found.Name == body.Name && providerkit.HasLabels(found.Labels, body.Labels) {
			return p.describe(found), nil
		}
	}
	return providers.Info{}, err
}

// classify reads a control-plane failure. Only the text tells a quota from bad input, and a 404 about this
// sandbox from one about a route, a region or a runner.
func classify(err error, id string) error {
	switch e := rest.Failure(err); {
	case !e.Structured:
	case e.Status == http.StatusNotFound && id != "" && e.Message == "Sandbox with ID or name "+id+" not found":
		return hosted.Refused(providers.ErrNotFound, err)
	case e.Status != http.StatusBadRequest:
	case e.Mentions("failed to start"): // said after the record exists
		return &providers.Error{Err: err}
	case e.Mentions("limit exceeded", "quota exceeded", "no available runners"):
		return hosted.Refused(providers.ErrCapacity, err)
	}
	return hosted.Classify(err)
}

var imagePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/:@-]*$`)

func (p *Provider) newSandbox(spec providers.Spec) (wire.NewSandbox, error) {
	options, err := hosted.Options[Options](spec)
	if err := cmp.Or(err, spec.Validate(), options.validate(spec)); err != nil {
		return wire.NewSandbox{}, err
	}
	body := wire.NewSandbox{
		Name:            "sandbind-" + cmp.Or(spec.Token, random.Hex(16)),
		Snapshot:        spec.Template,
		Env:             spec.Env,
		Labels:          hosted.Metadata(spec),
		CPU:             options.CPU,
		Memory:          options.MemoryGB,
		Disk:            options.DiskGB,
		Public:          options.PublicPorts,
		Target:          cmp.Or(options.Target, p.cfg.Target),
		NetworkBlockAll: spec.Network.Block,
		AutoArchive:     minutes(options.ArchiveAfter),
		AutoDelete:      -1,
	}
	if spec.IdleTimeout > 0 {
		body.AutoStop = max(2, minutes(spec.IdleTimeout)) // the proxy reports activity only every 50 s
	}
	if options.Image != "" {
		body.BuildInfo = &wire.BuildInfo{Dockerfile: "FROM " + options.Image + "\n"}
	}
	body.NetworkAllow, body.DomainAllow, err = allowLists(spec.Network.Allow)
	if body.DomainAllow != "" && !p.cfg.EnforcesDomains {
		err = providerkit.Invalid(
			"a self-hosted Daytona may accept an allow list of domains and leave the network open: " +
				"allow IPv4 ranges instead, or see Config.EnforcesDomains",
		)
	}
	return body, err
}

func (o Options) validate(spec providers.Spec) error {
	defaultSnapshot := o.Image == "" && spec.Template == ""
	var problem string
	switch {
	case o.Image != "" && spec.Template != "":
		problem = "both a Template and an Image are set"
	case o.Image != "" && !imagePattern.MatchString(o.Image):
		problem = "the Image is not an image reference"
	case min(o.CPU, o.MemoryGB, o.DiskGB, o.GPU) < 0 || o.ArchiveAfter < 0:
		problem = "a resource or ArchiveAfter is negative"
	case o.GPU > 0:
		problem = "Daytona makes a sandbox with a GPU ephemeral, so its first stop would delete its files"
	case o.User != "" && (o.User != "daytona" || !defaultSnapshot):
		problem = "Daytona ignores Options.User: name the user with USER in the image, or in the snapshot's"
	case o.Image == "" && max(o.CPU, o.MemoryGB, o.DiskGB) > 0:
		problem = "resources need an Image: a snapshot has its own"
	default:
		return nil
	}
	return providerkit.Invalid("%s", problem)
}

func allowLists(allow []string) (ranges, domains string, err error) {
	const maxAllowed = 10
	var rangeList, domainList []string
	for _, destination := range allow {
		prefix, isRange := hosted.ParseRange(destination)
		switch {
		case isRange && prefix.Addr().Is4():
			rangeList = append(rangeList, prefix.String())
		case strings.ContainsAny(destination, ":/"):
			return "", "", providerkit.Invalid("%q is neither a domain nor an IPv4 range", destination)
		default:
			domainList = append(domainList, destination)
		}
	}
	if len(rangeList) > 0 && len(domainList) > 0 {
		return "", "", providerkit.Invalid("Daytona allows either ranges or domains, and not both")
	}
	if len(rangeList) > maxAllowed || len(domainList) > maxAllowed {
		return "", "", providerkit.Invalid("at most %d ranges or domains can be allowed", maxAllowed)
	}
	return strings.Join(rangeList, ","), strings.Join(domainList, ","), nil
}

func minutes(d time.Duration) int { return int((d + time.Minute - 1) / time.Minute) }
