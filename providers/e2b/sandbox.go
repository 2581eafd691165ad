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

func (p *Provider) open(
	ctx context.Context,
	connected wire.Sandbox,
	idleSeconds int,
	templateUser bool,
) (*sandbox, error) {
	s := &sandbox{
		provider:     p,
		domain:       cmp.Or(connected.Domain, p.cfg.Domain),
		idleSeconds:  idleSeconds,
		trafficToken: connected.TrafficToken,
		envd: &wire.Envd{
			Client:      p.client,
			SandboxID:   connected.ID,
			AccessToken: connected.AccessToken,
			User:        p.cfg.User,
		},
	}
	if !domainPattern.MatchString(s.domain) {
		return nil, errors.New("the sandbox's domain is not a host name")
	}
	version := make([]int, 3)
	// A version that cannot be read counts as old.
	_, _ = fmt.Sscanf(connected.EnvdVersion, "%d.%d.%d", &version[0], &version[1], &version[2])
	s.closesStdin = slices.Compare(version, []int{0, 5, 2}) >= 0
	// An older daemon has no default user.
	if !templateUser || slices.Compare(version, []int{0, 4, 0}) < 0 {
		s.envd.User = cmp.Or(s.envd.User, "user")
	}
	host := wire.EnvdPort + "-" + connected.ID + "." + s.domain
	switch {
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
	return s, s.findWorkdir(ctx)
}

// findWorkdir asks the daemon for its working directory. It retries for a while, since the proxy may learn late
// that the sandbox has woken.
func (s *sandbox) findWorkdir(ctx context.Context) error {
	var failure error
	err := hosted.Poll(ctx, transitionTimeout/8, "its daemon", func() (bool, error) {
		var entry wire.Entry
		entry, failure = s.envd.Stat(ctx, "")
		s.workdir = path.Clean(entry.Path)
		return rest.Failure(failure).Status != http.StatusBadGateway, nil
	})
	if err := cmp.Or(failure, err); err != nil {
		return err
	}
	if !path.IsAbs(s.workdir) {
		return errors.New("the daemon did not tell its working directory")
	}
	return nil
}

func (s *sandbox) ID() string      { return s.envd.SandboxID }
func (s *sandbox) Workdir() string { return s.workdir }
func (s *sandbox) As(target any) bool {
	// A daemon that cannot close a stream gets all of a command's input first.
	return providerkit.As[providers.Ports](target, s) || s.closesStdin && providerkit.As[providers.Duplex](target, s)
}

func (s *sandbox) OwnLoopback() bool { return true }

func (s *sandbox) PortURL(ctx context.Context, port int) (providers.Endpoint, error) {
	if err := cmp.Or(providerkit.CheckContext(ctx), providerkit.CheckPort(port)); err != nil {
		return providers.Endpoint{}, providerkit.BlameCaller(ctx, err)
	}
	address := url.URL{Scheme: "https", Host: fmt.Sprintf("%d-%s.%s", port, s.ID(), s.domain)}
	endpoint := providers.Endpoint{Transport: s.provider.client.Transport()}
	cfg := s.provider.cfg
	if gateway, err := url.Parse(cmp.Or(cfg.GatewayURL, cfg.SandboxURL)); err == nil && gateway.Host != "" {
		if cfg.GatewayURL != "" {
			address.Scheme = gateway.Scheme
		}
		routing := http.Header{"E2b-Sandbox-Id": {s.ID()}, "E2b-Sandbox-Port": {strconv.Itoa(port)}}
		endpoint.Transport = s.provider.client.Through(gateway, routing)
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
	case isInvalidRequest(e):
		return hosted.Refused(providers.ErrInvalid, err)
	case e.Status == http.StatusInsufficientStorage:
		return &providers.Error{Kind: providers.ErrCapacity, Err: err}
	case isInternalError(e) && hosted.FileErrorKind(e.Verbatim()) != nil:
		return &providers.Error{Kind: hosted.FileErrorKind(e.Verbatim()), Err: err}
	case e.Unsent, e.Status == http.StatusUnauthorized, e.Status == http.StatusTooManyRequests:
		return hosted.Classify(err)
	}
	return hosted.Explain(ctx, s.provider, s.ID(), err, refusedByProxy(e), providers.ErrUnavailable)
}

// isInvalidRequest reports whether the daemon blamed the request's arguments, path or user.
func isInvalidRequest(e *rest.Error) bool {
	// "unauthenticated" means an unknown user, and not a bad token.
	unknownUser := e.Code == "unauthenticated" || (e.Status == http.StatusUnauthorized && e.Mentions("looking up user"))
	badArgument := e.Code == "invalid_argument" || (e.Status == http.StatusBadRequest && e.Structured)
	badPath := e.Says(http.StatusInternalServerError, ": not a directory", "path is a file")
	return unknownUser || badArgument || badPath
}

func isInternalError(e *rest.Error) bool {
	return e.Structured && (e.Status == http.StatusInternalServerError || e.Code == "internal")
}

// refusedByProxy reports whether the proxy refused a request, so that the daemon never saw it.
func refusedByProxy(e *rest.Error) bool {
	if !e.Structured || e.Code != "" {
		return false
	}
	return e.Status == http.StatusConflict || e.Says(http.StatusBadGateway, "sandbox was not found")
}
