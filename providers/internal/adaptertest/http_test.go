package adaptertest

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/httpfault"
)

func TestOnlyTheServicesOwn404MeansNotFound(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		box := s.sandbox(t)
		id := box.ID()
		for _, fault := range []httpfault.Fault{
			reply("", 404, ""), reply("", 404, "Sandbox with ID or name "+id+" not found"), s.notFound("another"),
			reply("", 404, `{"code":404,"message":"validation error: no matching operation was found"}`),
			reply("", 404, `{"statusCode":404,"message":"Cannot GET /sandbox/`+id+`: not found"}`),
			reply("", 200, "<html>dashboard</html>"), reply("", 200, "{}"), reply("", 200, `{"id":"`+strings.Repeat("x", 17<<20)+`"}`),
		} {
			fault.Path = ""
			s.faults.Inject(once(fault))
			Is(t, Err(s.provider.Inspect(t.Context(), id)), providers.ErrUnavailable)
		}
		s.faults.Inject(once(reply(id, 200, `{"id":"other","sandboxID":"other","state":"destroyed"}`)))
		Is(t, Err(s.provider.Inspect(t.Context(), id)), providers.ErrMismatch)

		// The same words from a keep-alive, or from inside the sandbox, prove nothing.
		for _, call := range []func() error{
			func() error {
				return box.KeepAlive(t.Context())
			}, func() error { return Err(box.Open(t.Context(), "file")) },
		} {
			fault := once(s.notFound(id))
			fault.Path = ""
			s.faults.Inject(fault)
			if err := call(); err == nil || errors.Is(err, providers.ErrNotFound) {
				t.Errorf("got the error %v", err)
			}
		}
	})
}

func TestRetries(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		s.faults.Inject(once(s.rateLimited("1")))
		id := Must(s.provider.Create(t.Context(), providers.Spec{Token: "a"}))(t).ID
		s.faults.Inject(once(reply("", 503, "")))
		Must(s.provider.Inspect(t.Context(), id))(t)

		s.faults.Inject(once(s.rateLimited("120")))
		err := Err(s.provider.Create(t.Context(), providers.Spec{Token: "b"}))
		Is(t, err, providers.ErrCapacity)
		Equal(t, "advice", fmt.Sprint(providers.RetryAfter(err), providers.NoEffect(err)), "2m0s true")

		// On a connection that has been used before, net/http would resend some requests itself.
		for i, status := range []int{0, 503} {
			lost := once(reply(s.createPath, status, ""))
			lost.AfterEffect = true
			s.faults.Inject(lost)
			spec := providers.Spec{Token: fmt.Sprint("c", i)}
			Equal(t, "no effect", providers.NoEffect(Err(s.provider.Create(t.Context(), spec))), false)
			Equal(t, "sandboxes", len(s.Sandboxes()), 2+i)
		}
	})
}

func TestKeysGoNowhereElse(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			t.Error("a redirect was followed")
		}))
		defer elsewhere.Close()
		redirect := once(reply("", 307, ""))
		redirect.Header.Set("Location", elsewhere.URL)
		s.faults.Inject(redirect)
		Mentions(t, Err(s.provider.Inspect(t.Context(), "abc")), "redirect")

		s.faults.Inject(once(reply("", 400, `{"message":"bad `+s.key+` with s3cret-value"}`)))
		err := Err(s.provider.Create(t.Context(), providers.Spec{Env: map[string]string{"TOKEN": "s3cret-value"}}))
		Mentions(t, err, "bad [redacted] with [redacted]")
		Equal(t, "the key is printed", strings.Contains(fmt.Sprintf("%+v %#v", s.provider, s.provider), s.key), false)
	})
}

func TestStalledStreamsFail(t *testing.T) {
	t.Parallel()
	onBoth(t, habits{stall: 2 * time.Second}, func(t *testing.T, s *service) {
		box := s.sandbox(t)
		shell(t, box, "sleep 2.5") // quiet is not stalled
		s.faults.Inject(httpfault.Fault{Method: http.MethodPost, Times: 1, Wait: make(chan struct{})})
		Mentions(t, box.Write(t.Context(), "file", strings.NewReader("x"), 0o644), "stalled")
	})
}

func TestDaytonaCommandOutlivesACutRequest(t *testing.T) {
	s := startDaytona(t, habits{unchecked: true})
	id, cut := s.sandbox(t).ID(), true
	p := Must(daytona.New(daytona.Config{APIKey: s.key, APIURL: s.url, MaxOutput: 1 << 20, HTTPClient: &http.Client{
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			if !strings.HasSuffix(r.URL.Path, s.execPath) || !cut {
				return http.DefaultTransport.RoundTrip(r)
			}
			cut = false
			go http.DefaultTransport.RoundTrip(r) //nolint:errcheck // its reply is what is lost
			Eventually(t, "the command to start", func() bool {
				return Err(Must(s.provider.Connect(t.Context(), id))(t).Stat(t.Context(), "started")) == nil
			})
			return &http.Response{StatusCode: http.StatusRequestTimeout, Body: http.NoBody}, nil
		}),
	}}))(t)
	box := Must(p.Connect(t.Context(), id))(t)
	Equal(
		t,
		"output",
		shell(
			t,
			box,
			": > started; echo a; until [ -e /dev/shm/.sandbind-$SANDBIND_COMMAND.watched ]; do sleep 0.05; done; echo b",
		),
		"a\nb\n",
	)
	cmd := providers.Command{Shell: "head -c 2000000 /dev/zero; sleep 600"}
	Is(t, Err(box.Exec(t.Context(), cmd)), providers.ErrCapacity)
	Eventually(t, "no files but this command's", func() bool {
		return shell(t, box, "find /tmp /dev/shm -name '.sandbind*' ! -name *$SANDBIND_COMMAND*") == ""
	})
}

