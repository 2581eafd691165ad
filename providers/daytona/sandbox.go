package daytona

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

type sandbox struct {
	provider *Provider
	toolbox  *wire.Toolbox
	id       string
	workdir  string
	home     string
	public   bool
}

func (p *Provider) open(ctx context.Context, started wire.Sandbox) (_ *sandbox, err error) {
	if err := checkDaemonVersion(started.DaemonVersion); err != nil {
		return nil, err
	}
	proxy := started.ToolboxProxyURL
	if proxy == "" {
		proxy, err = p.api.ToolboxURL(ctx, started.ID)
		if err != nil {
			return nil, hosted.Classify(err)
		}
	}
	proxy, err = rest.BaseURL("the toolbox's address", proxy)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(p.cfg.APIURL, "https:") && !strings.HasPrefix(proxy, "https:") {
		return nil, errors.New("the toolbox's address is not https, and it would be sent the key")
	}
	s := &sandbox{provider: p, toolbox: p.api.Toolbox(proxy, started.ID), id: started.ID, public: started.Public}
	if err := p.api.Touch(ctx, s.id); err != nil {
		return nil, hosted.Classify(err)
	}
	// The daemon, and the proxy's knowledge of it, may come up a moment after the sandbox.
	var failure error
	err = hosted.Poll(ctx, 15*time.Second, "its daemon", func() (bool, error) {
		failure = s.findFolders(ctx)
		status := rest.Failure(failure).Status
		return status != http.StatusBadGateway && status != http.StatusBadRequest, nil
	})
	return s, cmp.Or(failure, err)
}

func (s *sandbox) findFolders(ctx context.Context) error {
	homeDone := make(chan error, 1)
	go func() {
		home, err := s.toolbox.HomeDir(ctx)
		s.home = home
		homeDone <- err
	}()
	workdir, err := s.toolbox.WorkDir(ctx)
	homeErr := <-homeDone
	err = cmp.Or(err, homeErr)
	if err == nil && (!path.IsAbs(workdir) || !path.IsAbs(s.home)) {
		err = errors.New("the daemon did not tell its working directory and its home")
	}
	s.workdir = path.Clean(workdir)
	return err
}

func (s *sandbox) ID() string      { return s.id }
func (s *sandbox) Workdir() string { return s.workdir }

func (s *sandbox) As(target any) bool {
	return providerkit.As[providers.Ports](target, s) || providerkit.As[providers.Reserved](target, s)
}

func (s *sandbox) ReservedPaths() []string { return []string{path.Join(s.home, ".daytona")} }

// signedURLLife is the longest that the service allows.
const signedURLLife = 24 * time.Hour

func (s *sandbox) PortURL(ctx context.Context, port int) (endpoint providers.Endpoint, err error) {
	defer providerkit.Describe(ctx, &err, "daytona: port", s.id)
	if err := providerkit.CheckPort(port); err != nil {
		return providers.Endpoint{}, err
	}
	if slices.Contains(daemonPorts, port) {
		return providers.Endpoint{}, providerkit.Invalid("port %d is the daemon's own", port)
	}
	var preview wire.Preview
	if s.public {
		preview, err = s.provider.api.Preview(ctx, s.id, port)
	} else {
		endpoint.ExpiresAt = time.Now().Add(signedURLLife)
		preview, err = s.provider.api.SignedPreview(ctx, s.id, port, signedURLLife)
	}
	err = classify(err, s.id)
	if err == nil && preview.SandboxID != s.id {
		err = hosted.Mismatch(preview.SandboxID)
	}
	if err != nil {
		return providers.Endpoint{}, hosted.MarkNoEffect(err)
	}
	endpoint.URL = preview.URL
	endpoint.Transport = s.provider.client.Transport()
	// Without this header, browsers get Daytona's warning page on the lower tiers.
	endpoint.Header = map[string]string{"X-Daytona-Skip-Preview-Warning": "true"}
	// A self-hosted server's previews are under localhost, which browsers resolve and many systems do not.
	if address, err := url.Parse(preview.URL); err == nil && strings.HasSuffix(address.Hostname(), ".localhost") {
		address.Host = "localhost" + strings.TrimPrefix(address.Host, address.Hostname())
		endpoint.Transport = s.provider.client.Through(address, nil)
	}
	return endpoint, nil
}

func (s *sandbox) KeepAlive(ctx context.Context) (err error) {
	defer providerkit.Describe(ctx, &err, "daytona: keep alive", s.id)
	err = s.provider.api.Touch(ctx, s.id)
	if errors.Is(classify(err, s.id), providers.ErrNotFound) {
		return hosted.Refused(providers.ErrNotRunning, err) // only a read of the sandbox may say more
	}
	return hosted.Classify(err)
}

// classify reads a failure from the toolbox. No status there proves a sandbox's state: a stopped one gives
// 400, an archived one 404 and a deleted one 401. Older daemons give their own errors no body, so short of
// a clear code the control plane is asked.
func (s *sandbox) classify(ctx context.Context, err error) error {
	e, ok := errors.AsType[*rest.Error](err)
	switch {
	case !ok:
		return err
	case e.Code == "FILE_NOT_FOUND":
		return hosted.Refused(fs.ErrNotExist, err)
	case e.Code == "INVALID_FILE_PATH":
		return hosted.Refused(providers.ErrInvalid, err)
	case e.Unsent, e.Status == http.StatusTooManyRequests:
		return hosted.Classify(err)
	}
	undelivered := refusedByProxy(e)
	ifRunning := providers.ErrUnavailable
	switch {
	case undelivered:
	case e.Status == http.StatusNotFound && e.Message == "":
		undelivered = true
		ifRunning = fs.ErrNotExist
	case e.Status == http.StatusForbidden:
		ifRunning = fs.ErrPermission
	case e.Status == http.StatusBadRequest && hosted.FileErrorKind(e.Verbatim()) != nil:
		ifRunning = hosted.FileErrorKind(e.Verbatim())
	case e.Status == http.StatusBadRequest && (e.Message == "" || e.Structured || e.Mentions("directory")):
		ifRunning = providers.ErrInvalid
	}
	return hosted.Explain(ctx, s.provider, s.id, err, undelivered && !e.Repeated, ifRunning)
}

// refusedByProxy reports whether the proxy or the runner refused a request, so that the daemon never saw it.
func refusedByProxy(e *rest.Error) bool {
	return (e.Structured && e.Status == http.StatusUnauthorized) ||
		e.Says(http.StatusBadRequest, "no IP address found", "failed to get runner info") ||
		e.Says(http.StatusNotFound, "container not found")
}

// run is a [hosted.Runner].
func (s *sandbox) run(ctx context.Context, p shell.Program) (int, string, error) {
	j := job{shell.NewTag()}
	printed, err := s.toolbox.Execute(ctx, wire.Script{Text: j.withEndMark(p)})
	if err != nil {
		return 0, "", s.classify(ctx, err)
	}
	return j.cutEndMark(printed)
}
