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
	defer every(24*time.Hour, func() { c.prune(ctx) })()

	_, port, _ := net.SplitHostPort(listener.Addr().String())
	if err = c.makeTools(port); err == nil {
		err = c.listen(ctx, listener, port, endTurns)
	}
	err = errors.Join(err, c.manager.Close(context.WithoutCancel(ctx))) // no sandbox is deleted
	c.turns.Wait()
	return err
}

func (c *chat) configure(ctx context.Context) (cfg lifecycle.Config, err error) {
	// The model is told that there is no network, so the hosted services get none either.
	env := lifecycle.Environment{Name: c.provider, Spec: providers.Spec{Template: c.template, Network: providers.Network{Block: true}}}
	switch c.provider {
	case "local": // it never falls back to running code unconfined
		env.Provider, err = local.New(ctx, local.Config{Dir: filepath.Join(c.dir, "sandboxes"), Hide: []string{c.dir}})
	case "docker":
		env.Provider, err = docker.New(docker.Config{})
	case "e2b":
		env.Provider, err = e2b.New(e2b.Config{})
	case "daytona":
		env.Provider, err = daytona.New(daytona.Config{})
	default:
		err = fmt.Errorf("unknown provider %q: choose local, docker, e2b or daytona", c.provider)
	}
	cfg = lifecycle.Config{Namespace: "chat-example", Environments: []lifecycle.Environment{env}}
	cfg.Limits = func(context.Context, string) (lifecycle.Limits, error) {
		return lifecycle.Limits{MaxRunning: c.maxRunning}, nil
	}
	c.backups = workspace.Backups{Storage: workspace.Folder(filepath.Join(c.dir, "backups")), Incremental: true, KeepLabelled: 200, EraseOnEnd: true}
	c.backups.Attach(&cfg)
	c.ledger = usage.New(c.history.db)
	c.ledger.Attach(&cfg)
	if c.maxRunning < 1 {
		err = errors.Join(err, errors.New("-max-running must be at least 1"))
	}
	return cfg, err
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
func (c *chat) listen(ctx context.Context, listener net.Listener, port string, endTurns func(error)) (err error) {
	server := &http.Server{Handler: c.previews.Wrap(c.routes(port)), ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Printf("open http://%s", listener.Addr())
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	defer time.AfterFunc(c.patience, func() { endTurns(lifecycle.ErrClosed) }).Stop()
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.patience+10*time.Second)
	defer cancel()
	_ = server.Shutdown(draining)
	_ = c.manager.Shutdown(draining)
	return err
}
