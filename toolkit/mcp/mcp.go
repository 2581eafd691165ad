// Package mcp serves a toolkit's tools over the Model Context Protocol, on stdio and on streamable HTTP.
//
// Each call of a tool takes a lease of its own, so the sandbox sleeps between calls as usual, and listing the tools
// touches none. A client that asks for progress gets the output as it is printed, and one that cancels stops the work.
package mcp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
)

// Config says what to serve. A manager needs Kit. A [Backend] needs no field, and takes neither of the first two.
type Config struct {
	Kit *toolkit.Kit
	// Options, if set, gives the options of each call's lease, such as [lifecycle.WithEnvVars].
	Options func(ctx context.Context, key binding.Key) ([]lifecycle.AcquireOption, error)
	// Origins lists the web pages that may call the HTTP handler, such as "https://app.example". By default none may.
	// For a page of another origin, also answer its preflight requests.
	Origins []string
	// ResourceMetadataURL, if set, is where the host serves its OAuth protected resource metadata. A 401 names it.
	ResourceMetadataURL string
	// Logger hears of the host's failures, of which a client is told only the kind. The default is slog.Default.
	Logger *slog.Logger
}

// service is a config with its backend.
type service struct {
	Config
	backend Backend
}

// ServeBackend serves one session to one client, as on a program's stdin and stdout, until in or ctx ends.
func ServeBackend(
	ctx context.Context,
	backend Backend,
	cfg Config,
	key binding.Key,
	in io.Reader,
	out io.Writer,
) error {
	if err := cmp.Or(cfg.checkForBackend(backend), key.Validate()); err != nil {
		return err
	}
	server, err := service{cfg, backend}.server(ctx, key)
	if err != nil {
		return err
	}
	return server.Run(ctx, &sdk.IOTransport{Reader: io.NopCloser(in), Writer: unclosed{out}})
}

// Serve is [ServeBackend] for a manager and [Config.Kit].
func Serve(ctx context.Context, m *lifecycle.Manager, cfg Config, key binding.Key, in io.Reader, out io.Writer) error {
	backend, cfg, err := newKitBackend(m, cfg)
	if err != nil {
		return err
	}
	return ServeBackend(ctx, backend, cfg, key, in, out)
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

// server returns one whose calls also end with life.
func (s service) server(life context.Context, key binding.Key) (*sdk.Server, error) {
	tools, err := s.backend.Tools(life, key)
	if err != nil {
		return nil, err
	}
	server := sdk.NewServer(&sdk.Implementation{Name: "sandbind", Version: "1"}, nil)
	server.AddReceivingMiddleware(takePythonsShortName)
	for _, tool := range tools {
		definition := &sdk.Tool{
			Name:        tool.Name,
			Description: tool.Description,
			InputSchema: tool.Schema,
			Annotations: &sdk.ToolAnnotations{ReadOnlyHint: tool.ReadOnly},
		}
		server.AddTool(definition, s.toolHandler(life, key, tool))
	}
	return server, nil
}

// takePythonsShortName lets a client call [toolkit.Python] by either name, as a kit does.
func takePythonsShortName(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		if call, ok := request.(*sdk.CallToolRequest); ok && call.Params != nil && call.Params.Name == "python" {
			call.Params.Name = toolkit.Python
		}
		return next(ctx, method, request)
	}
}

func (s service) toolHandler(life context.Context, key binding.Key, tool toolkit.Tool) sdk.ToolHandler {
	return func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stopWatching := context.AfterFunc(life, cancel)
		defer stopWatching()
		result, err := s.call(ctx, key, tool, request)
		if err != nil {
			// Clients hide a protocol error from the model, so a failure is a result.
			result.Text = strings.TrimLeft(result.Text+"\n"+s.explain(ctx, key, err), "\n")
			result.IsError = true
		}
		content := []sdk.Content{&sdk.TextContent{Text: result.Text}}
		for _, image := range result.Images {
			content = append(content, &sdk.ImageContent{MIMEType: image.MIMEType, Data: image.Data})
		}
		return &sdk.CallToolResult{Content: content, IsError: result.IsError}, nil
	}
}

func (s service) call(
	ctx context.Context,
	key binding.Key,
	tool toolkit.Tool,
	request *sdk.CallToolRequest,
) (toolkit.Result, error) {
	progress := startProgress(ctx, request)
	defer progress.stop()
	// A request's ID starts again on each connection, so it is no call's ID.
	return s.backend.Call(
		ctx,
		key,
		toolkit.Call{Name: tool.Name, Arguments: request.Params.Arguments, Output: progress},
	)
}

func (cfg Config) log(message string, key binding.Key, err error) {
	cmp.Or(cfg.Logger, slog.Default()).
		Warn(message, "tenant", key.Tenant, "session", key.Session, "error", redact.Text(err.Error()))
}

// explain logs an error, and returns its kind for the model. Its text may name other sessions.
func (s service) explain(ctx context.Context, key binding.Key, err error) string {
	if ctx.Err() != nil || errors.Is(err, lifecycle.ErrInterrupted) {
		return "The call was stopped."
	}
	s.log("sandbind: a tool call failed", key, err)
	switch {
	case errors.Is(err, lifecycle.ErrQuota):
		return "Too many sandboxes are running. Try again later."
	case errors.Is(err, lifecycle.ErrEnded):
		return "This session has ended."
	case errors.Is(err, lifecycle.ErrLost), errors.Is(err, lifecycle.ErrNoSandbox):
		return "This session has no sandbox, and none could be made."
	}
	return "The sandbox, its backups or the tool could not be reached. The call may or may not have taken effect."
}
