package remote

import (
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Boot returns what the provider says of the sandbox's start, which may be nothing.
func (h *Handle) Boot() rules.Boot {
	var booted providers.Booted
	if !h.Sandbox.As(&booted) {
		return rules.Boot{}
	}
	boot := booted.Boot()
	return rules.Boot{System: h.Env.Redact(boot.System), Halt: StoredHalt(h.Env, boot.Halt)}
}

// StoredHalt makes a halt, which may be nil, fit for a record.
func StoredHalt(env *envs.Env, halt *providers.Halt) binding.Halt {
	if halt == nil {
		return binding.Halt{}
	}
	return binding.Halt{Cause: env.Redact(halt.Cause), At: halt.At.UTC().Truncate(time.Millisecond)}
}
