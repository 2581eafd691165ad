package providerkit

import (
	"context"

	"github.com/sandbind/sandbind/providers"
)

// Lease is an ability of a lifecycle.Lease, for a connection into its sandbox that all of its calls share.
type Lease interface {
	// Is reports whether a sandbox is the lease itself, and not a wrapper.
	Is(s providers.Sandbox) bool
	// Variables returns the lease's environment variables, which the caller must not change.
	Variables() map[string]string
	// SetSettings gives the lease's later commands variables that hold no secret, over the lease's own. Settings
	// returns them. Neither's map may be changed afterwards.
	SetSettings(settings map[string]string)
	Settings() map[string]string
	// WorkContext returns what work that begins now must end with: the end of the lease, or an interrupt.
	WorkContext() context.Context
	// Ended returns a context that ends once the lease takes no more calls.
	Ended() context.Context
	// Call gives a function the provider's own handle. It calls it again only after a wake, if it failed with no effect
	// because the sandbox was not running. Nothing but ctx ends it.
	Call(ctx context.Context, do func(context.Context, providers.Sandbox) error) error
	// Shared returns the lease's one value, which the first caller makes.
	Shared(create func() any) any
}
