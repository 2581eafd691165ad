package adaptertest

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/daytona/daytonatest"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/e2b/e2btest"
	"github.com/sandbind/sandbind/providers/httpfault"
)

const otherAccount = "33333333-3333-4333-8333-333333333333"

// habits is what the two emulators' configs have in common.
type habits struct {
	transition, listDelay time.Duration
	maxRunning, rateLimit int
	legacy                bool
	home, shell           string
	diskSize              int64
	unchecked             bool // skip the check against the OpenAPI files, which holds whole bodies in memory
	stall                 time.Duration
	daemonURL             string // a real daemon to use instead of the emulator's
}

type emulated interface {
	SetKey(key, account string)
	Advance(time.Duration)
	Sandboxes() []string
	Remove(id string)
}

// service is one running emulator, and the paths that tests script faults on.
type service struct {
	emulated
	faults                *httpfault.Script
	url, key, account     string
	client                func(key string) providers.Provider
	provider              providers.Provider
	createPath, execPath  string
	notFound, rateLimited func(id string) httpfault.Fault
}

var services = map[string]func(testing.TB, habits) *service{"e2b": startE2B, "daytona": startDaytona}

func onBoth(t *testing.T, h habits, test func(*testing.T, *service)) {
	for name, start := range services {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t, h))
		})
	}
}

func startE2B(t testing.TB, h habits) *service {
	NeedBubblewrap(t)
	srv := Must(e2btest.New(e2btest.Config{
		PauseTime:  h.transition,
		ListDelay:  h.listDelay,
		PageSize:   2,
		MaxRunning: h.maxRunning,
		RateLimit:  h.rateLimit,
		Legacy:     h.legacy,
		Home:       h.home,
		Shell:      h.shell,
		DiskSize:   h.diskSize,
	}))(t)
	t.Cleanup(func() { OK(t, srv.Close()) })
	s := &service{
		emulated:   srv,
		faults:     &srv.Faults,
		url:        srv.URL,
		key:        e2btest.APIKey,
		account:    e2btest.TeamID,
		createPath: "/sandboxes",
		execPath:   "/Start",
	}
	s.client = func(key string) providers.Provider {
		cfg := srv.ClientConfig()
		cfg.APIKey, cfg.HTTPClient, cfg.StallTimeout = key, checkedClient(t, h), h.stall
		if h.legacy {
			cfg.SandboxURL, cfg.GatewayURL = "", srv.URL
		}
		if h.daemonURL != "" {
			cfg.SandboxURL = h.daemonURL
		}
		return Must(e2b.New(cfg))(t)
	}
	s.notFound = func(id string) httpfault.Fault {
		return reply(
			id,
			404,
			`{"code":404,"message":"Sandbox \"`+id+`\" doesn't exist or you don't have access to it"}`,
		)
	}
	s.rateLimited = func(seconds string) httpfault.Fault {
		return httpfault.Fault{Status: 429, Header: http.Header{"Retry-After": {seconds}, injected: {"yes"}}}
	}
	s.provider = s.client(s.key)
	return s
}

func startDaytona(t testing.TB, h habits) *service {
	NeedBubblewrap(t)
	srv := Must(daytonatest.New(daytonatest.Config{
		TransitionTime: h.transition,
		ListDelay:      h.listDelay,
		PageSize:       2,
		MaxRunning:     h.maxRunning,
		RateLimit:      h.rateLimit,
		Legacy:         h.legacy,
		Home:           h.home,
		Shell:          h.shell,
		DiskSize:       h.diskSize,
	}))(t)
	t.Cleanup(func() { OK(t, srv.Close()) })
	s := &service{
		emulated:   srv,
		faults:     &srv.Faults,
		url:        srv.URL,
		key:        daytonatest.APIKey,
		account:    daytonatest.OrganizationID,
		createPath: "/sandbox",
		execPath:   "/execute",
	}
	s.client = func(key string) providers.Provider {
		cfg := srv.ClientConfig()
		cfg.APIKey, cfg.HTTPClient, cfg.StallTimeout = key, checkedClient(t, h), h.stall
		if h.daemonURL != "" {
			cfg.HTTPClient = toolboxAt(t, h.daemonURL)
		}
		return Must(daytona.New(cfg))(t)
	}
	s.notFound = func(id string) httpfault.Fault {
		return reply(id, 404, `{"statusCode":404,"message":"Sandbox with ID or name `+id+` not found"}`)
	}
	s.rateLimited = func(seconds string) httpfault.Fault {
		return httpfault.Fault{
			Status: 429,
			Header: http.Header{"Retry-After-Sandbox-Create": {seconds}, injected: {"yes"}},
		}
	}
	s.provider = s.client(s.key)
	return s
}

// injected marks a scripted reply, which no OpenAPI file has to allow.
const injected = "X-Injected"

func reply(path string, status int, body string) httpfault.Fault {
	return httpfault.Fault{Path: path, Status: status, Body: body, Header: http.Header{injected: {"yes"}}}
}

func once(f httpfault.Fault) httpfault.Fault {
	f.Times = 1
	return f
}

func (s *service) sandbox(t testing.TB) providers.Sandbox { return s.sandboxFrom(t, providers.Spec{}) }

func (s *service) sandboxFrom(t testing.TB, spec providers.Spec) providers.Sandbox {
	return Must(s.provider.Connect(t.Context(), Must(s.provider.Create(t.Context(), spec))(t).ID))(t)
}

func shell(t testing.TB, s providers.Sandbox, line string) string {
	t.Helper()
	var out strings.Builder
	if result := Must(
		s.Exec(t.Context(), providers.Command{Shell: line, Stdout: &out, Stderr: &out}),
	)(t); result.ExitCode != 0 {
		t.Fatalf("%s: exit code %d: %s", line, result.ExitCode, &out)
	}
	return out.String()
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// material returns the path of one of the makers' files, which this project does not ship, or skips the test.
func material(t testing.TB, name string) string {
	t.Helper()
	if !haveMaterial() {
		t.Skip("SANDBIND_TEST_MATERIAL does not name a folder with the makers' OpenAPI files and recordings")
	}
	return filepath.Join(os.Getenv("SANDBIND_TEST_MATERIAL"), name)
}

func haveMaterial() bool {
	info, err := os.Stat(os.Getenv("SANDBIND_TEST_MATERIAL"))
	return err == nil && info.IsDir()
}
