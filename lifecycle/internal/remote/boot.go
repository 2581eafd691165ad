package remote

import (
	"time"

	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Boot returns what the provider tells of the sandbox's start, which may be nothing.
func (h *Handle) Boot() rules.Boot {
	var booted providers.Booted
	if !h.Sandbox.As(&booted) {
		return rules.Boot{}
	}
	told := booted.Boot()
	boot := Halted(h.Env, told.Halt)
	boot.System = h.Env.Redact(told.System)
	return boot
}

// Halted makes a halt, which may be nil, fit for a record.
func Halted(env *envs.Env, halt *providers.Halt) rules.Boot {
	if halt == nil {
		return rules.Boot{}
	}
	return rules.Boot{HaltCause: env.Redact(halt.Cause), HaltedAt: halt.At.UTC().Truncate(time.Millisecond)}
}
