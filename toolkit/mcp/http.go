package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle"
)

const clientHeader = "Mcp-Session-Id"

type handler struct {
	service
	sessionFor func(*http.Request) (binding.Key, error)
	// calls has a pointer to the cancel function of each callID in flight.
	calls sync.Map
}

type callID struct {
	key             binding.Key
	client, request string
}

// NewBackendHandler returns a handler for streamable HTTP. sessionFor must authenticate each request, and return its
// session. If it fails, the answer is 401, without the error's text. A web page's requests are refused,
// unless it is among [Config.Origins].
//
// It keeps nothing between requests, so any replica can serve any. A client stops a call by closing its
// connection, or by a cancellation that reaches the same replica. The host's own check is the only one: the
// Host header is not examined.
func NewBackendHandler(
	backend Backend,
	cfg Config,
	sessionFor func(*http.Request) (binding.Key, error),
) (http.Handler, error) {
	if sessionFor == nil {
		return nil, errors.New("mcp: a function must map each request to its session")
	}
	if err := cfg.checkForBackend(backend); err != nil {
		return nil, err
	}
	protection := http.NewCrossOriginProtection()
	for _, origin := range cfg.Origins {
		if err := protection.AddTrustedOrigin(origin); err != nil {
			return nil, fmt.Errorf("mcp: %w", err)
		}
	}
	return protection.Handler(&handler{service: service{cfg, backend}, sessionFor: sessionFor}), nil
}

// NewHandler is [NewBackendHandler] for a manager and [Config.Kit].
func NewHandler(
	m *lifecycle.Manager,
	cfg Config,
	sessionFor func(*http.Request) (binding.Key, error),
) (http.Handler, error) {
	backend, cfg, err := newKitBackend(m, cfg)
	if err != nil {
		return nil, err
	}
	return NewBackendHandler(backend, cfg, sessionFor)
}

// challenge returns the WWW-Authenticate header of a 401.
func (h *handler) challenge() string {
	if h.ResourceMetadataURL == "" {
		return "Bearer"
	}
	return fmt.Sprintf("Bearer resource_metadata=%q", h.ResourceMetadataURL)
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// An Origin that matches the Host proves nothing: a page can point its own name at this server.
	if origin := r.Header.Get("Origin"); origin != "" && !slices.Contains(h.Origins, origin) {
		http.Error(w, "This origin is not allowed.", http.StatusForbidden)
		return
	}
	key, err := h.sessionFor(r)
	if err != nil || key.Validate() != nil {
		w.Header().Set("WWW-Authenticate", h.challenge())
		http.Error(w, "This request has no session.", http.StatusUnauthorized)
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, sdk.DefaultMaxRequestBodyBytes))
	if err != nil {
		http.Error(w, "The request is cut, or over 4 MiB long.", http.StatusRequestEntityTooLarge)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()

	// With no sessions the SDK cannot match a cancellation to its call, so that is done here.
	var message struct {
		ID     json.RawMessage
		Method string
		Params struct{ RequestID json.RawMessage }
	}
	_ = json.Unmarshal(body, &message) // the SDK refuses what is not a message
	client := r.Header.Get(clientHeader)
	switch message.Method {
	case "initialize":
		w.Header().Set(clientHeader, random.Hex(16)) // it only tells two clients' request IDs apart
	case "tools/call":
		id := callID{key, client, string(message.ID)}
		h.calls.Store(id, &cancel)
		defer h.calls.CompareAndDelete(id, &cancel)
	case "notifications/cancelled":
		if stop, found := h.calls.Load(callID{key, client, string(message.Params.RequestID)}); found {
			(*stop.(*context.CancelFunc))()
		}
	}
	server, err := h.server(ctx, key)
	if err != nil {
		http.Error(w, h.explain(ctx, key, err), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("X-Accel-Buffering", "no") // or nginx holds back the progress
	// The SDK's check of the Host would refuse all that comes through a proxy on the same machine.
	options := &sdk.StreamableHTTPOptions{Stateless: true, DisableLocalhostProtection: true}
	sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, options).ServeHTTP(w, r)
}
