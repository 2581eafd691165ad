package emulator

import (
	"context"
	"net"
	"net/http"
	"net/http/httputil"
)

// ServePort forwards a request, with its Host, to one of the machine's own servers. If that cannot be
// reached, it calls closed.
func (m *Machine) ServePort(w http.ResponseWriter, r *http.Request, port int, closed func()) {
	m.mu.Lock()
	jail := m.jail
	m.mu.Unlock()
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme = "http"
			r.Out.URL.Host = "sandbox"
			r.Out.Header["X-Forwarded-Host"] = r.In.Header["X-Forwarded-Host"]
			r.Out.Header["X-Forwarded-Proto"] = r.In.Header["X-Forwarded-Proto"]
		},
		Transport: &http.Transport{
			DisableKeepAlives:  true,
			DisableCompression: true,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return m.ports.Dial(ctx, jail, port)
			},
		},
		FlushInterval: -1,
		ErrorLog:      silent,
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { closed() },
	}
	proxy.ServeHTTP(w, r)
}
