// Package rest is the HTTP client of the hosted providers. It follows no redirect, bounds every reply,
// keeps secrets out of its errors, and repeats only what is safe to repeat.
package rest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/ratelimit"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/internal/wait"
)

const (
	maxReply = 16 << 20
	maxTries = 4
	// maxWait is the longest that a rate limit is waited out. A longer one is the caller's to handle.
	maxWait = 10 * time.Second
	// defaultStall is past the 70 s for which E2B may work on one request.
	defaultStall = 90 * time.Second
)

// Client sends requests to one service.
type Client struct {
	http *http.Client
	// Stall is how long a request may go without progress.
	Stall time.Duration
	// RateLimit reads a 429. It returns how long the service asks to wait, and whether waiting can help.
	RateLimit func(*Error) (wait time.Duration, transient bool)
	secrets   []string
}

// New returns a client that uses base's transport, and redacts the given secrets.
func New(base *http.Client, stall time.Duration, secrets ...string) *Client {
	var own http.Client
	if base != nil {
		own = *base
	} else if transport, ok := http.DefaultTransport.(*http.Transport); ok {
		transport = transport.Clone()
		transport.MaxIdleConnsPerHost = 32
		own.Transport = transport
	}
	// A whole-request timeout would cut long commands, and a redirect would carry the key elsewhere.
	own.Timeout = 0
	own.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{http: &own, Stall: cmp.Or(stall, defaultStall), secrets: secrets}
}

// Request is one call.
type Request struct {
	Method, URL string
	Host        string // overrides the Host header
	Header      http.Header
	// The body is one of these. A request with a Stream is sent at most once.
	JSON   any
	Bytes  []byte
	Stream io.ReadCloser
	// Repeatable allows another try even if an earlier one may have landed. A GET always is.
	Repeatable bool
	// NoHeaderTimeout waits for the reply's header for as long as the context lasts.
	NoHeaderTimeout bool
	// Secrets are kept out of errors, besides the client's own.
	Secrets []string
}

// Call sends a request and decodes its JSON reply into out, unless that is nil. The error is an [*Error].
func (c *Client) Call(ctx context.Context, req Request, out any) (http.Header, error) {
	var header http.Header
	err := c.retry(ctx, req, func(resp *http.Response) error {
		defer resp.Body.Close()
		header = resp.Header
		body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply+1))
		switch {
		case err != nil:
			return err
		case len(body) > maxReply:
			message := fmt.Sprintf("the reply is over %d bytes long", maxReply)
			return &Error{Status: resp.StatusCode, TooLong: true, Message: message}
		case out != nil && json.Unmarshal(body, out) != nil:
			// The body is not quoted: a reply may echo the sandbox's variables.
			contentType := resp.Header.Get("Content-Type")
			message := fmt.Sprintf("the reply (%.40q) is not the JSON expected: is the URL right?", contentType)
			return &Error{Status: resp.StatusCode, Message: message}
		}
		return nil
	})
	return header, err
}

// Open sends a request and returns a 2xx reply, whose body fails if it stalls. The error is an [*Error].
func (c *Client) Open(ctx context.Context, req Request) (opened *http.Response, err error) {
	err = c.retry(ctx, req, func(resp *http.Response) error {
		opened = resp
		return nil
	})
	return opened, err
}

func (c *Client) retry(ctx context.Context, req Request, accept func(*http.Response) error) error {
	mayHaveLanded := false
	for try := 1; ; try++ {
		failure := c.try(ctx, req, accept)
		if failure == nil {
			return nil
		}
		failure.verbatim = failure.Message
		failure.Message = c.Redact(failure.Message, req.Secrets)
		failure.Repeated = mayHaveLanded
		rateLimited := failure.Status == http.StatusTooManyRequests
		if !failure.Unsent && !rateLimited {
			mayHaveLanded = true
		}

		transient := req.isRetryable(failure)
		if rateLimited {
			failure.RetryAfter, transient = c.RateLimit(failure)
		}
		if !transient || failure.Header.Get("Should-Retry") == "false" {
			return failure
		}
		if rateLimited {
			ratelimit.Report(ctx, failure.RetryAfter)
		}
		if try == maxTries || req.Stream != nil || failure.RetryAfter > maxWait || ctx.Err() != nil {
			return failure
		}
		pause := max(failure.RetryAfter, wait.Jitter(50*time.Millisecond<<try))
		if err := wait.Sleep(ctx, pause); err != nil {
			failure.Err = err
			return failure
		}
	}
}

// isRetryable reports whether another try is safe and may succeed, after a failure that is not a rate limit.
func (r Request) isRetryable(failure *Error) bool {
	if !r.Repeatable && r.Method != http.MethodGet {
		return failure.Unsent
	}
	switch failure.Status {
	case 0, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

func (c *Client) try(ctx context.Context, req Request, accept func(*http.Response) error) *Error {
	if err := ctx.Err(); err != nil {
		return &Error{Unsent: true, Err: err}
	}
	dog := newWatchdog(ctx, c.Stall)
	request, err := req.build(dog)
	if err != nil {
		dog.close()
		return &Error{Unsent: true, Err: err}
	}
	if !req.NoHeaderTimeout {
		dog.arm()
	}
	resp, err := c.http.Do(request)
	dog.replied()
	if err != nil {
		defer dog.close()
		return transportError(dog.explain(err))
	}
	resp.Body = dog.watchReply(resp.Body)
	if resp.StatusCode/100 != 2 {
		return readError(resp)
	}
	if err := accept(resp); err != nil {
		failure, ok := errors.AsType[*Error](err)
		if !ok {
			failure = transportError(err)
		}
		return failure
	}
	return nil
}

func (r Request) build(dog *watchdog) (*http.Request, error) {
	header := http.Header{"User-Agent": {"sandbind"}}
	var body io.Reader
	switch {
	case r.JSON != nil:
		data, err := json.Marshal(r.JSON)
		if err != nil {
			return nil, err
		}
		body = bytes.NewReader(data)
		header.Set("Content-Type", "application/json")
	case r.Bytes != nil:
		body = bytes.NewReader(r.Bytes)
	case r.Stream != nil:
		body = dog.watchUpload(r.Stream)
	}
	request, err := http.NewRequestWithContext(dog.ctx, r.Method, r.URL, body)
	if err != nil {
		return nil, err
	}
	maps.Copy(header, r.Header)
	request.Header = header
	request.Host = cmp.Or(r.Host, request.Host)
	return request, nil
}

// Redact makes text from a service fit for an error, without the client's secrets or the given ones.
func (c *Client) Redact(text string, secrets []string) string {
	return redact.Text(text, slices.Concat(c.secrets, secrets)...)
}

// BaseURL checks a service's address, and returns it without a trailing slash. Errors do not quote it,
// in case it holds a password.
func BaseURL(name, raw string) (string, error) {
	u, err := url.Parse(strings.TrimSpace(raw))
	if err != nil || !isBaseURL(u) {
		return "", fmt.Errorf("%s is not an http or https URL without credentials or a query", name)
	}
	return strings.TrimRight(u.String(), "/"), nil
}

func isBaseURL(u *url.URL) bool {
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	hasExtras := u.User != nil || u.RawQuery != "" || u.Fragment != ""
	return isHTTP && u.Host != "" && !hasExtras
}

// Credential checks that a key can be sent in a header, and returns it without surrounding space.
func Credential(name, raw string) (string, error) {
	key := strings.TrimSpace(raw)
	if key == "" {
		return "", fmt.Errorf("%s is not set", name)
	}
	if strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s has a space, or a character that is not ASCII", name)
	}
	return key, nil
}
