package preview_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/workspace"
)

var (
	chat       = binding.Key{Tenant: "acme", Session: "chat"}
	other      = binding.Key{Tenant: "acme", Session: "other"}
	signingKey = bytes.Repeat([]byte("k"), 32)
	quiet      = slog.New(slog.DiscardHandler)
)

// site is a manager and a handler on loopback.
type site struct {
	testing.TB
	*lifecycle.Manager
	handler  *preview.Handler
	url      string
	client   *http.Client
	store    *countingStore
	wakes    atomic.Int64
	port     int
	link     string
	sandbox  string
	provider providers.Provider
}

type countingStore struct {
	binding.Store
	reads, writes atomic.Int64
}

func (s *countingStore) Get(ctx context.Context, key binding.Key) (binding.Binding, error) {
	s.reads.Add(1)
	return s.Store.Get(ctx, key)
}

func (s *countingStore) Put(ctx context.Context, b binding.Binding, prev binding.Revision) error {
	s.writes.Add(1)
	return s.Store.Put(ctx, b, prev)
}

type change func(*lifecycle.Config, *preview.Config)

func newSite(t testing.TB, p providers.Provider, changes ...change) *site {
	return newSiteOn(t, memstore.New(), p, changes...)
}

func newSiteOn(t testing.TB, store binding.Store, p providers.Provider, changes ...change) *site {
	server := httptest.NewUnstartedServer(nil)
	s := &site{TB: t, store: &countingStore{Store: store}, provider: p, port: testproviders.FreePort(t)}
	s.url = fmt.Sprint("http://localhost:", server.Listener.Addr().(*net.TCPAddr).Port)
	cfg := lifecycle.Config{
		Namespace:    "test",
		Logger:       quiet,
		Environments: []lifecycle.Environment{{Name: "here", Provider: p}},
	}
	cfg.Trace = func(ctx context.Context, _ string, _ binding.Key) (context.Context, func(lifecycle.Origin, error)) {
		return ctx, func(origin lifecycle.Origin, _ error) {
			if origin == lifecycle.Woken {
				s.wakes.Add(1)
			}
		}
	}
	previews := preview.Config{URL: s.url, Keys: [][]byte{signingKey}, Logger: quiet}
	for _, change := range changes {
		change(&cfg, &previews)
	}
	s.Manager = Must(lifecycle.New(t.Context(), s.store, cfg))(t)
	s.handler = Must(preview.New(s.Manager, previews))(t)
	s.link = Must(s.handler.Link(chat, s.port, time.Hour))(t)
	server.Config.Handler = s.handler.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(
			w,
			`<!doctype html><title>application</title><iframe src="%s"></iframe>`,
			r.URL.Query().Get("frame"),
		)
	}))
	server.Start()
	s.client = &http.Client{
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
		}},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	t.Cleanup(func() {
		OK(t, s.Close(context.Background()))
		server.CloseClientConnections()
		server.Close()
	})
	return s
}

func withBackups(cfg *lifecycle.Config, _ *preview.Config) {
	workspace.Backups{Storage: workspace.Memory()}.Attach(cfg)
}

func (s *site) turn(key binding.Key, do func(*lifecycle.Lease)) {
	s.Helper()
	lease := Must(s.Acquire(s.Context(), key))(s)
	defer lease.Release()
	do(lease)
}

// serve declares testdata/server.py as the session's service.
func (s *site) serve() *site {
	s.Helper()
	s.turn(chat, func(lease *lifecycle.Lease) {
		s.sandbox = lease.ID()
		OK(s, declare(s.Context(), lease, s.port))
	})
	return s
}

func declare(ctx context.Context, lease *lifecycle.Lease, port int) error {
	source, err := os.ReadFile("testdata/server.py")
	if err == nil {
		err = lease.WriteFile(ctx, "server.py", source, 0o644)
	}
	if err == nil {
		err = lease.WriteFile(ctx, "note", []byte("first"), 0o644)
	}
	if err == nil {
		spec := process.Spec{Args: []string{"python3", "server.py", fmt.Sprint(port)}, Service: true, Port: port}
		_, err = process.Start(ctx, lease, "web", spec)
	}
	return err
}

func needPython(t testing.TB) { NeedProgram(t, "/usr/bin/python3") }

// at returns the link with another path and query before its token.
func (s *site) at(target string) string {
	link, to := Must(url.Parse(s.link))(s), Must(url.Parse(target))(s)
	if to.RawQuery != "" {
		to.RawQuery += "&"
	}
	to.RawQuery += link.RawQuery
	return link.ResolveReference(to).String()
}

// origin is the link without its token.
func (s *site) origin() string { return "http://" + Must(url.Parse(s.link))(s).Host }

// reply is a response that has been read.
type reply struct {
	*http.Response
	text string
}

func (s *site) open(method, url string, body io.Reader, headers ...string) *http.Response {
	s.Helper()
	request := Must(http.NewRequestWithContext(s.Context(), method, url, body))(s)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	return Must(s.client.Do(request))(s)
}

func (s *site) read(resp *http.Response) reply {
	s.Helper()
	defer resp.Body.Close()
	return reply{resp, string(Must(io.ReadAll(resp.Body))(s))}
}

func (s *site) get(url string, headers ...string) reply {
	s.Helper()
	return s.read(s.open(http.MethodGet, url, nil, headers...)) //nolint:bodyclose // read does
}

func (s *site) want(r reply, status int, mentions ...string) {
	s.Helper()
	if r.StatusCode != status {
		s.Fatalf("status %d, want %d: %s", r.StatusCode, status, r.text)
	}
	Contains(s, r.text, mentions...)
}

// cookie opens the link as a browser does, and returns the cookie that it is traded for.
func (s *site) cookie() string {
	s.Helper()
	r := s.get(s.link, "Sec-Fetch-Mode", "navigate")
	s.want(r, http.StatusSeeOther)
	return r.Cookies()[0].Name + "=" + r.Cookies()[0].Value
}
