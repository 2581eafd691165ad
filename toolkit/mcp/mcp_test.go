package mcp_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	protocol "github.com/mark3labs/mcp-go/mcp"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/mcp"
)

// config is what a host serves.
type config struct {
	mcp.Config
	manager *lifecycle.Manager
}

func newConfig(t *testing.T) config {
	NeedProgram(t, "/usr/bin/python3")
	quiet := slog.New(slog.DiscardHandler)
	m := Must(lifecycle.New(t.Context(), memstore.New(), lifecycle.Config{
		Namespace:    "test",
		Logger:       quiet,
		Environments: []lifecycle.Environment{{Name: "here", Provider: testproviders.New(t, "local"), MaxRunning: 2}},
	}))(t)
	t.Cleanup(func() { OK(t, m.Close(context.Background())) })
	return config{mcp.Config{Kit: Must(toolkit.New(toolkit.Config{}))(t), Logger: quiet}, m}
}

func listen(t *testing.T, cfg config) string {
	server := httptest.NewServer(
		Must(mcp.NewHandler(cfg.manager, cfg.Config, func(r *http.Request) (binding.Key, error) {
			if session, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer key-of-"); ok {
				return binding.Key{Tenant: "acme", Session: session}, nil
			}
			return binding.Key{}, errors.New("a private reason")
		}))(t),
	)
	t.Cleanup(server.Close)
	return server.URL
}

// peer is a client from another library than the server's.
type peer struct {
	*testing.T
	*client.Client
	progress chan string
}

func connect(t *testing.T, way transport.Interface, version string) peer {
	p := peer{t, client.NewClient(way), make(chan string, 100)}
	OK(t, p.Start(t.Context()))
	t.Cleanup(func() { _ = p.Close() })
	p.OnNotification(func(n protocol.JSONRPCNotification) {
		p.progress <- fmt.Sprint(n.Params.AdditionalFields["message"])
	})
	hello := protocol.InitializeRequest{
		Params: protocol.InitializeParams{
			ProtocolVersion: version,
			ClientInfo:      protocol.Implementation{Name: "test", Version: "1"},
		},
	}
	Must(p.Initialize(t.Context(), hello))(t)
	return p
}

func overHTTP(t *testing.T, url, session, version string) peer {
	return connect(
		t,
		Must(
			transport.NewStreamableHTTP(
				url,
				transport.WithHTTPHeaders(map[string]string{"Authorization": "Bearer key-of-" + session}),
			),
		)(t),
		version,
	)
}

func overPipes(t *testing.T, cfg config, version string) peer {
	requests, toServer := io.Pipe()
	replies, toClient := io.Pipe()
	go func() {
		key := binding.Key{Tenant: "acme", Session: "chat"}
		toClient.CloseWithError(mcp.Serve(t.Context(), cfg.manager, cfg.Config, key, requests, toClient))
	}()
	return connect(t, transport.NewIO(replies, toServer, io.NopCloser(strings.NewReader(""))), version)
}

func (p peer) try(ctx context.Context, code string) (*protocol.CallToolResult, error) {
	request := protocol.CallToolRequest{
		Params: protocol.CallToolParams{
			Name:      "python",
			Arguments: map[string]any{"code": code},
			Meta:      &protocol.Meta{ProgressToken: "t"},
		},
	}
	return p.CallTool(ctx, request)
}

func (p peer) python(code string) string {
	p.Helper()
	return Must(p.try(p.Context(), code))(p.T).Content[0].(protocol.TextContent).Text
}

const older, loop = "2025-06-18", "print('begun')\nwhile True: pass"

func (p peer) awaitLoop() {
	for !strings.Contains(<-p.progress, "begun") {
		p.Log("no output yet")
	}
}

func (p peer) hangUpOnALoop() {
	ctx, hangUp := context.WithCancel(p.Context())
	go func() {
		p.awaitLoop()
		hangUp()
	}()
	Is(p.T, Err(p.try(ctx, loop)), context.Canceled)
}

func (p peer) cancelALoop() {
	params := map[string]any{
		"name":      "python",
		"arguments": map[string]any{"code": loop},
		"_meta":     map[string]any{"progressToken": "t"},
	}
	loop := transport.JSONRPCRequest{
		JSONRPC: "2.0",
		ID:      protocol.NewRequestId("loop"),
		Method:  "tools/call",
		Params:  params,
	}
	go p.GetTransport().SendRequest(p.Context(), loop) //nolint:errcheck // it is cancelled
	p.awaitLoop()
	cancellation := protocol.Notification{
		Method: "notifications/cancelled",
		Params: protocol.NotificationParams{AdditionalFields: map[string]any{"requestId": "loop"}},
	}
	OK(
		p.T,
		p.GetTransport().
			SendNotification(p.Context(), protocol.JSONRPCNotification{JSONRPC: "2.0", Notification: cancellation}),
	)
}

