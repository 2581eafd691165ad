// Package daytona is the provider for Daytona, hosted or self-hosted.
//
// It has been tested against an emulator, Daytona's OpenAPI files and recordings of Daytona's in-sandbox
// daemon, and not against the hosted service. It is for Daytona's first platform, whose API is called v0.
//
// Spec.IdleTimeout is autoStopInterval, which is at least 2 minutes, and auto-delete is turned off. Annotations are
// labels, under "annotation.NAME". The key also goes to the toolbox address that the API names, which must be https if
// the API is. A port's URL is signed, is a secret, and lasts 24 hours. The daemon's own ports, 2280, 22220, 22222 and
// 33333, are refused. Retries and the limit on replies are as in package e2b.
//
// A sandbox is lost only when its state is an unrecoverable error whose reason is exactly the runner's message for this
// ID's missing container. Any other error state is [providers.Broken]. No answer from the toolbox proves a sandbox's
// state, so an unclear one costs a request to the control plane.
//
// # Commands
//
// The daemon has no argument list, stdin, separate streams or kill, and its logs change bytes. So a command's streams
// go through files in /dev/shm, or in /tmp if that is full: at most 6 MiB of each output stream at a time, and 8 MiB of
// input. A short command is one request. After 250 ms the provider also polls, every 50 ms to 1 s, which goes on
// working if the first request is cut. The first 48 KiB of stdin cost no request, and each further 4 MiB costs two.
//
// A command fails with [providers.ErrCapacity] if /dev/shm fills up while it runs. It also fails if it removes the
// hidden files there, or kills the dd that carries its output. A command whose output is not being fetched waits, as on
// a full pipe. If your process has died, that lasts until the sandbox stops. Stopping what runs as root needs sudo.
//
// The daemon runs each request in zsh or bash, which the provider keeps from reading ~/.zshenv and BASH_ENV. Daemons
// before 0.167 read those all the same, so there an exit in one makes calls fail.
package daytona

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

// Config sets up a [Provider]. With DAYTONA_API_KEY in the environment, the zero Config works.
type Config struct {
	// APIKey defaults to DAYTONA_API_KEY. It needs the permissions to write and to delete sandboxes.
	APIKey string
	// JWT and OrganizationID stand in for an API key. They default to DAYTONA_JWT_TOKEN and
	// DAYTONA_ORGANIZATION_ID.
	JWT, OrganizationID string
	// APIURL includes the /api. It defaults to DAYTONA_API_URL, then to DAYTONA_SERVER_URL, and then to
	// https://app.daytona.io/api.
	APIURL string
	// Target is the region for new sandboxes. It defaults to DAYTONA_TARGET, and then to the organization's.
	Target string
	// HTTPClient supplies the transport. Its Timeout and its redirect policy are not used.
	HTTPClient *http.Client
	// StallTimeout is how long a request may go without progress: at least 2 s, and by default 90 s.
	StallTimeout time.Duration
	// MaxOutput, if set, is how many bytes a command may write to each stream before it is killed.
	MaxOutput int64
	// EnforcesDomains says that a self-hosted server applies an allow list of domains. Without it such a list is
	// refused there, because the open-source runner accepts one and leaves the network open.
	EnforcesDomains bool
}

// Options holds Daytona's own settings, for Spec.Options. Spec.Template names a snapshot.
type Options struct {
	// Image is a container image to start from, instead of a snapshot.
	Image string
	// CPU, MemoryGB and DiskGB need an Image, since a snapshot has its own.
	CPU, MemoryGB, DiskGB int
	// GPU is refused: Daytona makes a sandbox with a GPU ephemeral, so its first stop would delete its files.
	GPU int
	// Target overrides the Config's region.
	Target string
	// User is refused, unless it is the default snapshot's own "daytona": Daytona ignores it, and runs
	// commands as the USER of the image.
	User string
	// PublicPorts opens the sandbox's ports to anybody who has their URL.
	PublicPorts bool
	// ArchiveAfter is how long a stopped sandbox waits to be archived, which frees its disk quota and
	// slows its next start. The default is Daytona's, 7 days.
	ArchiveAfter time.Duration
}

