package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
)

// chat is what all requests share. Nothing about a conversation is kept in it, so copies of the program can
// serve the same ones.
type chat struct {
	settings
	history  history
	manager  *lifecycle.Manager
	backups  workspace.Backups
	ledger   *usage.Ledger
	previews *preview.Handler
	tools    *toolkit.Kit
	turns    sync.WaitGroup
	// life ends when a shutdown can wait for turns no longer.
	life context.Context
}

func serve(ctx context.Context, listener net.Listener, s settings) error {
	store, err := sqlitestore.Open(ctx, filepath.Join(s.dir, "sandbind.db"), nil)
	if err != nil {
		return err
	}
	defer store.Close()
	life, endTurns := context.WithCancelCause(context.WithoutCancel(ctx))
	defer endTurns(nil)
	c := &chat{settings: s, life: life}
	c.history, err = openHistory(ctx, filepath.Join(s.dir, "chat.db"))
	if err != nil {
		return err
	}
	defer c.history.db.Close()
	cfg, err := c.configure(ctx)
	if err != nil {
		return err
	}
	c.manager, err = lifecycle.New(ctx, store, cfg)
	if err != nil {
		return err
	}
	go c.manager.Run(life)
	stopPruning := every(24*time.Hour, func() { c.prune(ctx) })
	defer stopPruning()

	listenErr := c.listen(ctx, listener, endTurns)
	closeErr := c.manager.Close(context.WithoutCancel(ctx)) // no sandbox is deleted
	c.turns.Wait()
	return errors.Join(listenErr, closeErr)
}

// configure returns the manager's config, with the backups and the usage ledger attached.
func (c *chat) configure(ctx context.Context) (lifecycle.Config, error) {
	if c.maxRunning < 1 {
		return lifecycle.Config{}, errors.New("-max-running must be at least 1")
	}
	provider, err := c.newProvider(ctx)
	if err != nil {
		return lifecycle.Config{}, err
	}
	// The model is told that there is no network, so the hosted services get none either.
	spec := providers.Spec{Template: c.template, Network: providers.Network{Block: true}}
	cfg := lifecycle.Config{
		Namespace:    "chat-example",
		Environments: []lifecycle.Environment{{Name: c.provider, Provider: provider, Spec: spec}},
		Limits: func(context.Context, string) (lifecycle.Limits, error) {
			return lifecycle.Limits{MaxRunning: c.maxRunning}, nil
		},
	}
	c.backups = workspace.Backups{
		Storage:      workspace.Folder(filepath.Join(c.dir, "backups")),
		Incremental:  true,
		KeepLabelled: 200,
		EraseOnEnd:   true,
	}
	c.backups.Attach(&cfg)
	c.ledger = usage.New(c.history.db)
	c.ledger.Attach(&cfg)
	return cfg, nil
}

func (c *chat) newProvider(ctx context.Context) (providers.Provider, error) {
	switch c.provider {
	case "local": // it never falls back to running code unconfined
		return local.New(ctx, local.Config{Dir: filepath.Join(c.dir, "sandboxes"), Hide: []string{c.dir}})
	case "docker":
		return docker.New(docker.Config{})
	case "e2b":
		return e2b.New(e2b.Config{})
	case "daytona":
		return daytona.New(daytona.Config{})
	default:
		return nil, fmt.Errorf("unknown provider %q: choose local, docker, e2b or daytona", c.provider)
	}
}

func (c *chat) makeTools(port string) (err error) {
	// In production this is a domain of its own, with Keys that all replicas share.
	c.previews, err = preview.New(c.manager, preview.Config{URL: "http://localhost:" + port})
	if err != nil {
		return err
	}
	c.tools, err = toolkit.New(toolkit.Config{Previews: c.previews})
	return err
}

// listen serves until ctx ends, and then gives requests and turns time to finish. A turn that does not is
// stopped, and its files saved.
func (c *chat) listen(ctx context.Context, listener net.Listener, endTurns func(error)) (err error) {
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	if err := c.makeTools(port); err != nil {
		return err
	}
	server := &http.Server{Handler: c.previews.Wrap(c.routes(port)), ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Printf("open http://%s", listener.Addr())
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	timer := time.AfterFunc(c.shutdownTimeout, func() { endTurns(lifecycle.ErrClosed) })
	defer timer.Stop()
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.shutdownTimeout+10*time.Second)
	defer cancel()
	_ = server.Shutdown(draining)
	_ = c.manager.Shutdown(draining)
	return err
}
