package ops

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Hooks are lifecycle.Hooks. Each is nil if the host has none, does not panic, and returns once its
// context ends or the operation timeout passes.
type Hooks struct {
	Configure                func(ctx context.Context, key binding.Key, environment string, spec providers.Spec) (providers.Spec, error)
	Warm, Prepare, AfterFill Step
	Save                     func(ctx context.Context, s Saving) error
	BeforeReplace            func(ctx context.Context, key binding.Key, loss binding.Loss) error
	Discard                  func(ctx context.Context, d Discarding) error
	Erase                    func(ctx context.Context, e Erasing) (again time.Duration, err error)
	Purge                    func(ctx context.Context, tenant string) error
	Usage                    func(ctx context.Context, key binding.Key, run rules.Report) error
	// MaxRunning is a tenant's cap, from Config.Limits.
	MaxRunning func(ctx context.Context, tenant string) (int, error)
}

// Present says which of the hooks that rules depend on there are.
func (h Hooks) Present() rules.Hooks {
	return rules.Hooks{
		Save:          h.Save != nil,
		BeforeReplace: h.BeforeReplace != nil,
		Discard:       h.Discard != nil,
		Erase:         h.Erase != nil,
		Usage:         h.Usage != nil,
	}
}

// Step is a hook that works on a new sandbox. It returns p.Restoration, or a better account of the files.
type Step func(ctx context.Context, p Preparation) (Restoration, error)

// Preparation is a sandbox that has been created and not yet handed out.
type Preparation struct {
	rules.Ref
	Environment string
	Origin      Origin
	Replaces    binding.Token
	Predecessor *binding.Predecessor
	Sandbox     providers.Sandbox
	Restoration Restoration
}

// Saving is lifecycle.Saving.
type Saving struct {
	Key        binding.Key
	Token      binding.Token
	Sandbox    providers.Sandbox
	Retained   bool
	UsedAt     time.Time
	Precaution bool
}

// Discarding is lifecycle.Discarding.
type Discarding struct {
	Key       binding.Key
	At        time.Time
	Destroyed []binding.Token
	Keep      []binding.Token
	Final     bool
}

// Erasing is lifecycle.Erasing.
type Erasing struct {
	Key       binding.Key
	At        time.Time
	Destroyed []binding.Token
}

// Transfer is lifecycle.Transfer, with the manners of a hook.
type Transfer func(ctx context.Context, from, to providers.Sandbox) error
