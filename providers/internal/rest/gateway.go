package rest

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
)

// Transport returns the client's transport.
func (c *Client) Transport() http.RoundTripper {
	return cmp.Or(c.http.Transport, http.DefaultTransport)
}

// Through returns a transport that sends every request to one scheme and host, with its own Host and these headers.
func (c *Client) Through(gateway *url.URL, header http.Header) http.RoundTripper {
	return &through{c.Transport(), gateway, header}
}

type through struct {
	base    http.RoundTripper
	gateway *url.URL
	header  http.Header
}

func (t *through) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Host = cmp.Or(r.Host, r.URL.Host)
	r.URL.Scheme = t.gateway.Scheme
	r.URL.Host = t.gateway.Host
	maps.Copy(r.Header, t.header)
	return t.base.RoundTrip(r)
}