func TestSpecsOnTheWire(t *testing.T) {
	var sent string
	spy := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		sent = fmt.Sprintln(r.URL, r.Header, string(Must(io.ReadAll(r.Body))(t)))
		return &http.Response{
			StatusCode: http.StatusUnauthorized,
			Body:       io.NopCloser(strings.NewReader(`{"message":"no"}`)),
		}, nil
	})}
	for name, value := range map[string]string{
		"E2B_API_KEY": "e-key\n", "E2B_DOMAIN": "e2b.test", "E2B_API_URL": "", "DAYTONA_API_KEY": "", "DAYTONA_JWT_TOKEN": "jwt",
		"DAYTONA_ORGANIZATION_ID": "org", "DAYTONA_API_URL": "", "DAYTONA_SERVER_URL": "https://daytona.test/api/", "DAYTONA_TARGET": "eu",
	} {
		t.Setenv(name, value)
	}
	spec := providers.Spec{
		Token:       "t1",
		IdleTimeout: 61 * time.Second,
		Network:     providers.Network{Allow: []string{"example.org", "192.0.2.1"}},
	}
	e := Must(e2b.New(e2b.Config{HTTPClient: spy}))(t)
	d := Must(daytona.New(daytona.Config{HTTPClient: spy}))(t)

	spec.Options = e2b.Options{PrivatePorts: true}
	Is(t, Err(e.Create(t.Context(), spec)), providers.ErrUnauthorized)
	Contains(
		t,
		sent,
		"https://api.e2b.test/v2/sandboxes",
		"[e-key]",
		"idempotency-key:[t1]",
		`"timeout":61,"autoPause":true`,
		`"allowOut":["example.org","192.0.2.1"],"denyOut":["0.0.0.0/0"],"allowPublicTraffic":false`,
	)
	spec.Options = &daytona.Options{Image: "python:3.13", CPU: 2}
	spec.Network.Allow = []string{"192.0.2.1"}
	Is(t, Err(d.Create(t.Context(), spec)), providers.ErrUnauthorized)
	Contains(
		t,
		sent,
		"https://daytona.test/api/sandbox ",
		"[Bearer jwt]",
		"[org]",
		`"name":"sandbind-t1"`,
		`FROM python:3.13\n"},"cpu":2`,
		`"target":"eu"`,
		`"networkAllowList":"192.0.2.1/32","autoStopInterval":2,"autoDeleteInterval":-1`,
	)

	for _, options := range []any{daytona.Options{CPU: 2}, daytona.Options{Image: "x\nRUN evil"}, e2b.Options{}} {
		Is(t, Err(d.Create(t.Context(), providers.Spec{Options: options})), providers.ErrInvalid)
	}
	Is(
		t,
		Err(e.Create(t.Context(), providers.Spec{Labels: map[string]string{"host-mount": "x"}})),
		providers.ErrInvalid,
	)
	err := Err(e2b.New(e2b.Config{APIURL: "https://bob:hunter2@e2b.test"}))
	Equal(t, "refused without the password", err != nil && !strings.Contains(err.Error(), "hunter2"), true)
	t.Setenv("E2B_API_KEY", "")
	Mentions(t, Err(e2b.New(e2b.Config{})), "E2B_API_KEY")
}

func TestEmulatedSandboxesAreApart(t *testing.T) {
	onBoth(t, habits{}, func(t *testing.T, s *service) {
		outside := t.TempDir() + "/file"
		OK(t, os.WriteFile(outside, nil, 0o600))
		a, b := s.sandbox(t), s.sandbox(t)
		shell(t, b, "sleep 600 >/dev/null 2>&1 &")
		const sleepers = "grep -l '^sleep' /proc/[0-9]*/comm | wc -l"
		Equal(t, "its own processes", shell(t, b, sleepers), "1\n")
		Equal(t, "another's processes", shell(t, a, sleepers), "0\n")
		shell(
			t,
			a,
			"ln -s "+outside+" link; ln -s ../../../../../../../../.."+outside+" up; test ! -e "+outside+" && test ! -w /usr",
		)
		for _, name := range []string{outside, "link", "up"} {
			Is(t, Err(a.Open(t.Context(), name)), os.ErrNotExist)
		}
	})
}

func TestRedactionDoesNotChangeWhatAnAnswerProves(t *testing.T) {
	s := startDaytona(t, habits{})
	s.faults.Inject(once(reply("", 400, `{"message":"Sandbox failed to start: no reason"}`)))
	err := Err(s.provider.Create(t.Context(), providers.Spec{Env: map[string]string{"SCRIPT": "start"}}))
	Mentions(t, err, "failed to [redacted]", "outcome unknown")
}
