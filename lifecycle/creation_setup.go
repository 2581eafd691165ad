package lifecycle

import (
	"context"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/providers"
)

// setupStep works on a new sandbox, and may set p's RestoredAt and Restoration. After an error it may still be
// running, so the caller must not read p.
type setupStep func(ctx context.Context, p *Preparation) error

// hookStep makes a step of one of the host's hooks. It is nil if the hook is.
func (m *Manager) hookStep(name string, hook func(context.Context, *Preparation) error) setupStep {
	if hook == nil {
		return nil
	}
	return func(ctx context.Context, p *Preparation) error {
		return m.callHook(ctx, name, func(ctx context.Context) error { return hook(ctx, p) })
	}
}

// warmStep makes a step of the Warm hook. It is nil if there is none.
func (m *Manager) warmStep() setupStep {
	if m.cfg.Hooks.Warm == nil {
		return nil
	}
	return func(ctx context.Context, p *Preparation) error {
		return m.callWarm(ctx, Warming{Environment: p.Environment, Sandbox: p.Sandbox})
	}
}

// setUp runs those of the steps that are not nil. Each sees what the ones before it restored.
func (c *creation) setUp(ctx context.Context, sandbox providers.Sandbox, steps ...setupStep) error {
	var restored binding.Restored
	for _, step := range steps {
		if step == nil {
			continue
		}
		p := &Preparation{
			Key:         c.Key,
			Token:       c.Token,
			Environment: c.env.Name,
			Origin:      c.origin,
			Sandbox:     sandbox,
			RestoredAt:  restored.SavedAt,
			Restoration: cloneRestoration(restored.Restoration),
			Replaces:    c.replaces,
		}
		if c.predecessor != nil {
			p.Predecessor = new(*c.predecessor)
		}
		if err := step(ctx, p); err != nil {
			return err
		}
		restored = binding.Restored{SavedAt: p.RestoredAt}
		if p.Restoration != nil {
			restored.Restoration = *p.Restoration
		}
	}
	c.prepared.Restored = shortenRestored(restored, c.env.Env)
	return nil
}

// cloneRestoration returns a copy for the host, or nil if r says nothing.
func cloneRestoration(r Restoration) *Restoration {
	if r.From == "" && r.OmittedCount == 0 && len(r.Omitted) == 0 && len(r.Damaged) == 0 {
		return nil
	}
	r.Omitted = slices.Clone(r.Omitted)
	r.Damaged = slices.Clone(r.Damaged)
	return &r
}

// Every write of a record carries its entries' restorations, so they are kept short.
const (
	maxListed     = 10
	maxListedText = 200
)

// shortenRestored makes r fit for a record. Its paths came from a sandbox.
func shortenRestored(r binding.Restored, env *envs.Env) binding.Restored {
	shorten := func(text string) string {
		text = env.Redact(text)
		return strings.ToValidUTF8(text[:min(len(text), maxListedText)], "")
	}
	short := binding.Restored{SavedAt: r.SavedAt}
	short.From = shorten(r.From)
	short.OmittedCount = max(r.OmittedCount, len(r.Omitted))
	for _, omission := range r.Omitted[:min(len(r.Omitted), maxListed)] {
		short.Omitted = append(short.Omitted, Omission{
			Path:   shorten(omission.Path),
			Reason: OmissionReason(shorten(string(omission.Reason))),
		})
	}
	for _, name := range r.Damaged[:min(len(r.Damaged), maxListed)] {
		short.Damaged = append(short.Damaged, shorten(name))
	}
	return short
}
