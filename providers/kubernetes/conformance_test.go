package kubernetes_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/sandbind/sandbind/conformance"
	"github.com/sandbind/sandbind/internal/test/testcluster"
	"github.com/sandbind/sandbind/providers/kubernetes"
)

func TestConformance(t *testing.T) {
	n := testcluster.Need(t)
	other := testcluster.Need(t)
	setQuota(t, other, "persistentvolumeclaims", "0")
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "404 page not found", http.StatusNotFound)
	}))
	t.Cleanup(gateway.Close)

	conformance.TestProvider(t, conformance.ProviderHarness{
		Abilities: conformance.Suspend | conformance.Shell | conformance.Strict | conformance.Lasting |
			conformance.ServesPorts | conformance.ClosesNetwork | conformance.OtherAccount | conformance.Unauthorized |
			conformance.Unreachable | conformance.OverCapacity | conformance.LoseReply,
		New: func(t *testing.T) conformance.ProviderFixture {
			t.Parallel()
			lossy := new(lossyTransport)
			return conformance.ProviderFixture{
				Provider:     n.Provider(func(cfg *kubernetes.Config) { cfg.REST.Wrap(lossy.wrap) }),
				Second:       n.Provider(),
				OtherAccount: other.Provider(),
				OverCapacity: other.Provider(),
				Unauthorized: n.Provider(func(cfg *kubernetes.Config) { cfg.REST.BearerToken = "wrong" }),
				Unreachable:  n.Provider(func(cfg *kubernetes.Config) { cfg.REST = &rest.Config{Host: gateway.URL} }),
				LoseReply:    func() { lossy.armed.Store(true) },
				FindWayOut:   n.FindWayOut(),
			}
		},
	})
}

// lossyTransport, once armed, cuts the next exec's connection as soon as the command has been told to run.
type lossyTransport struct {
	http.RoundTripper
	armed atomic.Bool
}

func (l *lossyTransport) wrap(inner http.RoundTripper) http.RoundTripper {
	l.RoundTripper = inner
	return l
}

func (l *lossyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	reply, err := l.RoundTripper.RoundTrip(r)
	if err == nil && strings.HasSuffix(r.URL.Path, "/exec") && l.armed.Swap(false) {
		reply.Body = closingAfterBegin{reply.Body.(io.ReadWriteCloser)}
	}
	return reply, err
}

type closingAfterBegin struct{ io.ReadWriteCloser }

func (c closingAfterBegin) Write(frame []byte) (int, error) {
	const beginFrame = 2 + 4 + 2 // a header, a mask, and the channel with a newline
	if len(frame) == beginFrame {
		defer c.Close()
	}
	return c.ReadWriteCloser.Write(frame)
}
