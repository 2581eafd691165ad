package providers

import (
	"context"
	"iter"
)

// Provider manages the sandboxes of one account. It is safe for concurrent use.
//
// A call that names a sandbox which this account cannot see fails with [ErrNotFound]. A call that its
// context ends returns an error that wraps the context's, and if that was done already it has no effect. A provider
// never does on its own what could lose files, and its errors hold no secret.
type Provider interface {
	// Identity tells the kind of provider and the account. It is the same on every call.
	Identity(ctx context.Context) (Identity, error)

	// Create makes one sandbox, and returns as soon as its ID is known. IDs are never reused.
	// A spec that fails [Spec.Validate], or that it cannot honour, is refused with [ErrInvalid].
	// Unless the error satisfies [NoEffect], the sandbox may exist, and List will find it by its labels.
	Create(ctx context.Context, spec Spec) (Info, error)

	// Inspect reads a sandbox afresh, and never wakes it.
	Inspect(ctx context.Context, id string) (Info, error)

	// Connect wakes a sandbox if need be, restarts its idle timer, and waits until it is usable.
	Connect(ctx context.Context, id string) (Sandbox, error)

	// Suspend stops a sandbox and returns once it has stopped. Everything under its Workdir survives;
	// processes may not. Suspending a suspended sandbox succeeds. A provider that cannot suspend
	// returns [errors.ErrUnsupported].
	Suspend(ctx context.Context, id string) error

	// Delete removes a sandbox, running or not. Nil means that this delete was accepted, and that the
	// sandbox then read as gone. A sandbox that is not found to begin with is ErrNotFound, never nil.
	Delete(ctx context.Context, id string) error

	// List yields the sandboxes, in any state, that have all the given labels. It is a hint: it may
	// lag and repeat, so an empty listing proves nothing. An error ends it.
	List(ctx context.Context, labels map[string]string) iter.Seq2[Info, error]
}

// Identity tells whose sandboxes a provider sees. Neither field is empty or secret.
type Identity struct {
	Kind string // such as "e2b"
	// Account differs between accounts. Where the service allows, it stays the same when a key is rotated.
	Account string
}

// State is what a provider says of a sandbox that it can see.
type State string

// The states of a sandbox. Only Lost says anything about the files being gone.
const (
	Running   State = "running"
	Suspended State = "suspended"
	Changing  State = "changing" // between states, or in one that the adapter does not know
	Broken    State = "broken"   // in an error state; its files may still exist
	Lost      State = "lost"     // the record exists, and says that the container and its files do not
)

// Info describes a sandbox.
type Info struct {
	ID    string
	State State
	// Detail is the service's own word on the state, for people to read.
	Detail string
	// Halt is set if the provider itself has stopped the sandbox, for what it did.
	Halt *Halt
	// Labels and Annotations hold at least those of the [Spec], unchanged.
	Labels      map[string]string
	Annotations map[string]string
}

// Offline is the ability of a [Provider] to tell what network a sandbox would get, without making one.
type Offline interface {
	// IsOffline reports whether a sandbox made from spec has no direct network at all.
	IsOffline(spec Spec) bool
}

// Peeker is the ability of a [Provider] to let an operator's tools look at sandboxes. The bundled ones have it.
type Peeker interface {
	// Peek is Connect for a sandbox that is running. It never wakes one, and fails with [ErrNotRunning] instead.
	// It does not restart the idle timer.
	Peek(ctx context.Context, id string) (Sandbox, error)
	// Place says where the sandboxes are, and contacts nothing.
	Place() Place
}

// Place is what another process needs, besides addresses and credentials, to reach a provider's sandboxes.
type Place struct {
	// Provider is [Identity.Kind].
	Provider string
	// Dir is the local provider's, and Namespace that of Kubernetes.
	Dir, Namespace string
	// Image is the default one, on Docker and Kubernetes.
	Image string
}
