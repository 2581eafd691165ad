// Package e2b is the provider for E2B, and for self-hosted and compatible servers.
//
// It has been tested against an emulator, E2B's OpenAPI files and recordings of E2B's in-sandbox daemon,
// and not against the hosted service.
//
// Spec.Template is a template's or a snapshot's ID, and by default "base". Spec.IdleTimeout is E2B's timeout, with
// autoPause, and must be within your plan's maximum. Labels are metadata, and so are annotations, under
// "annotation.NAME". A sandbox without the metadata sandbind.template-user, such as an imported one, runs commands as
// "user". So does one whose daemon, envd, is older than 0.4.0.
//
// Create and Connect use the v2 routes, or the unversioned ones on a server that lacks those. A command is one streamed
// request. With envd before 0.5.2, its stdin is first uploaded to the disk. The daemon does file calls as root, so they
// can read what commands cannot, and make a folder where commands cannot. Write ends as the commands' user.
//
// Only a 404 from the control plane that names this very sandbox counts as not found. A create or a command that may
// have been sent is never sent again. Other calls are tried up to four times, and a rate limit is waited out for up to
// 10 s. A reply is limited to 16 MiB.
package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

// Config sets up a [Provider]. With E2B_API_KEY in the environment, the zero Config works.
type Config struct {
	// APIKey defaults to E2B_API_KEY. It is sent only to the control plane.
	APIKey string
	// Domain defaults to E2B_DOMAIN, and then to e2b.app.
	Domain string
	// APIURL is the control plane. It defaults to E2B_API_URL, and then to https://api.<Domain>.
	APIURL string
	// SandboxURL is one address for every sandbox's daemon, which routes by header. It defaults to
	// E2B_SANDBOX_URL, and then to an address under Domain.
	SandboxURL string
	// GatewayURL is instead for a proxy that routes by Host, as CubeSandbox's does. Requests go to it
	// with the sandbox's own name as their Host.
	GatewayURL string
	// TeamID names the account, and is checked where the server can tell. By default it is asked of the
	// server, and failing that a digest of the key stands in.
	TeamID string
	// User runs commands and owns uploads. By default the template decides.
	User string
	// HTTPClient supplies the transport. Its Timeout and its redirect policy are not used.
	HTTPClient *http.Client
	// StallTimeout is how long a request may go without progress: at least 2 s, and by default 90 s.
	StallTimeout time.Duration
	// Logger gets one warning if the server leaves ports public that should be private. The default is slog.Default.
	Logger *slog.Logger
}

// Options holds E2B's own settings, for Spec.Options. CPU and memory belong to the template.
type Options struct {
	// DenyOut lists IP addresses and CIDR ranges that the sandbox cannot reach. What Network.Allow lists wins
	// over it, so it is refused beside a range that it overlaps, and beside any domain. A /0 range is exempt.
	DenyOut []string
	// PrivatePorts has no effect: ports need the header that [providers.Ports] returns, unless PublicPorts is set.
	PrivatePorts bool
	// PublicPorts lets anybody who knows the sandbox's ID reach its ports, and so, on the template
	// code-interpreter-v1, run code as root.
	PublicPorts bool
	// DiskOnly keeps no memory across a suspend, so processes end, and Spec.Env may be lost.
	DiskOnly bool
}

// Provider is a [providers.Provider] on E2B. Make one with [New].
type Provider struct {
	cfg      *Config
	client   *rest.Client
	api      *wire.API
	account  hosted.Account
	warnOnce sync.Once
}

var _ providers.Provider = (*Provider)(nil)

const hostedDomain = "e2b.app"

var domainPattern = regexp.MustCompile(`^[A-Za-z0-9.-]+(:\d+)?$`)

// New checks cfg and returns a provider. It makes no request.
func New(cfg Config) (*Provider, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("e2b: %w", err)
	}
	client := rest.New(cfg.HTTPClient, cfg.StallTimeout, cfg.APIKey)
	return &Provider{cfg: &cfg, client: client, api: wire.NewAPI(client, cfg.APIURL, cfg.APIKey)}, nil
}

func (c *Config) complete() (err error) {
	c.APIKey, err = rest.Credential("APIKey (E2B_API_KEY)", cmp.Or(c.APIKey, os.Getenv("E2B_API_KEY")))
	if err != nil {
		return err
	}
	c.Domain = cmp.Or(c.Domain, os.Getenv("E2B_DOMAIN"), hostedDomain)
	if !domainPattern.MatchString(c.Domain) {
		return errors.New("the Domain (E2B_DOMAIN) is not a host name")
	}
	apiURL := cmp.Or(c.APIURL, os.Getenv("E2B_API_URL"), "https://api."+c.Domain)
	c.APIURL, err = rest.BaseURL("APIURL (E2B_API_URL)", apiURL)
	if err != nil {
		return err
	}
	switch sandboxURL := cmp.Or(c.SandboxURL, os.Getenv("E2B_SANDBOX_URL")); {
	case c.GatewayURL != "" && c.SandboxURL != "":
		return errors.New("both SandboxURL and GatewayURL are set")
	case c.GatewayURL != "":
		c.GatewayURL, err = rest.BaseURL("GatewayURL", c.GatewayURL)
	case sandboxURL != "":
		c.SandboxURL, err = rest.BaseURL("SandboxURL (E2B_SANDBOX_URL)", sandboxURL)
	}
	if c.StallTimeout != 0 && c.StallTimeout < 2*time.Second {
		return errors.New("StallTimeout is under 2 s")
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return err
}

// Identity implements [providers.Provider].
func (p *Provider) Identity(ctx context.Context) (_ providers.Identity, err error) {
	defer providerkit.Describe(ctx, &err, "e2b: identity", "")
	return p.account.Identity(ctx, "e2b", p.cfg.APIURL, p.cfg.APIKey, p.findTeam)
}

var ownTeamPattern = regexp.MustCompile(`^You \(([0-9a-fA-F-]{36})\)`)

// findTeam returns the key's team. The API has no call for that, but it refuses a request for another team's
// metrics with a message that names the key's own.
func (p *Provider) findTeam(ctx context.Context) (string, error) {
	named := strings.ToLower(p.cfg.TeamID)
	err := p.api.CheckTeam(ctx, cmp.Or(named, "00000000-0000-0000-0000-000000000000"))
	if err == nil {
		return named, nil
	}
	failure := rest.Failure(err)
	switch own := ownTeamPattern.FindStringSubmatch(failure.Message); {
	case failure.Status == http.StatusForbidden && named != "":
		return "", providerkit.Refuse(providers.ErrUnauthorized, "the key is not of team %q: %w", named, err)
	case failure.Status == http.StatusForbidden && own != nil:
		return strings.ToLower(own[1]), nil
	case named != "" && failure.Says(http.StatusInternalServerError, "team metrics"):
		return named, nil // the metrics are read only once the team has passed
	case failure.Status == http.StatusForbidden:
		return named, nil
	case failure.Status == http.StatusNotImplemented, wire.UnknownRoute(failure): // the server cannot tell
		return named, nil
	}
	return "", hosted.Classify(err)
}
