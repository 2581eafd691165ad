package kubernetes_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/internal/test/testcluster"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/kubernetes"
)

// box is a running sandbox that has the file "file", with the text "kept".
type box struct {
	testing.TB
	providers.Sandbox
	*testcluster.Namespace
	provider *kubernetes.Provider
}

func newBox(t testing.TB, spec providers.Spec, edits ...func(*kubernetes.Config)) *box {
	n := testcluster.Need(t)
	b := &box{TB: t, Namespace: n, provider: n.Provider(edits...)}
	info := Must(b.provider.Create(t.Context(), spec))(t)
	b.Sandbox = Must(b.provider.Connect(t.Context(), info.ID))(t)
	b.sh("echo kept >file")
	return b
}

// name is the claim's and the Pod's.
func (b *box) name() string { return nameIn(b.ID()) }

func nameIn(id string) string {
	name, _, _ := strings.Cut(id, ".")
	return name
}

func (b *box) sh(line string) string {
	b.Helper()
	return sh(b.TB, b.Sandbox, line)
}

func sh(t testing.TB, s providers.Sandbox, line string) string {
	t.Helper()
	var output strings.Builder
	result := Must(s.Exec(t.Context(), providers.Command{Shell: line, Stdout: &output, Stderr: &output}))(t)
	if result.ExitCode != 0 {
		t.Fatalf("%s: exit code %d: %s", line, result.ExitCode, &output)
	}
	return strings.TrimSpace(output.String())
}

func (b *box) try() error { return Err(b.Exec(b.Context(), providers.Command{Shell: "true"})) }

func (b *box) inspect() providers.Info { return Must(b.provider.Inspect(b.Context(), b.ID()))(b.TB) }

func (b *box) awaitState(want providers.State) {
	b.Helper()
	await(b.TB, fmt.Sprint("the state ", want), func() bool { return b.inspect().State == want })
}

// wake connects again, and checks that the file is there.
func (b *box) wake() providers.Boot {
	b.Helper()
	b.Sandbox = Must(b.provider.Connect(b.Context(), b.ID()))(b.TB)
	Equal(b.TB, "the file", b.sh("cat file"), "kept")
	var booted providers.Booted
	b.As(&booted)
	return booted.Boot()
}

// begin starts a command that would succeed after a while, and returns once it runs.
func (b *box) begin() <-chan error {
	output, w := io.Pipe()
	done := make(chan error, 1)
	go func() {
		defer w.Close()
		done <- Err(b.Exec(b.Context(), providers.Command{Shell: "printf .; sleep 600", Stdout: w}))
	}()
	Must(output.Read(make([]byte, 1)))(b.TB)
	return done
}

func (b *box) node() string { return b.Kubectl("get", "pod", b.name(), "-o=jsonpath={.spec.nodeName}") }

// await is for what a cluster takes its time over.
func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(500 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func setQuota(t testing.TB, n *testcluster.Namespace, resource, limit string) {
	n.Kubectl("patch", "resourcequota/sandbind", fmt.Sprintf(`--patch={"spec": {"hard": {%q: %q}}}`, resource, limit))
	await(t, "the quota", func() bool {
		return n.Kubectl("get", "resourcequota/sandbind", "-o=jsonpath={.status.hard."+resource+"}") == limit
	})
}

func leftIn(n *testcluster.Namespace) string { return n.Kubectl("get", "pods,pvc,secrets", "-o=name") }

func needLarge(t *testing.T) {
	if Scale(0, 1) == 0 {
		t.Skip("this test takes minutes: set SANDBIND_TEST_LARGE")
	}
}

func checkingNetwork(cfg *kubernetes.Config) { cfg.SkipNetworkCheck = false }

// requestLog records what a provider asks of the API server.
type requestLog struct {
	mu   sync.Mutex
	urls []string
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (l *requestLog) attach(cfg *kubernetes.Config) {
	cfg.REST.Wrap(func(inner http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(r *http.Request) (*http.Response, error) {
			l.mu.Lock()
			l.urls = append(l.urls, r.Method+" "+r.URL.String())
			l.mu.Unlock()
			return inner.RoundTrip(r)
		})
	})
}

// take returns the requests since it was last called.
func (l *requestLog) take() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	urls := l.urls
	l.urls = nil
	return urls
}

var chat = sandbind.Key{Tenant: "acme", Session: "chat"}

func openClient(t testing.TB, cfg sandbind.Config) *sandbind.Client {
	cfg.Dir = t.TempDir()
	cfg.Logger = slog.New(slog.DiscardHandler)
	client := Must(sandbind.Open(t.Context(), cfg))(t)
	t.Cleanup(func() { OK(t, client.Close(context.Background())) })
	return client
}

// say is a turn that runs one command.
func say(t testing.TB, client *sandbind.Client, key sandbind.Key, message, line string) (output string, err error) {
	err = client.Turn(t.Context(), key, message, func(ctx context.Context, turn *sandbind.Turn) error {
		lease, err := turn.Lease(ctx)
		if err == nil {
			output = sh(t, lease, line)
		}
		return err
	})
	return output, err
}

func sandboxOf(t testing.TB, client *sandbind.Client, key sandbind.Key) string {
	current, _ := Must(client.Manager().Status(t.Context(), key))(t).Current()
	return current.ID
}
