package adaptertest

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/sandbind/sandbind/conformance"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/httpfault"
)

const basics = conformance.Suspend | conformance.Shell | conformance.Strict

func TestConformance(t *testing.T) {
	for name, start := range services {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			abilities := basics
			if _, err := exec.LookPath("/usr/bin/python3"); err == nil && HaveBubblewrap() {
				abilities |= conformance.Lasting | conformance.ServesPorts
			}
			conformance.TestProvider(t, conformance.ProviderHarness{
				Abilities: abilities | conformance.OtherAccount | conformance.Unauthorized | conformance.Unreachable | conformance.OverCapacity | conformance.LoseReply,
				New: func(t *testing.T) conformance.ProviderFixture {
					s := start(t, habits{transition: 15 * time.Millisecond, listDelay: 30 * time.Millisecond})
					gateway, full := start(t, habits{}), start(t, habits{maxRunning: 1})
					gateway.faults.Inject(reply("", 404, "<html>Sandbox not found</html>"))
					Must(full.provider.Create(t.Context(), providers.Spec{}))(t)
					s.SetKey("other-key", otherAccount)
					return conformance.ProviderFixture{
						Provider:     s.provider,
						Second:       s.client(s.key),
						OtherAccount: s.client("other-key"),
						Unauthorized: s.client("revoked-key"),
						Unreachable:  gateway.provider,
						OverCapacity: full.provider,
						LoseReply: func() {
							s.faults.Inject(httpfault.Fault{Path: s.execPath, Times: 1, AfterEffect: true})
						},
					}
				},
			})
		})
	}
}

func plainHarness(newProvider func(*testing.T) providers.Provider) conformance.ProviderHarness {
	return conformance.ProviderHarness{Abilities: basics, New: func(t *testing.T) conformance.ProviderFixture {
		p := newProvider(t)
		return conformance.ProviderFixture{Provider: p, Second: p}
	}}
}

func TestConformanceOnAnOlderE2BBehindAGateway(t *testing.T) {
	t.Parallel()
	conformance.TestProvider(t, plainHarness(func(t *testing.T) providers.Provider {
		return startE2B(t, habits{legacy: true}).provider
	}))
}

// The default is an ordinary user, with dash as /bin/sh and bash as Daytona's daemon's shell.
func TestCommandsAndFilesOnOtherSystems(t *testing.T) {
	for system, h := range map[string]habits{"root": {home: "/root"}, "dash": {shell: "dash"}, "bash": {shell: "bash"}, "zsh": {shell: "zsh"}} {
		for name, start := range services {
			// With TestConformance, the small run has each system once.
			if Scale(0, 1) == 0 && !slices.Contains([]string{"root/e2b", "bash/e2b", "zsh/daytona"}, system+"/"+name) {
				continue
			}
			t.Run(system+"/"+name, func(t *testing.T) {
				t.Parallel()
				if h.shell != "" {
					NeedProgram(t, h.shell)
				}
				h := h
				h.unchecked = true
				s := start(t, h)
				conformance.TestSandbox(t, plainHarness(func(*testing.T) providers.Provider { return s.provider }))
			})
		}
	}
}

// The emulator is the control plane here. The cases make their own folders in the real daemon's home.
func TestAgainstARealDaemon(t *testing.T) {
	for name, variable := range map[string]string{"e2b": "SANDBIND_TEST_ENVD_URL", "daytona": "SANDBIND_TEST_TOOLBOX_URL"} {
		t.Run(name, func(t *testing.T) {
			if os.Getenv(variable) == "" {
				t.Skipf("%s does not name a real daemon", variable)
			}
			testDaemonAt(t, name, os.Getenv(variable))
			t.Run("tools", func(t *testing.T) {
				testTools(t, services[name](t, habits{daemonURL: os.Getenv(variable), unchecked: true}).provider)
			})
			t.Run("offers", func(t *testing.T) {
				testOffers(
					t,
					services[name](t, habits{daemonURL: os.Getenv(variable), unchecked: true}).provider,
					name == "e2b",
				)
			})
		})
	}
}

func testDaemonAt(t *testing.T, name, address string) {
	conformance.TestSandbox(t, plainHarness(func(t *testing.T) providers.Provider {
		return services[name](t, habits{daemonURL: address, unchecked: true}).provider
	}))
}

// Another emulator's sandbox stands in for the real daemon, to show that the test above asks nothing of a
// daemon that only a control plane can give it.
func TestADaemonAloneCanPass(t *testing.T) {
	if Scale(0, 1) == 0 {
		t.Skip("set SANDBIND_TEST_LARGE: it repeats TestConformance")
	}
	t.Parallel()
	s := startDaytona(t, habits{unchecked: true})
	r := newReplayer(t, s, s.sandbox(t))
	target := Must(url.Parse(r.base))(t)
	daemon := httptest.NewServer(
		&httputil.ReverseProxy{
			ErrorLog: log.New(io.Discard, "", 0),
			Rewrite:  func(p *httputil.ProxyRequest) { p.SetURL(target) },
		},
	)
	defer daemon.Close()
	testDaemonAt(t, "daytona", daemon.URL)
}

// toolboxAt sends toolbox requests to a bare daemon, as the proxy would.
func toolboxAt(t testing.TB, address string) *http.Client {
	daemon := Must(url.Parse(address))(t)
	return &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		if toolboxPrefix.MatchString(r.URL.Path) {
			r = r.Clone(r.Context())
			r.URL.Scheme, r.URL.Host, r.URL.Path, r.Host = daemon.Scheme, daemon.Host, toolboxPrefix.ReplaceAllString(
				r.URL.Path,
				"",
			), daemon.Host
		}
		return http.DefaultTransport.RoundTrip(r)
	})}
}

func TestAgainstTheHostedService(t *testing.T) {
	for name, newProvider := range map[string]func(*testing.T) providers.Provider{
		"e2b":     func(t *testing.T) providers.Provider { return Must(e2b.New(e2b.Config{}))(t) },
		"daytona": func(t *testing.T) providers.Provider { return Must(daytona.New(daytona.Config{}))(t) },
	} {
		t.Run(name, func(t *testing.T) {
			if os.Getenv("SANDBIND_TEST_HOSTED") != name {
				t.Skipf("this costs money: set SANDBIND_TEST_HOSTED=%s and the service's API key", name)
			}
			h := plainHarness(newProvider)
			h.Timeout = 10 * time.Minute
			conformance.TestProvider(t, h)
		})
	}
}
