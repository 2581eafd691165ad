package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/preview"
)

const previewKeyVariable = "SANDBIND_PREVIEW_KEY"

func (a *app) previewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "preview --tenant T --session S --port N",
		Short: "Print a link to a port of a session's sandbox, and serve it until interrupted",
		Long: `Print a link to a port of a session's sandbox, and serve it on loopback until interrupted. A request
wakes the sandbox and starts its services. The link is the first line of the output.
A lost sandbox is replaced as by exec, from --provider and --template or the config file.

For a link that also works in a later run, give both runs the same --listen-port. Links are signed with
a key that the store keeps, or else with the 32 or more random characters in ` + previewKeyVariable + `.`,
		Example: "  sandbind preview --tenant acme --session chat-42 --port 8000",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	port := cmd.Flags().Int("port", 0, "the port in the sandbox (required)")
	_ = cmd.MarkFlagRequired("port")
	listenPort := cmd.Flags().Uint16("listen-port", 0, "the port to serve on (default: a free one)")
	validFor := cmd.Flags().Duration("valid-for", 24*time.Hour, "how long the link works")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", *listenPort))
		if err != nil {
			return err
		}
		defer listener.Close()
		handler, err := a.previewHandler(ctx, *key, listener.Addr())
		if err != nil {
			return err
		}
		link, err := handler.Link(*key, *port, *validFor)
		if errors.Is(err, providers.ErrInvalid) {
			return usageError("%w", err)
		}
		if err != nil {
			return err
		}
		fmt.Fprintln(a.stdout, link)
		server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
		stopWatching := context.AfterFunc(ctx, func() { _ = server.Close() }) // Serve then returns
		defer stopWatching()
		return server.Serve(listener)
	}
	return cmd
}

// previewHandler replaces a lost sandbox only where exec would.
func (a *app) previewHandler(ctx context.Context, key binding.Key, address net.Addr) (*preview.Handler, error) {
	store, m, err := a.openStoreAndManager(ctx, accessManage)
	if err != nil {
		return nil, err
	}
	status, err := m.Status(ctx, key)
	if err != nil {
		return nil, err
	}
	if len(status.Sandboxes) == 0 && status.LastLoss == nil {
		return nil, fmt.Errorf("session %v: %w", key, lifecycle.ErrNoSandbox)
	}
	_, port, _ := net.SplitHostPort(address.String())
	cfg := preview.Config{URL: "http://localhost:" + port, Logger: slog.New(slog.NewTextHandler(a.stderr, nil))}
	if secret := os.Getenv(previewKeyVariable); secret != "" {
		cfg.Keys = [][]byte{[]byte(secret)}
	}
	objection, err := objectionToCreating(ctx, store)
	if err != nil {
		return nil, err
	}
	if objection != "" {
		cfg.Options = func(context.Context, binding.Key) ([]lifecycle.AcquireOption, error) {
			return []lifecycle.AcquireOption{lifecycle.ExistingOnly()}, nil
		}
	}
	handler, err := preview.New(m, cfg)
	if err != nil && len(cfg.Keys) > 0 {
		return nil, errors.Join(fmt.Errorf("%s needs 32 characters or more", previewKeyVariable), err)
	}
	return handler, err
}
