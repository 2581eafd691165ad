package gateway_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/test/testinternet"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
)

var chat = binding.Key{Tenant: "acme", Session: "chat"}

const token = `s3cr3t/t0ken+"<&>=`

func secret(name, value string, hosts ...string) gateway.Secret {
	return gateway.Secret{Name: name, Hosts: hosts, Value: func(context.Context) (string, error) { return value, nil }}
}

// world is a sandbox behind a gateway, whose internet is a stand-in.
type world struct {
	testing.TB
	*testinternet.Internet
	manager    *lifecycle.Manager
	lease      *lifecycle.Lease
	gateway    *gateway.Gateway
	connection *gateway.Connection
	// client speaks to the proxy as a program in the sandbox does. It follows no redirect.
	client *http.Client
	port   int

	mu  sync.Mutex
	log strings.Builder
}

func newManager(t testing.TB, provider string, spec providers.Spec) *lifecycle.Manager {
	env := lifecycle.Environment{Name: "here", Provider: testproviders.New(t, provider), Spec: spec}
	cfg := lifecycle.Config{Namespace: "test", Environments: []lifecycle.Environment{env}}
	m := Must(lifecycle.New(t.Context(), memstore.New(), cfg))(t)
	t.Cleanup(func() { OK(t, m.Close(context.Background())) })
	return m
}

func newWorld(t testing.TB, provider string, cfg gateway.Config) *world {
	const authority = "/var/tmp/internet.pem"
	w := &world{TB: t, Internet: testinternet.New(t)}
	w.manager = newManager(t, provider, providers.Spec{
		Network: providers.Network{Block: true},
		Env:     map[string]string{"SSL_CERT_FILE": authority},
	})
	cfg = w.Behind(cfg)
	cfg.Logger = slog.New(slog.NewTextHandler(w, nil))
	cfg.OnDecision = func(d gateway.Decision) { fmt.Fprintf(w, "%+v\n", d) }
	w.gateway = Must(gateway.New(t.Context(), w.manager, cfg))(t)
	w.lease = Must(w.manager.Acquire(t.Context(), chat))(t)
	t.Cleanup(func() { w.lease.Release() })
	Must(w.lease.Run(t.Context(), "sh", "-c", `printf %s "$0" >$SSL_CERT_FILE`, string(w.Authority())))(t)
	w.connection = Must(w.gateway.Serve(t.Context(), w.lease))(t)
	t.Cleanup(func() { w.connection.Close() })

	proxy := Must(url.Parse(w.variable("HTTPS_PROXY")))(t)
	w.port = Must(strconv.Atoi(proxy.Port()))(t)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(w.sh("cat $SSL_CERT_FILE")))
	w.client = &http.Client{
		Transport: &http.Transport{
			Proxy:           http.ProxyURL(proxy),
			DialContext:     func(context.Context, string, string) (net.Conn, error) { return w.dialProxy() },
			TLSClientConfig: &tls.Config{RootCAs: roots},
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return w
}

func onLocal(t *testing.T, cfg gateway.Config) *world {
	t.Parallel()
	w := newWorld(t, "local", cfg)
	w.HandleFunc("/", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, "hello from ", r.Host) })
	return w
}

func (w *world) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

// record ends the connection, and returns its decisions and its log.
func (w *world) record() string {
	w.connection.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

func (w *world) sh(script string) string {
	w.Helper()
	output := Must(w.lease.Run(w.Context(), "sh", "-c", "exec 2>&1; "+script))(w)
	return output.Stdout
}

func (w *world) variable(name string) string { return w.sh(`printf %s "$` + name + `"`) }

func (w *world) dialProxy() (net.Conn, error) {
	dialer, _ := guest.Dialer(w.lease)
	return dialer.DialPort(w.Context(), w.port)
}

// ask returns the status and the body, or the error. Each header is "Name: value".
func (w *world) ask(method, address string, headers ...string) string {
	request := Must(http.NewRequestWithContext(w.Context(), method, address, nil))(w)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	response, err := w.client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func (w *world) get(address string, headers ...string) string {
	return w.ask(http.MethodGet, address, headers...)
}

// send writes a request as it is, and returns the status line of the answer.
func (w *world) send(request string) (net.Conn, string) {
	conn := Must(w.dialProxy())(w)
	w.Cleanup(func() { _ = conn.Close() })
	Must(io.WriteString(conn, request))(w)
	status, _ := bufio.NewReader(conn).ReadString('\n')
	return conn, status
}

func (w *world) connect(authority string) (net.Conn, string) {
	return w.send("CONNECT " + authority + " HTTP/1.1\r\nHost: example.com\r\n\r\n")
}

func (w *world) wantDialled(want ...string) {
	w.Helper()
	Equal(w, "what was dialled", strings.Join(w.Dialled(), " "), strings.Join(want, " "))
}
