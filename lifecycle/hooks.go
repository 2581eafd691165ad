package lifecycle

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// Hooks let the host take part in a sandbox's life. Each may be nil, may run concurrently for different
// sessions, and may run more than once for one step. A hook must not acquire or destroy its own session.
//
// A panic in a hook is its error. A hook that outlasts its context is abandoned. An error's text is
// logged, and may be put on record, so it should hold no secret.
type Hooks struct {
	// Configure runs before a sandbox is created. It may edit the spec, or refuse.
	Configure func(ctx context.Context, c *Configuration) error
	// Warm does the set-up that needs no session, such as installing packages. It runs on every new sandbox before
	// Prepare, and on one for a [Pool] before any session has asked. A failure is as Prepare's. An exact fill removes
	// what it wrote in the workspace, so install elsewhere. It runs again when a sandbox has lost its other files, and
	// a failure then fails that Acquire and keeps the sandbox.
	Warm func(ctx context.Context, w Warming) error
	// Prepare runs on a new sandbox before anybody is given it. If it fails, the sandbox is deleted.
	// After three such failures in a row, a manager makes the session's next try wait, from a second up to two
	// minutes. Meanwhile Acquire returns [ErrBusy] with the last cause.
	Prepare func(ctx context.Context, p *Preparation) error
	// AfterFill runs on every new sandbox once it has its files: after Prepare, and after the copy of a move or
	// a rewind. An exact fill removes what Prepare wrote, so this is the place for fresh credentials. If it fails,
	// the sandbox is deleted.
	AfterFill func(ctx context.Context, p *Preparation) error
	// Save runs before the library itself suspends or deletes a sandbox that was used since the last
	// save, and before it deletes any that has been idle for over an hour, in case the record is an old copy.
	// If it fails, the sandbox is suspended with its files and not deleted, and is woken for another
	// try after a pause that grows to a day. A returning user ends its context. It does not run for Destroy or End.
	Save func(ctx context.Context, s Saving) error
	// BeforeReplace runs once a loss is confirmed. If it fails, the binding stays and Acquire returns [ErrLost].
	BeforeReplace func(ctx context.Context, key binding.Key, loss binding.Loss) error
	// Discard runs when the host has destroyed or ended a session, so that what Save kept is not
	// restored. The request stays on record until the hook succeeds, and until then a manager with this
	// hook makes no new sandbox for the session.
	Discard func(ctx context.Context, d Discarding) error
	// Erase runs in a sweep a day after a session was destroyed or ended, or a tenant purged, to erase what was kept of
	// it. The session may be in use again by then. The request stays on record, and is tried every ten minutes,
	// until the hook succeeds. If some of the work must wait, it returns how long, and is then called again.
	Erase func(ctx context.Context, e Erasing) (again time.Duration, err error)

	// Purge runs at the end of this manager's [Manager.Purge], for what Save kept of sessions that have expired
	// and so have no record. If it fails, so does the purge.
	Purge func(ctx context.Context, tenant string) error
	// Usage is given each run at least once when it has ended, and every 15 minutes while it is open. Store it by its
	// ID, and let an ended one override an open one: calls may repeat, and come in any order. A run stays on record
	// until the hook succeeds, and a session with 100 waiting is not woken. Package usage has a ready ledger.
	Usage func(ctx context.Context, run Run) error
}

// present says which hooks there are, of those that decide what a manager may do to a record.
func (h Hooks) present() rules.Hooks {
	return rules.Hooks{
		Save:          h.Save != nil,
		BeforeReplace: h.BeforeReplace != nil,
		Discard:       h.Discard != nil,
		Erase:         h.Erase != nil,
		Usage:         h.Usage != nil,
	}
}

// affectNewSandboxes reports whether a sandbox that is made without these hooks would lack something.
func (h Hooks) affectNewSandboxes() bool {
	setsUp := h.Configure != nil || h.Warm != nil || h.Prepare != nil || h.AfterFill != nil
	guards := h.Save != nil || h.BeforeReplace != nil || h.Usage != nil
	return setsUp || guards
}

// Configuration is a sandbox that is about to be created.
type Configuration struct {
	Key         binding.Key
	Environment string
	// Spec is a copy of the environment's, for the hook to edit. Its Options value is shared.
	Spec providers.Spec
}

// Warming is a sandbox that has just been created, and may go to any session, unless Again is set.
type Warming struct {
	Environment string
	Sandbox     providers.Sandbox
	// Again means that it is a session's, and has lost its files outside the workspace. Leave the workspace alone.
	Again bool
}

// Preparation is a sandbox that has been created and not yet handed out.
type Preparation struct {
	Key         binding.Key
	Token       binding.Token
	Environment string
	Origin      Origin // Created, Replaced or Moved
	Sandbox     providers.Sandbox
	// RestoredAt is for the hook to set if it restores files: the time at which they were saved.
	// [Lease.RestoredAt] returns it.
	RestoredAt time.Time
	// Restoration is for the hook to set likewise. [Lease.Restoration] returns it.
	Restoration *Restoration
	// Replaces is the sandbox that was lost, if Origin is Replaced.
	Replaces binding.Token
	// Predecessor is what [Lease.Predecessor] will return, or nil.
	Predecessor *binding.Predecessor
}

// Restoration tells what a new sandbox's files were restored from, and what they lack.
type Restoration = binding.Restoration

// Omission is a file or folder that a copy lacks, or does not have whole.
type Omission = binding.Omission

// OmissionReason is one word. Package workspace lists its own.
type OmissionReason = binding.OmissionReason

// Saving is a sandbox that is about to be suspended or deleted.
type Saving struct {
	Key   binding.Key
	Token binding.Token
	// Sandbox fails a read with [ErrBusy] if a user has returned by the time it ends. So a hook that publishes
	// only after its last read has succeeded never publishes a mix of two turns.
	Sandbox providers.Sandbox
	// Retained means that it is not the session's current sandbox.
	Retained bool
	// UsedAt is when the record says that it was last used. A later backup of another sandbox shows that the store
	// is an old copy.
	UsedAt time.Time
	// Precaution means that the record says that its work is saved already, and may be wrong only if it is an old copy.
	Precaution bool
}

// Discarding is a session whose files the host has given up.
type Discarding struct {
	Key binding.Key
	// At is when the host asked. What was saved before then is given up, except from the sandboxes in Keep.
	At time.Time
	// Destroyed lists sandboxes whose saves are given up even if they finish later.
	Destroyed []binding.Token
	// Keep has the session's current sandbox, if it got one that the destroy spared.
	Keep []binding.Token
	// Final means that the session was ended, or its tenant purged.
	Final bool
}

// Erasing is a session, or a tenant, of which nothing from before a time is to be kept.
type Erasing struct {
	// Key has no Session if it stands for the whole of a purged tenant. If the manager that purged it had no Purge
	// hook, the hook is called at once as well as after a day.
	Key binding.Key
	// At is when the host last asked.
	At time.Time
	// Destroyed lists sandboxes of which nothing is to be kept, even if it is from later.
	Destroyed []binding.Token
}
