// Package wire speaks E2B's HTTP APIs: the control plane, and envd, the daemon in each sandbox.
// It decides nothing: what an answer proves is for package e2b to say.
package wire

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/providers/internal/rest"
)

// API is a client of the control plane. Its errors are *rest.Error.
type API struct {
	client   *rest.Client
	url, key string
	// Older and compatible servers lack the v2 routes for create and connect.
	oldCreate, oldConnect atomic.Bool
}

// NewAPI returns a client of the control plane at baseURL.
func NewAPI(client *rest.Client, baseURL, key string) *API {
	client.RateLimit = func(e *rest.Error) (time.Duration, bool) {
		return rest.RetryAfter(e.Header), !e.Mentions("concurrent")
	}
	return &API{client: client, url: baseURL, key: key}
}

// NewSandbox is the body of a create.
type NewSandbox struct {
	TemplateID      string            `json:"templateID"`
	Timeout         int               `json:"timeout"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory *bool             `json:"autoPauseMemory,omitempty"`
	Secure          bool              `json:"secure,omitempty"`
	Metadata        map[string]string `json:"metadata,omitempty"`
	EnvVars         map[string]string `json:"envVars,omitempty"`
	AllowInternet   *bool             `json:"allow_internet_access,omitempty"`
	Network         Network           `json:"network,omitzero"`
}

// Network holds a sandbox's traffic rules.
type Network struct {
	AllowOut           []string `json:"allowOut,omitempty"`
	DenyOut            []string `json:"denyOut,omitempty"`
	AllowPublicTraffic *bool    `json:"allowPublicTraffic,omitempty"`
}

// Sandbox has the fields of a create, connect, get or list reply. Each fills only some.
type Sandbox struct {
	ID           string            `json:"sandboxID"`
	State        string            `json:"state"`
	Metadata     map[string]string `json:"metadata"`
	EnvdVersion  string            `json:"envdVersion"`
	AccessToken  string            `json:"envdAccessToken"`
	TrafficToken string            `json:"trafficAccessToken"`
	Domain       string            `json:"domain"`
	Network      struct {
		AllowPublicTraffic *bool `json:"allowPublicTraffic"`
	} `json:"network"`
	Lifecycle struct {
		OnTimeout string `json:"onTimeout"`
	} `json:"lifecycle"`
}

func (a *API) request(method, path string, body any) rest.Request {
	return rest.Request{Method: method, URL: a.url + path, Header: http.Header{"X-Api-Key": {a.key}}, JSON: body}
}

func (a *API) call(ctx context.Context, req rest.Request, out any) error {
	_, err := a.client.Call(ctx, req, out)
	return err
}

// Create makes a sandbox. It is never repeated once sent, since a server may ignore the idempotency key.
func (a *API) Create(ctx context.Context, body NewSandbox, idempotencyKey string) (created Sandbox, err error) {
	err = withRouteFallback(&a.oldCreate, func(prefix string) error {
		body.Secure = prefix == "" // v2 always is; without it an older server leaves envd open to all
		req := a.request(http.MethodPost, prefix+"/sandboxes", body)
		req.Secrets = slices.Collect(maps.Values(body.EnvVars))
		if idempotencyKey != "" && prefix != "" {
			// Under the header's canonical name, net/http would itself resend the request.
			req.Header["idempotency-key"] = []string{idempotencyKey}
		}
		return a.call(ctx, req, &created)
	})
	return created, err
}

// Connect resumes a sandbox if need be, and extends its deadline.
func (a *API) Connect(ctx context.Context, id string, timeout int) (connected Sandbox, err error) {
	err = withRouteFallback(&a.oldConnect, func(prefix string) error {
		req := a.request(http.MethodPost, prefix+"/sandboxes/"+id+"/connect", map[string]int{"timeout": timeout})
		req.Repeatable = true
		return a.call(ctx, req, &connected)
	})
	return connected, err
}

// withRouteFallback tries a v2 route and then the unversioned one, and remembers in old if only that one works.
func withRouteFallback(old *atomic.Bool, call func(prefix string) error) error {
	if !old.Load() {
		if err := call("/v2"); err == nil || !UnknownRoute(rest.Failure(err)) {
			return err
		}
	}
	err := call("")
	if err == nil {
		old.Store(true)
	}
	return err
}

// UnknownRoute reports whether a server says that it has no such operation.
func UnknownRoute(e *rest.Error) bool {
	switch e.Status {
	case http.StatusMethodNotAllowed:
		return true
	case http.StatusNotFound, http.StatusBadRequest:
		plainNotFound := e.Status == http.StatusNotFound && !e.Structured
		return plainNotFound || e.Mentions("no matching operation", "method not allowed")
	}
	return false
}

// Get reads a sandbox without resuming it.
func (a *API) Get(ctx context.Context, id string) (detail Sandbox, err error) {
	err = a.call(ctx, a.request(http.MethodGet, "/sandboxes/"+id, nil), &detail)
	return detail, err
}

// Pause blocks until the sandbox is paused.
func (a *API) Pause(ctx context.Context, id string, keepMemory bool) error {
	req := a.request(http.MethodPost, "/sandboxes/"+id+"/pause", map[string]bool{"memory": keepMemory})
	return a.call(ctx, req, nil)
}

// Extend moves a running sandbox's deadline to at least this many seconds from now.
func (a *API) Extend(ctx context.Context, id string, seconds int) error {
	req := a.request(http.MethodPost, "/sandboxes/"+id+"/refreshes", map[string]int{"duration": seconds})
	if seconds > 3600 { // the most that a refresh takes
		req = a.request(http.MethodPost, "/sandboxes/"+id+"/timeout", map[string]int{"timeout": seconds})
	}
	req.Repeatable = true
	return a.call(ctx, req, nil)
}

// Kill deletes a sandbox.
func (a *API) Kill(ctx context.Context, id string) error {
	req := a.request(http.MethodDelete, "/sandboxes/"+id, nil)
	req.Repeatable = true
	return a.call(ctx, req, nil)
}

// List returns one page of running and paused sandboxes. Servers differ in how often they decode the
// filter, so its names and values must need no escaping.
func (a *API) List(
	ctx context.Context,
	filter map[string]string,
	token string,
) (page []Sandbox, next string, err error) {
	query := url.Values{"limit": {"100"}}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(filter)) {
		pairs = append(pairs, name+"="+filter[name])
	}
	if len(pairs) > 0 {
		query.Set("metadata", strings.Join(pairs, "&"))
	}
	if token != "" {
		query.Set("nextToken", token)
	}
	header, err := a.client.Call(ctx, a.request(http.MethodGet, "/v2/sandboxes?"+query.Encode(), nil), &page)
	return page, header.Get("X-Next-Token"), err
}

// CheckTeam succeeds only if the key belongs to the team.
func (a *API) CheckTeam(ctx context.Context, teamID string) error {
	path := "/teams/" + url.PathEscape(teamID) + "/metrics/max?metric=concurrent_sandboxes"
	return a.call(ctx, a.request(http.MethodGet, path, nil), &struct{}{})
}
