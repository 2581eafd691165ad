package preview_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/process"
)

// BenchmarkRequest alternates between the handler and the provider's own way to the same server.
func BenchmarkRequest(b *testing.B) {
	for _, name := range testproviders.Real {
		b.Run(name, func(b *testing.B) {
			needPython(b)
			s := newSite(b, testproviders.New(b, name)).serve()
			s.turn(chat, func(lease *lifecycle.Lease) {
				OK(b, process.WaitForPort(b.Context(), lease, s.port))
				direct, request := wayAround(b, lease, s.port)
				cookie := s.cookie()
				var through, around []time.Duration
				for b.Loop() {
					began := time.Now()
					s.want(s.get(s.origin(), "Cookie", cookie), http.StatusOK)
					through, began = append(through, time.Since(began)), time.Now()
					resp := Must(direct.RoundTrip(request))(b) //nolint:bodyclose // just below
					Must(io.Copy(io.Discard, resp.Body))(b)
					OK(b, resp.Body.Close())
					Equal(b, "the status", resp.StatusCode, http.StatusOK)
					around = append(around, time.Since(began))
				}
				slices.Sort(through)
				slices.Sort(around)
				b.ReportMetric(through[len(through)/2].Seconds()*1000, "handler-ms")
				b.ReportMetric(around[len(around)/2].Seconds()*1000, "direct-ms")
			})
		})
	}
}

func wayAround(b *testing.B, lease *lifecycle.Lease, port int) (http.RoundTripper, *http.Request) {
	if dialer := providers.PortDialer(nil); lease.As(&dialer) {
		dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return dialer.DialPort(ctx, port) }
		return &http.Transport{DialContext: dial}, Must(http.NewRequest(http.MethodGet, "http://sandbox", nil))(b)
	}
	var ports providers.Ports
	lease.As(&ports)
	endpoint := Must(ports.PortURL(b.Context(), port))(b)
	request := Must(http.NewRequest(http.MethodGet, endpoint.URL, nil))(b)
	for name, value := range endpoint.Header {
		request.Header.Set(name, value)
	}
	return endpoint.Transport, request
}
