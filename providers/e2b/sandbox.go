package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

type sandbox struct {
	provider     *Provider
	envd         *wire.Envd
	domain       string
	workdir      string
	idleSeconds  int
	trafficToken string
	// closesStdin means that the daemon is new enough to end a command's stdin.
	closesStdin bool
}

func (p *Provider) open(ctx context.Context, connected wire.Sandbox, idleSeconds int, templateUser bool) (*sandbox, error) {
	s := &sandbox{
		provider: p, domain: cmp.Or(connected.Domain, p.cfg.Domain), idleSeconds: idleSeconds, trafficToken: connected.TrafficToken,
		envd: &wire.Envd{Client: p.client, SandboxID: connected.ID, AccessToken: connected.AccessToken, User: p.cfg.User},
	}
	if !domainPattern.MatchString(s.domain) {
		return nil, errors.New("the sandbox's domain is not a host name")
	}
	version := make([]int, 3)
	_, _ = fmt.Sscanf(connected.EnvdVersion, "%d.%d.%d", &version[0], &version[1], &version[2]) // unreadable is old
	s.closesStdin = slices.Compare(version, []int{0, 5, 2}) >= 0
	// An older daemon has no default user.
	if !templateUser || slices.Compare(version, []int{0, 4, 0}) < 0 {
		s.envd.User = cmp.Or(s.envd.User, "user")
	}
	switch host := wire.EnvdPort + "-" + connected.ID + "." + s.domain; {
	case p.cfg.GatewayURL != "":
		s.envd.URL = p.cfg.GatewayURL
		s.envd.Host = host
	case p.cfg.SandboxURL != "":
		s.envd.URL = p.cfg.SandboxURL
	case s.domain == hostedDomain:
		s.envd.URL = "https://sandbox." + hostedDomain // one host, so connections are shared
	default:
		s.envd.URL = "https://" + host
	}
	// The sandbox has just been resumed, and the proxy may learn of that a moment late.
	var failure error
	err := hosted.Poll(ctx, transitionPatience/8, "its daemon", func() (bool, error) {
		var entry wire.Entry
		entry, failure = s.envd.Stat(ctx, "")
		s.workdir = path.Clean(entry.Path)
		return rest.Failure(failure).Status != http.StatusBadGateway, nil
	})
	if err = cmp.Or(failure, err); err == nil && !path.IsAbs(s.workdir) {
		err = errors.New("the daemon did not tell its working directory")
	}
	return s, err
}

func (s *sandbox) ID() string         { return s.envd.SandboxID }
func (s *sandbox) Workdir() string    { return s.workdir }
func (s *sandbox) As(target any) bool { return providerkit.As[providers.Ports](target, s) }

func (s *sandbox) PortURL(ctx context.Context, port int) (providers.Endpoint, error) {
	if err := cmp.Or(providerkit.Live(ctx), providerkit.CheckPort(port)); err != nil {
		return providers.Endpoint{}, providerkit.BlameCaller(ctx, err)
	}
	address := url.URL{Scheme: "https", Host: fmt.Sprintf("%d-%s.%s", port, s.ID(), s.domain)}
	endpoint := providers.Endpoint{Transport: s.provider.client.Transport()}
	if gateway, err := url.Parse(cmp.Or(s.provider.cfg.GatewayURL, s.provider.cfg.SandboxURL)); err == nil && gateway.Host != "" {
		if s.provider.cfg.GatewayURL != "" {
			address.Scheme = gateway.Scheme
		}
		endpoint.Transport = s.provider.client.Through(gateway, http.Header{"E2b-Sandbox-Id": {s.ID()}, "E2b-Sandbox-Port": {strconv.Itoa(port)}})
	}
	endpoint.URL = address.String()
	if s.trafficToken != "" {
		endpoint.Header = map[string]string{"E2b-Traffic-Access-Token": s.trafficToken}
	}
	return endpoint, nil
}

func (s *sandbox) KeepAlive(ctx context.Context) (err error) {
	defer providerkit.Describe(ctx, &err, "e2b: keep alive", s.ID())
	err = s.provider.api.Extend(ctx, s.ID(), s.idleSeconds)
	// This call says "does not exist" of a paused sandbox too.
	if errors.Is(classify(err, s.ID()), providers.ErrNotFound) || inTransition(err) {
		return hosted.Refused(providers.ErrNotRunning, err)
	}
	return hosted.Classify(err)
}

// classify reads a failure from the daemon, or from the proxy in front of it. The daemon's RPC errors have
// a code that is a word; the proxy's have a number.
func (s *sandbox) classify(ctx context.Context, err error) error {
	e, ok := errors.AsType[*rest.Error](err)
	switch {
	case !ok:
		return err
	case e.Code == "not_found":
		return hosted.Refused(fs.ErrNotExist, err)
	case e.Code == "permission_denied":
		return hosted.Refused(fs.ErrPermission, err)
	case e.Code == "invalid_argument", e.Code == "unauthenticated", e.Status == http.StatusUnauthorized && e.Mentions("looking up user"),
		e.Status == http.StatusBadRequest && e.Structured,
		e.Status == http.StatusInternalServerError && e.Structured && e.Mentions(": not a directory", "path is a file"):
		return hosted.Refused(providers.ErrInvalid, err) // "unauthenticated" is an unknown user, not a bad token
	case e.Status == http.StatusInsufficientStorage:
		return &providers.Error{Kind: providers.ErrCapacity, Err: err}
	case e.Structured && (e.Status == http.StatusInternalServerError || e.Code == "internal") && hosted.FileErrorKind(e.Verbatim()) != nil:
		return &providers.Error{Kind: hosted.FileErrorKind(e.Verbatim()), Err: err}
	case e.Unsent, e.Status == http.StatusUnauthorized, e.Status == http.StatusTooManyRequests:
		return hosted.Classify(err)
	}
	undelivered := e.Structured && e.Code == "" &&
		(e.Status == http.StatusBadGateway && e.Mentions("sandbox was not found") || e.Status == http.StatusConflict)
	return hosted.Explain(ctx, s.provider, s.ID(), err, undelivered, providers.ErrUnavailable)
}
