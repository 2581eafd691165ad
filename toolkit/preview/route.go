package preview

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"

	"golang.org/x/text/transform"

	"github.com/sandbind/sandbind/internal/redact"
)

// shortestSecret leaves out a header's value such as "true".
const shortestSecret = 12

// secrets returns what would let a browser reach the sandbox without us.
func (r route) secrets() (all []string) {
	label, _, _ := strings.Cut(r.address.Hostname(), ".")
	_, token, _ := strings.Cut(label, "-") // after the port
	for _, text := range r.Header {
		if len(text) >= shortestSecret {
			all = append(all, text)
		}
	}
	if len(all) == 0 && len(token) >= shortestSecret { // with no header, the name is the secret
		all = append(all, token)
	}
	return all
}

// send forwards a request to the provider's address, and keeps that address and its tokens out of the
// response. A server may repeat them, in a redirect, an absolute link or an error page.
func (r route) send(in *http.Request) (*http.Response, error) {
	out := in.Clone(in.Context())
	out.Host, out.URL = "", r.address.JoinPath("/")
	out.URL.Path = in.URL.Path
	out.URL.RawPath = in.URL.RawPath
	out.URL.RawQuery = in.URL.RawQuery
	out.Header.Del("Accept-Encoding") // the transport then asks for gzip itself, and undoes it
	for name, value := range r.Header {
		out.Header.Set(name, value)
	}
	secrets := r.secrets()
	resp, err := cmp.Or(r.Transport, http.DefaultTransport).RoundTrip(out)
	if err != nil {
		return nil, cmp.Or(in.Context().Err(), errors.New(redact.Text(err.Error(), secrets...)))
	}
	ours := originOf(in)
	pairs := []string{"https://" + r.address.Host, ours, "http://" + r.address.Host, ours}
	for _, secret := range secrets {
		pairs = append(pairs, secret, strings.Repeat("x", len(secret)))
	}
	replacer := strings.NewReplacer(pairs...)
	for _, values := range resp.Header {
		for i := range values {
			values[i] = replacer.Replace(values[i])
		}
	}
	if isText(resp) {
		resp.Body = struct {
			io.Reader
			io.Closer
		}{transform.NewReader(resp.Body, mask{secrets: secrets}), resp.Body}
	}
	return resp, nil
}

// isText is false for downloads and media, which must arrive unchanged.
func isText(resp *http.Response) bool {
	isDownload := strings.HasPrefix(resp.Header.Get("Content-Disposition"), "attachment")
	if isDownload || resp.StatusCode == http.StatusSwitchingProtocols {
		return false
	}
	kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	isCode := strings.HasSuffix(kind, "json") || strings.HasSuffix(kind, "xml") || strings.HasSuffix(kind, "javascript")
	return kind == "" || strings.HasPrefix(kind, "text/") || isCode
}

// mask overwrites secrets with as many x. It holds back only bytes that may begin one, so streams stay live.
type mask struct {
	transform.NopResetter
	secrets []string
}

func (m mask) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	if len(dst) < len(src) {
		src = src[:len(dst)]
		atEOF = false
		err = transform.ErrShortDst
	}
	dst = dst[:copy(dst, src)]
	held := 0
	for _, secret := range m.secrets {
		if bytes.Contains(dst, []byte(secret)) {
			copy(dst, bytes.ReplaceAll(dst, []byte(secret), bytes.Repeat([]byte("x"), len(secret))))
		}
		for n := min(len(secret)-1, len(dst)); n > held && !atEOF; n-- {
			if string(dst[len(dst)-n:]) == secret[:n] {
				held = n
			}
		}
	}
	if held > 0 && err == nil {
		err = transform.ErrShortSrc
	}
	return len(dst) - held, len(dst) - held, err
}
