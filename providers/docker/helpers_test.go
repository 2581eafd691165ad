package docker_test

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

var chat = binding.Key{Tenant: "acme", Session: "chat-42"}

func open(t testing.TB, p providers.Provider, spec providers.Spec) providers.Sandbox {
	t.Helper()
	return Must(p.Connect(t.Context(), Must(p.Create(t.Context(), spec))(t).ID))(t)
}

// try runs a line, and returns its result and its output without the space around it.
func try(ctx context.Context, s providers.Sandbox, line string) (providers.Result, string, error) {
	var out strings.Builder
	result, err := s.Exec(ctx, providers.Command{Shell: line, Stdout: &out, Stderr: &out})
	return result, strings.TrimSpace(out.String()), err
}

func shell(t testing.TB, s providers.Sandbox, line string) string {
	t.Helper()
	result, out, err := try(t.Context(), s, line)
	if err != nil || result.ExitCode != 0 {
		t.Fatalf("%s: %+v, %v: %s", line, result, err, out)
	}
	return out
}

func needOpenNetwork(t *testing.T, e *testdocker.Engine) {
	if e.IsPodman() {
		t.Skip("an open network is refused on Podman")
	}
}

type change func(*lifecycle.Config)

func withSpec(spec providers.Spec) change {
	return func(cfg *lifecycle.Config) { cfg.Environments[0].Spec = spec }
}

func manage(t *testing.T, store binding.Store, p providers.Provider, changes ...change) *lifecycle.Manager {
	cfg := lifecycle.Config{
		Namespace:    "test",
		Logger:       slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "default", Provider: p}},
	}
	for _, change := range changes {
		change(&cfg)
	}
	m := Must(lifecycle.New(t.Context(), store, cfg))(t)
	t.Cleanup(func() { OK(t, m.Close(context.Background())) })
	return m
}

// importImage makes an image of BusyBox with these of its programs, and no label, user or workspace.
func importImage(t *testing.T, e *testdocker.Engine, programs []string, changes ...string) string {
	return importImageWith(t, e, programs, nil, changes...)
}

// importImageWith also gives it some empty files.
func importImageWith(t *testing.T, e *testdocker.Engine, programs, files []string, changes ...string) string {
	busybox := NeedProgram(t, "busybox")
	if exec.Command("ldd", busybox).Run() == nil {
		Missing(t, "this test needs a static busybox")
	}
	var archive bytes.Buffer
	w, data := tar.NewWriter(&archive), Must(os.ReadFile(busybox))(t)
	OK(t, w.WriteHeader(&tar.Header{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}))
	OK(t, w.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(data))}))
	Must(w.Write(data))(t)
	for _, program := range programs {
		if program != "busybox" {
			OK(t, w.WriteHeader(&tar.Header{Name: "bin/" + program, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
		}
	}
	for _, name := range files {
		OK(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644}))
	}
	OK(t, w.Close())
	name := "sandbind-test-" + random.Hex(6)
	progress := Must(
		e.ImageImport(
			t.Context(),
			client.ImageImportSource{Source: &archive, SourceName: "-"},
			name,
			client.ImageImportOptions{Changes: changes},
		),
	)(t)
	defer progress.Close()
	Must(io.Copy(io.Discard, progress))(t)
	id := Must(e.ImageInspect(t.Context(), name))(t).ID
	t.Cleanup(func() {
		_, _ = e.ImageRemove(context.Background(), id, client.ImageRemoveOptions{Force: true})
	}) // a test may have done so
	return name
}

func allOfBusyBox(t *testing.T) []string {
	return strings.Fields(string(Must(exec.Command(NeedProgram(t, "busybox"), "--list").Output())(t)))
}

// address is where an engine is expected. What answers there can be changed.
type address struct {
	handler atomic.Pointer[http.Handler]
	host    string
}

func newAddress(t *testing.T, h http.Handler) *address {
	a := &address{}
	a.serve(h)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(*a.handler.Load()).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	a.host = "tcp://" + server.Listener.Addr().String()
	return a
}

func (a *address) serve(h http.Handler) { a.handler.Store(&h) }

func (a *address) client(t *testing.T) *client.Client {
	c := Must(client.New(client.WithHost(a.host)))(t)
	t.Cleanup(func() { OK(t, c.Close()) })
	return c
}

func (a *address) provider(t *testing.T) *docker.Provider {
	return Must(docker.New(docker.Config{Client: a.client(t)}))(t)
}

// proxyTo passes requests on to the real engine, pulls excepted.
func proxyTo(e *testdocker.Engine) http.Handler {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker" },
		Transport: &http.Transport{
			DisableKeepAlives: true,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return e.Dialer()(ctx)
			},
		},
		ErrorLog: log.New(io.Discard, "", 0),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch route(r) {
		case "POST /images/create":
			refuse(w, http.StatusNotFound, "pull access denied: tests do not pull")
			return
		case "POST /containers/create":
			if name := r.URL.Query().Get("name"); name != "" {
				e.RemoveAtEnd(name)
			}
		}
		proxy.ServeHTTP(w, r)
	})
}

var apiVersion = regexp.MustCompile(`^/v[0-9.]+`)

func route(r *http.Request) string {
	return r.Method + " " + apiVersion.ReplaceAllString(r.URL.Path, "")
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func refuse(w http.ResponseWriter, status int, message string) {
	reply(w, status, map[string]string{"message": message})
}

// standIn is an engine that has no containers. Its routes come before the few that it knows.
type standIn struct {
	product string
	version string
	info    system.Info
	routes  map[string]http.HandlerFunc
}

func newStandIn() *standIn {
	return &standIn{product: "Engine", version: "1.41", routes: map[string]http.HandlerFunc{}, info: system.Info{
		ID:          "another",
		Driver:      "overlay2",
		OSType:      "linux",
		CPUCfsQuota: true,
		MemoryLimit: true,
		SwapLimit:   true,
		PidsLimit:   true,
	}}
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Api-Version", s.version)
	switch route := route(r); {
	case s.routes[route] != nil:
		s.routes[route](w, r)
	case route == "HEAD /_ping":
	case route == "GET /info":
		reply(w, http.StatusOK, s.info)
	case route == "GET /version":
		reply(w, http.StatusOK, system.VersionResponse{Components: []system.ComponentVersion{{Name: s.product}}})
	case route == "GET /containers/json":
		reply(w, http.StatusOK, []any{})
	case route == "GET /volumes":
		reply(w, http.StatusOK, map[string]any{})
	case route == "POST /volumes/create":
		w.WriteHeader(http.StatusCreated)
		_, _ = io.Copy(w, r.Body) // the reply has the request's fields
	case strings.Contains(route, " /volumes/"):
		refuse(w, http.StatusNotFound, "get "+path.Base(route)+": no such volume")
	default:
		refuse(w, http.StatusNotFound, "No such container: "+strings.Split(route+"//", "/")[2])
	}
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
