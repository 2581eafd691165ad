package guest

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// Hold gives a sandbox that is no lease what a lease has: one relay for all exchanges, and settings for its commands.
// Those last until release is called, or ctx ends.
func Hold(ctx context.Context, s providers.Sandbox) (_ providers.Sandbox, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	return &held{Sandbox: s, ctx: ctx}, cancel
}

// held implements [providerkit.Lease].
type held struct {
	providers.Sandbox
	ctx      context.Context
	settings atomic.Pointer[map[string]string]
	once     sync.Once
	shared   any
}

func (h *held) As(target any) bool {
	return providerkit.As[providerkit.Lease](target, h) || h.Sandbox.As(target)
}

func (h *held) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	if env := maps.Clone(h.Settings()); env != nil {
		maps.Copy(env, cmd.Env)
		cmd.Env = env
	}
	return h.Sandbox.Exec(ctx, cmd)
}

func (h *held) Is(s providers.Sandbox) bool            { return s == providers.Sandbox(h) }
func (h *held) Variables() map[string]string           { return nil }
func (h *held) SetSettings(settings map[string]string) { h.settings.Store(&settings) }
func (h *held) WorkContext() context.Context           { return h.ctx }
func (h *held) Ended() context.Context                 { return h.ctx }

func (h *held) Settings() map[string]string {
	if settings := h.settings.Load(); settings != nil {
		return *settings
	}
	return nil
}

func (h *held) Call(ctx context.Context, do func(context.Context, providers.Sandbox) error) error {
	return do(ctx, h.Sandbox)
}

func (h *held) Shared(create func() any) any {
	h.once.Do(func() { h.shared = create() })
	return h.shared
}