// Provider is a [providers.Provider] on Daytona. Make one with [New].
type Provider struct {
	cfg     *Config
	client  *rest.Client
	api     *wire.API
	account hosted.Account
}

var _ providers.Provider = (*Provider)(nil)

const hostedAPI = "https://app.daytona.io/api"

// New checks cfg and returns a provider. It makes no request.
func New(cfg Config) (*Provider, error) {
	if err := cfg.complete(); err != nil {
		return nil, fmt.Errorf("daytona: %w", err)
	}
	token := cmp.Or(cfg.APIKey, cfg.JWT)
	client := rest.New(cfg.HTTPClient, cfg.StallTimeout, token)
	return &Provider{cfg: &cfg, client: client, api: wire.NewAPI(client, cfg.APIURL, token, cfg.OrganizationID)}, nil
}

// completeCredentials leaves either an API key, or a JWT and an organization.
func (c *Config) completeCredentials() (err error) {
	if c.APIKey == "" && c.JWT == "" {
		c.APIKey = os.Getenv("DAYTONA_API_KEY")
		c.JWT = os.Getenv("DAYTONA_JWT_TOKEN")
	}
	if c.APIKey != "" || c.JWT == "" {
		// A key is tied to its organization, and the server does not check one that is named.
		c.JWT = ""
		c.OrganizationID = ""
		c.APIKey, err = rest.Credential("APIKey (DAYTONA_API_KEY)", c.APIKey)
		return err
	}
	c.JWT, err = rest.Credential("JWT (DAYTONA_JWT_TOKEN)", c.JWT)
	if err != nil {
		return err
	}
	organization := cmp.Or(c.OrganizationID, os.Getenv("DAYTONA_ORGANIZATION_ID"))
	c.OrganizationID, err = rest.Credential("OrganizationID (DAYTONA_ORGANIZATION_ID)", organization)
	return err
}

// complete fills in the defaults, and checks the result.
func (c *Config) complete() (err error) {
	if err := c.completeCredentials(); err != nil {
		return err
	}
	stallTooShort := c.StallTimeout != 0 && c.StallTimeout < 2*time.Second
	if stallTooShort || c.MaxOutput < 0 {
		return errors.New("StallTimeout is under 2 s, or MaxOutput is negative")
	}
	c.Target = cmp.Or(c.Target, os.Getenv("DAYTONA_TARGET"))
	address := cmp.Or(c.APIURL, os.Getenv("DAYTONA_API_URL"), os.Getenv("DAYTONA_SERVER_URL"), hostedAPI)
	c.APIURL, err = rest.BaseURL("APIURL (DAYTONA_API_URL)", address)
	c.EnforcesDomains = c.EnforcesDomains || c.APIURL == hostedAPI
	return err
}

// Identity implements [providers.Provider]. The account is the organization. An older server tells it only
// through a sandbox, so while there is none a digest of the key stands in.
func (p *Provider) Identity(ctx context.Context) (_ providers.Identity, err error) {
	defer providerkit.Describe(ctx, &err, "daytona: identity", "")
	return p.account.Identity(ctx, "daytona", p.cfg.APIURL, p.cfg.APIKey, p.findOrganization)
}

func (p *Provider) findOrganization(ctx context.Context) (string, error) {
	if p.cfg.JWT == "" {
		id, err := p.api.KeyOrganization(ctx)
		failed := err != nil && rest.Failure(err).Status != http.StatusNotFound
		if id != "" || failed {
			return id, hosted.Classify(err)
		}
	}
	page, err := p.api.List(ctx, nil, 1, "")
	if err != nil || len(page.Items) == 0 {
		return p.cfg.OrganizationID, hosted.Classify(err)
	}
	return page.Items[0].OrganizationID, nil
}
