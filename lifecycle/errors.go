package lifecycle

import (
	"errors"

	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

// Errors from a [Manager]. Errors from the store, the provider and the hooks are passed on wrapped.
var (
	// ErrClosed means that the manager has been closed, or is shutting down.
	ErrClosed = tasks.ErrClosed
	// ErrNamespace means that the store belongs to another namespace.
	ErrNamespace = records.ErrNamespace
	// ErrUnknownEnvironment means that neither the list nor the lookup has the environment.
	ErrUnknownEnvironment = envs.ErrUnknown
	// ErrRetired means that the environment takes no new sandbox.
	ErrRetired = records.ErrRetired

	// ErrNoSandbox means that the session has no such sandbox, and none was to be made.
	ErrNoSandbox = rules.ErrNoSandbox
	// ErrDestroying means that the session's sandbox is being destroyed, or was while the call waited for it.
	ErrDestroying = rules.ErrDestroying
	// ErrEnded means that the session was ended.
	ErrEnded = rules.ErrEnded
	// ErrTenantClosed means that the tenant was purged with [KeepClosed]. It wraps ErrEnded.
	ErrTenantClosed = records.ErrTenantClosed
	// ErrOutdated means that [Policy.RefuseOutdated] refused the sandbox. Move or rebuild the session.
	ErrOutdated = rules.ErrOutdated
	// ErrNewerSandbox means that a move, a rebuild or a rewind would take a session back to an earlier
	// [Environment.Generation], and is left to a newer manager.
	ErrNewerSandbox = rules.ErrNewerSandbox
	// ErrBusy means that the session cannot take the request now: its recent creations failed and are
	// backing off, its record is full, or another operation or turn has it. Try again later.
	ErrBusy = rules.ErrBusy
	// ErrOtherTurn is what [FailIfBusy] gives. It wraps ErrBusy.
	ErrOtherTurn = rules.ErrOtherTurn

	// ErrLost means that the sandbox is confirmed lost, and was not replaced. The binding stays until
	// [Manager.Rebuild] gives the session a clean one, which erases no backup.
	ErrLost = rules.ErrLost
	// ErrGuarded means that a step needs a hook which this manager lacks, and is left to one that has it.
	ErrGuarded = rules.ErrGuarded
	// ErrAccountChanged means that the environment's credentials are not known to be for the account
	// that made the sandbox, so its absence proves nothing. Restore them, or see [Manager.Forget].
	ErrAccountChanged = remote.ErrAccountChanged

	// ErrBindingChanged means that the session got a newer sandbox during a destroy, which survives.
	ErrBindingChanged = rules.ErrBindingChanged
	// ErrPending means that a delete is on record but not confirmed. A sweep will finish it.
	ErrPending = errors.New("the delete is pending")

	// ErrLeaseEnded means that a lease was released, expired or was revoked, or is the zero Lease. The error
	// also wraps the cause: [ErrLeaseExpired], [ErrDestroying], [ErrSuspending], [ErrInterrupted] or
	// [ErrClosed].
	ErrLeaseEnded = holds.ErrLeaseEnded
	// ErrLeaseExpired means that a lease reached [Config.MaxLeaseAge], or could not be renewed until
	// its sandbox had been stopped, or another turn could begin.
	ErrLeaseExpired = rules.ErrLeaseExpired
	// ErrSuspending means that a lease outlasted the deadline of a [Manager.Suspend].
	ErrSuspending = rules.ErrSuspending
	// ErrInterrupted means that [Manager.Interrupt] stopped the turn.
	ErrInterrupted = holds.ErrInterrupted
)