func TestAnIndependentClient(t *testing.T) {
	for _, version := range []string{older, protocol.LATEST_PROTOCOL_VERSION} {
		for _, way := range []string{"stdio", "HTTP"} {
			t.Run(way+" "+version, func(t *testing.T) {
				t.Parallel()
				cfg := newConfig(t)
				var p peer
				if way == "HTTP" {
					p = overHTTP(t, listen(t, cfg), "chat", version)
				} else {
					p = overPipes(t, cfg, version)
				}
				Equal(t, "tools", len(Must(p.ListTools(t.Context(), protocol.ListToolsRequest{}))(t).Tools), 8)
				Equal(t, "a cell", p.python("x = 41\nx + 1"), "42")
				var dot bytes.Buffer
				OK(t, png.Encode(&dot, image.NewGray(image.Rect(0, 0, 1, 1))))
				const draw = "class P:\n    def _repr_png_(self): return bytes.fromhex('%x')\ndisplay(P())\n1 / 0"
				r := Must(p.try(t.Context(), fmt.Sprintf(draw, dot.Bytes())))(t)
				Equal(
					t,
					"an error and an image",
					fmt.Sprint(r.IsError, r.Content[1].(protocol.ImageContent).MIMEType),
					"trueimage/png",
				)

				if way == "HTTP" && version != older { // where a cancellation is the end of the request
					p.hangUpOnALoop()
				} else {
					p.cancelALoop()
				}
				Equal(t, "after a cancellation", p.python("x"), "41")
			})
		}
	}
}

func TestEachRequestOverHTTPIsMappedToItsSession(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t)
	Mentions(t, Err(mcp.NewHandler(cfg.manager, cfg.Config, nil)), "session")
	url, version := listen(t, cfg), older
	first := overHTTP(t, url, "first", version)
	first.python("secret = 1")
	Contains(t, overHTTP(t, url, "second", version).python("secret"), "NameError")
	Equal(t, "on another replica", overHTTP(t, listen(t, cfg), "first", version).python("secret"), "1")
	refused := Must(overHTTP(t, url, "third", version).try(t.Context(), "1"))(t)
	Equal(t, "at the cap", fmt.Sprint(refused.Content[0].(protocol.TextContent).Text, refused.IsError),
		"Too many sandboxes are running. Try again later.true")

	first.hangUpOnALoop()
	Equal(t, "after a client has hung up", first.python("secret"), "1")
}

func TestTheHeadersOfHTTP(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t)
	cfg.Origins = []string{"https://app.example"}
	cfg.ResourceMetadataURL = "https://app.example/metadata"
	url := listen(t, cfg)
	post := func(key string, headers ...string) string {
		const ping = `{"jsonrpc": "2.0", "id": 1, "method": "ping"}`
		request := Must(http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(ping)))(t)
		request.Host = "rebound.example"
		request.Header.Set("Authorization", "Bearer "+key)
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Accept", "application/json, text/event-stream")
		for header := range slices.Chunk(headers, 2) {
			request.Header.Set(header[0], header[1])
		}
		resp, err := http.DefaultClient.Do(request)
		OK(t, err)
		defer resp.Body.Close()
		body := string(Must(io.ReadAll(resp.Body))(t))
		Equal(t, "whether it has the host's error", strings.Contains(body, "private"), false)
		return fmt.Sprint(
			resp.StatusCode,
			" ",
			resp.Header.Get("WWW-Authenticate"),
			resp.Header.Get("X-Accel-Buffering"),
		)
	}
	Equal(t, "a program", post("key-of-chat"), "200 no")
	Equal(t, "a listed page", post("key-of-chat", "Origin", "https://app.example"), "200 no")
	Equal(t, "a wrong key", post("guess"), `401 Bearer resource_metadata="https://app.example/metadata"`)
	Equal(t, "another site", post("key-of-chat", "Sec-Fetch-Site", "cross-site"), "403 ")
	Equal(t, "a page whose name points here", post("key-of-chat", "Origin", "http://rebound.example"), "403 ")
}

func TestACustomToolIsServedToo(t *testing.T) {
	t.Parallel()
	cfg := newConfig(t)
	whoami := toolkit.CustomTool{
		Tool: toolkit.Tool{Name: "whoami", Description: "Tell the session."},
		Run: func(_ context.Context, lease *lifecycle.Lease, _ toolkit.Call) (toolkit.Result, error) {
			return toolkit.Result{Text: lease.Key().Session}, nil
		},
	}
	cfg.Kit = Must(toolkit.New(toolkit.Config{Custom: []toolkit.CustomTool{whoami}}))(t)
	p := overPipes(t, cfg, older)
	listed := Must(p.ListTools(t.Context(), protocol.ListToolsRequest{}))(t).Tools
	Contains(t, fmt.Sprint(listed), "Tell the session.", "run_python")
	result := Must(
		p.CallTool(t.Context(), protocol.CallToolRequest{Params: protocol.CallToolParams{Name: "whoami"}}),
	)(
		t,
	)
	Equal(t, "its answer", result.Content[0].(protocol.TextContent).Text, "chat")
}
