// Package wire speaks Daytona's HTTP APIs: the control plane, and the toolbox in each sandbox.
// It decides nothing: what an answer proves is for package daytona to say.
package wire

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/sandbind/sandbind/providers/internal/rest"
)

// sdkVersion selects the format of some replies.
const sdkVersion = "0.205.1"

// API is a client of the control plane. Its errors are *rest.Error.
type API struct {
	client *rest.Client
	url    string
	header http.Header
}

// NewAPI returns a client of the control plane at baseURL. The organization matters only with a JWT.
func NewAPI(client *rest.Client, baseURL, token, organization string) *API {
	client.RateLimit = func(e *rest.Error) (time.Duration, bool) { return rest.RetryAfter(e.Header), true }
	header := http.Header{"Authorization": {"Bearer " + token}, "X-Daytona-Sdk-Version": {sdkVersion}}
	if organization != "" {
		header.Set("X-Daytona-Organization-Id", organization)
	}
	return &API{client: client, url: baseURL, header: header}
}

// NewSandbox is the body of a create.
type NewSandbox struct {
	Name            string            `json:"name"`
	Snapshot        string            `json:"snapshot,omitempty"`
	BuildInfo       *BuildInfo        `json:"buildInfo,omitempty"`
	CPU             int               `json:"cpu,omitempty"`
	Memory          int               `json:"memory,omitempty"`
	Disk            int               `json:"disk,omitempty"`
	Env             map[string]string `json:"env,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	Public          bool              `json:"public,omitempty"`
	Target          string            `json:"target,omitempty"`
	NetworkBlockAll bool              `json:"networkBlockAll,omitempty"`
	NetworkAllow    string            `json:"networkAllowList,omitempty"`
	DomainAllow     string            `json:"domainAllowList,omitempty"`
	AutoStop        int               `json:"autoStopInterval,omitempty"`
	AutoArchive     int               `json:"autoArchiveInterval,omitempty"`
	// AutoDelete is -1 for never. Zero would make any stop destroy the sandbox, so it cannot be sent.
	AutoDelete int `json:"autoDeleteInterval,omitempty"`
}

// BuildInfo is how an image is asked for.
type BuildInfo struct {
	Dockerfile string `json:"dockerfileContent"`
}

// Sandbox is the control plane's record. Its variables, which replies echo, are left out on purpose.
type Sandbox struct {
	ID              string            `json:"id"`
	OrganizationID  string            `json:"organizationId"`
	Name            string            `json:"name"`
	Labels          map[string]string `json:"labels"`
	State           string            `json:"state"`
	DesiredState    string            `json:"desiredState"`
	ErrorReason     string            `json:"errorReason"`
	Public          bool              `json:"public"`
	Recoverable     *bool             `json:"recoverable"`
	ToolboxProxyURL string            `json:"toolboxProxyUrl"`
	DaemonVersion   string            `json:"daemonVersion"`
	AutoDelete      *float64          `json:"autoDeleteInterval"`
}

func (a *API) call(ctx context.Context, req rest.Request, out any) error {
	req.URL = a.url + req.URL
	req.Header = a.header
	_, err := a.client.Call(ctx, req, out)
	return err
}

func (a *API) get(ctx context.Context, path string, out any) error {
	return a.call(ctx, rest.Request{Method: http.MethodGet, URL: path}, out)
}

// Create asks for a sandbox, once.
func (a *API) Create(ctx context.Context, body NewSandbox) (s Sandbox, err error) {
	secrets := slices.Collect(maps.Values(body.Env))
	err = a.call(ctx, rest.Request{Method: http.MethodPost, URL: "/sandbox", JSON: body, Secrets: secrets}, &s)
	return s, err
}

// Get finds a sandbox by its ID, or failing that by its name.
func (a *API) Get(ctx context.Context, idOrName string) (s Sandbox, err error) {
	err = a.get(ctx, "/sandbox/"+idOrName, &s)
	return s, err
}

// Start asks for a sandbox to start. Like Stop and Delete, it returns once that is accepted.
func (a *API) Start(ctx context.Context, id string) error {
	req := rest.Request{Method: http.MethodPost, URL: "/sandbox/" + id + "/start", Repeatable: true}
	return a.call(ctx, req, &Sandbox{})
}

// Stop asks for a sandbox to stop.
func (a *API) Stop(ctx context.Context, id string) error {
	return a.call(ctx, rest.Request{Method: http.MethodPost, URL: "/sandbox/" + id + "/stop"}, &Sandbox{})
}

// Delete asks for a sandbox to be destroyed.
func (a *API) Delete(ctx context.Context, id string) error {
	return a.call(ctx, rest.Request{Method: http.MethodDelete, URL: "/sandbox/" + id}, nil)
}

// Touch restarts the idle clock. It succeeds whatever the sandbox's state.
func (a *API) Touch(ctx context.Context, id string) error {
	route := "/sandbox/" + id + "/last-activity"
	return a.call(ctx, rest.Request{Method: http.MethodPost, URL: route, JSON: struct{}{}, Repeatable: true}, nil)
}

// Page is one page of a listing.
type Page struct {
	Items      []Sandbox `json:"items"`
	NextCursor string    `json:"nextCursor"`
}

// UnmarshalJSON also takes the bare array of older servers.
func (p *Page) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("[")) {
		return json.Unmarshal(data, &p.Items)
	}
	type plain Page
	return json.Unmarshal(data, (*plain)(p))
}

// List returns one page of the sandboxes that have all the labels.
func (a *API) List(ctx context.Context, labels map[string]string, limit int, cursor string) (page Page, err error) {
	query := url.Values{"limit": {strconv.Itoa(limit)}}
	if len(labels) > 0 {
		filter, _ := json.Marshal(labels) // cannot fail for strings
		query.Set("labels", string(filter))
	}
	if cursor != "" {
		query.Set("cursor", cursor)
	}
	err = a.get(ctx, "/sandbox?"+query.Encode(), &page)
	return page, err
}

// KeyOrganization returns the key's organization, which older servers leave empty.
func (a *API) KeyOrganization(ctx context.Context) (string, error) {
	var key struct{ OrganizationID string }
	err := a.get(ctx, "/api-keys/current", &key)
	return key.OrganizationID, err
}

// ToolboxURL is for a sandbox whose record lacks it.
func (a *API) ToolboxURL(ctx context.Context, id string) (string, error) {
	var reply struct{ URL string }
	err := a.get(ctx, "/sandbox/"+id+"/toolbox-proxy-url", &reply)
	return reply.URL, err
}

// Preview is the address of a port. The token that comes with it is left out on purpose: unless the address is a
// signed one, that token also opens a shell.
type Preview struct{ SandboxID, URL string }

// Preview returns the plain address of a port, which is enough only for a public sandbox.
func (a *API) Preview(ctx context.Context, id string, port int) (p Preview, err error) {
	err = a.get(ctx, fmt.Sprintf("/sandbox/%s/ports/%d/preview-url", id, port), &p)
	return p, err
}

// SignedPreview returns an address that opens one port, and nothing else, for a time.
func (a *API) SignedPreview(ctx context.Context, id string, port int, life time.Duration) (p Preview, err error) {
	route := fmt.Sprintf("/sandbox/%s/ports/%d/signed-preview-url?expiresInSeconds=%d", id, port, life/time.Second)
	err = a.get(ctx, route, &p)
	return p, err
}
