package mcp

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
)

// Backend has a session's tools, and runs them. A *sandbind.Client is one.
type Backend interface {
	Tools(ctx context.Context, key binding.Key) ([]toolkit.Tool, error)
	// Call may return some of a result beside an error.
	Call(ctx context.Context, key binding.Key, call toolkit.Call) (toolkit.Result, error)
}

// checkForBackend refuses the fields that are only for a manager.
func (cfg Config) checkForBackend(backend Backend) error {
	if backend == nil {
		return errors.New("mcp: the backend is nil")
	}
	if cfg.Kit != nil || cfg.Options != nil {
		return errors.New("mcp: a backend has its own Kit and Options, so leave those unset")
	}
	return nil
}

// kitBackend runs each call on a lease of its own.
type kitBackend struct {
	Config
	manager *lifecycle.Manager
}

// newKitBackend also returns the rest of the config.
func newKitBackend(m *lifecycle.Manager, cfg Config) (Backend, Config, error) {
	if m == nil || cfg.Kit == nil {
		return nil, cfg, errors.New("mcp: the manager or the kit is nil")
	}
	rest := Config{Origins: cfg.Origins, ResourceMetadataURL: cfg.ResourceMetadataURL, Logger: cfg.Logger}
	return kitBackend{cfg, m}, rest, nil
}

func (b kitBackend) Tools(context.Context, binding.Key) ([]toolkit.Tool, error) {
	return b.Kit.Tools(), nil
}

func (b kitBackend) Call(ctx context.Context, key binding.Key, call toolkit.Call) (result toolkit.Result, err error) {
	var opts []lifecycle.AcquireOption
	if b.Options != nil {
		opts, err = b.Options(ctx, key)
		if err != nil {
			return result, err
		}
	}
	lease, err := b.manager.Acquire(ctx, key, opts...)
	if err != nil {
		return result, err
	}
	defer lease.Release()
	return b.Kit.Call(ctx, lease, call)
}
