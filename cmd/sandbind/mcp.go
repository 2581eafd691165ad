package main

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/mcp"
)

func (a *app) mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp --tenant T --session S",
		Short: "Serve Python, a shell and file tools in a session's sandbox, over MCP on stdio",
		Long: `Serve Python, a shell and file tools in a session's sandbox, over MCP on stdin and stdout.
It first makes or wakes the sandbox, so that the tools' descriptions tell what that has.
On local and docker a new sandbox has no network, unless you pass --allow HOST, or
--network-access open.

On this program's own store it saves the files after each call, so that a lost or expired
sandbox comes back, and it sweeps. The checkpoints go beside the store, unless the config
file has [backups]. On an application's store, it leaves both to the application.

A desktop client's config:
  {"mcpServers": {"sandbox": {"command": "sandbind",
    "args": ["mcp", "--provider", "docker", "--tenant", "me", "--session", "desktop"]}}}`,
		Example: "  sandbind mcp --provider local --tenant acme --session chat-42",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	creation := creationFlags(cmd)
	a.allowFlags(cmd)
	var cfg toolkit.Config
	cmd.Flags().StringSliceVar(&cfg.Tools, "tools", nil,
		"the tools to offer, such as python,read_file (default: all but preview)")
	cmd.Flags().DurationVar(&cfg.PythonTimeout, "python-timeout", 0, "the time limit of a cell (default 5m)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return a.serveMCP(cmd.Context(), *key, *creation, cfg) }
	return cmd
}

func (a *app) serveMCP(ctx context.Context, key binding.Key, creation creation, tools toolkit.Config) error {
	kit, err := toolkit.New(tools)
	if err != nil {
		return usageError("%w", err)
	}
	network, err := a.gatewayConfig()
	if err != nil {
		return err
	}
	acq, err := a.newAcquirer(ctx, creation)
	if err != nil {
		return err
	}
	server := mcp.Config{Logger: slog.New(slog.NewTextHandler(a.stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))}
	var client *sandbind.Client
	if !creation.never {
		client, err = a.openClient(
			ctx,
			acq.store,
			sandbind.Config{Tools: tools, Gateway: network, Logger: server.Logger},
		)
		if err != nil {
			return err
		}
	}
	if client != nil {
		acq.manager = client.Manager()
	} else if network != nil {
		return usageError(
			"here --allow needs this program's own store, with a place for checkpoints, and no --existing",
		)
	}

	lease, err := acq.acquire(ctx, key, lifecycle.Passive())
	if err != nil {
		return err
	}
	kit, err = describe(ctx, kit, acq.manager, lease, network)
	lease.Release()
	if err != nil {
		return err
	}
	if client != nil {
		return mcp.ServeBackend(ctx, examinedClient{client, kit}, server, key, a.stdin, a.stdout)
	}
	server.Kit = kit
	server.Options = func(context.Context, binding.Key) ([]lifecycle.AcquireOption, error) { return acq.options, nil }
	return mcp.Serve(ctx, acq.manager, server, key, a.stdin, a.stdout)
}

// describe returns a kit that tells what a sandbox has, and can reach. It fails if a gateway would.
func describe(
	ctx context.Context, kit *toolkit.Kit, m *lifecycle.Manager, lease *lifecycle.Lease, network *gateway.Config,
) (*toolkit.Kit, error) {
	kit, err := kit.Examine(ctx, lease)
	if err != nil || network == nil {
		return kit, err
	}
	g, connection, err := serveGateway(ctx, m, lease, *network)
	if err != nil {
		return nil, err
	}
	connection.Close()
	reachable, err := g.Describe(ctx, lease.Key())
	if err != nil {
		return nil, err
	}
	return kit.With(reachable)
}

// examinedClient describes one session's own sandbox, which may be from another image than new ones are.
type examinedClient struct {
	*sandbind.Client
	kit *toolkit.Kit
}

func (c examinedClient) Tools(context.Context, binding.Key) ([]toolkit.Tool, error) {
	return c.kit.Tools(), nil
}
