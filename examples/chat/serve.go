package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/preview"
)

type settings struct {
	dir        string
	provider   providers.Provider
	template   string
	maxRunning int
	// hasGateway is false for a provider that cannot have one.
	hasGateway bool
	allowed    []string
	// model is nil if there is none. Users can still type code.
	model *model
	// shutdownTimeout is how long a shutdown lets turns go on.
	shutdownTimeout time.Duration
}

// chat is what all requests share. It keeps nothing about a conversation, so several copies of the program can serve
// the same ones.
type chat struct {
	settings
	sandboxes *sandbind.Client
	previews  *preview.Handler
	history   history
	// accepting ends when the program begins to shut down.
	accepting context.Context
	workers   sync.WaitGroup
}

// serve runs until ctx ends, and then gives turns time to finish. One that does not is stopped, and its files saved.
func serve(ctx context.Context, listener net.Listener, s settings) error {
	if s.maxRunning < 1 {
		return errors.New("-max-running must be at least 1")
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	prices, err := startPriceService()
	if err != nil {
		return err
	}
	defer prices.close()

	ctx, stopAccepting := context.WithCancel(ctx)
	defer stopAccepting()
	c := &chat{settings: s, accepting: ctx}
	if c.history, err = openHistory(ctx, filepath.Join(s.dir, "history.db")); err != nil {
		return err
	}
	defer c.history.db.Close()
	if c.sandboxes, err = sandbind.Open(ctx, s.sandboxConfig(port, prices)); err != nil {
		return err
	}
	c.previews, _ = c.sandboxes.Previews() // The config has their URL.

	server := &http.Server{Handler: c.handler(port), ReadHeaderTimeout: 10 * time.Second}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err = <-served:
		stopAccepting()
	case <-ctx.Done():
	}

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.shutdownTimeout)
	defer cancel()
	_ = server.Shutdown(closing) // A request that outlasts this fails once the client has closed.
	err = errors.Join(err, c.sandboxes.Close(closing))
	c.workers.Wait()
	return err
}

func (s settings) sandboxConfig(port string, prices *priceService) sandbind.Config {
	cfg := sandbind.Config{
		Dir:          s.dir,
		Provider:     s.provider,
		Spec:         providers.Spec{Template: s.template},
		MaxPerTenant: s.maxRunning,
		Functions:    []sandbind.Function{search.SafeToRepeat().AlsoAsTool()},
		Previews: preview.Config{
			URL: "http://localhost:" + port,
		}, // In production, give them a domain of their own.
	}
	if !s.hasGateway {
		cfg.Spec.Network.Block = true
		return cfg
	}
	cfg.Gateway = &gateway.Config{
		Allow:   append(gateway.Hosts(s.allowed...), gateway.Rule{Host: prices.host, Private: true}),
		Secrets: []gateway.Secret{prices.secret()},
	}
	return cfg
}
