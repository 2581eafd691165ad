package gateway

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"html"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// masker takes secrets out of an answer.
type masker struct {
	// forms has the longest first, since one may hold another.
	forms []form
}

type form struct{ secret, mask []byte }

func (m *masker) add(secret, mask string) {
	if slices.ContainsFunc(m.forms, func(f form) bool { return string(f.secret) == secret }) {
		return
	}
	m.forms = append(m.forms, form{[]byte(secret), []byte(mask)})
	slices.SortStableFunc(m.forms, func(a, b form) int { return len(b.secret) - len(a.secret) })
}

// addValue adds the ways in which servers commonly write a value that they echo.
func (m *masker) addValue(value, placeholder string) {
	quoted, _ := json.Marshal(value) // Any text can be.
	escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value)
	for _, written := range []string{
		value, escaped, strings.ReplaceAll(escaped, "/", `\/`), string(quoted[1 : len(quoted)-1]),
		url.QueryEscape(value), url.PathEscape(value), html.EscapeString(value),
	} {
		m.add(written, placeholder)
	}
	// In base64 it reads in three ways, by its offset. The characters at its ends depend on its neighbours too.
	for offset := range 3 {
		padded := append(make([]byte, offset), value...)
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			encoded := encoding.EncodeToString(padded)
			if start, end := (offset*8+5)/6, len(padded)*8/6; end-start >= 8 {
				m.add(encoded[start:end], placeholder)
			}
		}
	}
}

func (m *masker) mask(data []byte) []byte {
	for _, f := range m.forms {
		if bytes.Contains(data, f.secret) {
			data = bytes.ReplaceAll(data, f.secret, f.mask)
		}
	}
	return data
}

// unfinished returns how many bytes at the end of some data may be the start of a secret.
func (m *masker) unfinished(data []byte) (longest int) {
	for _, f := range m.forms {
		for n := min(len(data), len(f.secret)-1); n > longest; n-- {
			if data[len(data)-n] == f.secret[0] && bytes.HasSuffix(data, f.secret[:n]) {
				longest = n
			}
		}
	}
	return longest
}

// maskResponse returns a copy, with no trailers.
func (m *masker) maskResponse(received *http.Response) (*http.Response, error) {
	masked := &http.Response{
		StatusCode:    received.StatusCode,
		Proto:         "HTTP/1.1",
		ProtoMajor:    1,
		ProtoMinor:    1,
		Header:        m.maskHeader(received.Header),
		ContentLength: received.ContentLength,
		Body:          received.Body,
		Request:       received.Request,
	}
	masked.Header.Del("Accept-Ranges")
	if received.Body == http.NoBody {
		return masked, nil
	}
	if received.StatusCode == http.StatusSwitchingProtocols {
		isPlain := received.Header.Get("Sec-Websocket-Extensions") == ""
		if !strings.EqualFold(received.Header.Get("Upgrade"), "websocket") || !isPlain {
			return nil, failf("the answer switches to a protocol in which a secret could not be masked")
		}
		masked.Body = readCloser{&maskedFrames{masker: m, source: received.Body}, received.Body}
		return masked, nil
	}

	body, err := decode(received)
	if err != nil {
		return nil, err
	}
	masked.Header.Del("Content-Encoding")
	masked.Header.Del("Content-Length")
	masked.ContentLength = -1
	masked.Body = readCloser{&maskedReader{masker: m, source: body}, received.Body}
	return masked, nil
}

func decode(response *http.Response) (io.Reader, error) {
	switch strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
		return response.Body, nil
	case "gzip", "x-gzip":
		return gzip.NewReader(response.Body)
	}
	return nil, failf("the answer has an encoding in which a secret could not be masked")
}

// maskHeader drops a header whose name holds a secret, since the case of a name is not kept.
func (m *masker) maskHeader(header http.Header) http.Header {
	masked := http.Header{}
	for name, values := range header {
		lower := bytes.ToLower([]byte(name))
		if slices.ContainsFunc(m.forms, func(f form) bool { return bytes.Contains(lower, bytes.ToLower(f.secret)) }) {
			continue
		}
		for _, value := range values {
			masked[name] = append(masked[name], string(m.mask([]byte(value))))
		}
	}
	return masked
}

// maskedReader passes on at once all that cannot be the start of a secret.
type maskedReader struct {
	*masker
	source      io.Reader
	ready, held []byte
	buffer      []byte
	err         error
}

func (r *maskedReader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 {
		if r.err != nil || len(p) == 0 {
			return 0, r.err
		}
		var n int
		n, r.err = r.source.Read(p)
		r.buffer = append(append(r.buffer[:0], r.held...), p[:n]...)
		data := r.mask(r.buffer)
		sure := len(data)
		if !errors.Is(r.err, io.EOF) {
			sure -= r.unfinished(data)
		}
		r.ready = data[:sure]
		r.held = append(r.held[:0], data[sure:]...)
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}
