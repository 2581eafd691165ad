package lifecycle

import (
	"context"
	"iter"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Status is what the store says of a session. The provider is not asked.
type Status struct {
	Key binding.Key
	// Sandboxes lists all that the session may own, oldest first.
	Sandboxes []SandboxStatus
	// Claim is the operation in progress, if any.
	Claim    *binding.Claim
	LastLoss *binding.Loss
	// Discard is a destroy that the Discard hook has yet to hear of, if any.
	Discard *binding.Discard
	// Erasure is a destroy whose remains the Erase hook has yet to erase, if any.
	Erasure *binding.Erasure
	// Predecessor is as [Lease.Predecessor]. Without a current sandbox, it tells what became of the last.
	Predecessor *binding.Predecessor
	// Identity is as [Lease.Identity].
	Identity string
	// EndedUntil is set while the session is ended.
	EndedUntil time.Time
	// DueAt is when a sweep next looks at the session. It is zero if there is no record.
	DueAt time.Time
}

// SandboxStatus is one sandbox of a session.
type SandboxStatus struct {
	binding.Entry
	// Outdated is as [Lease.Outdated].
	Outdated bool
	// AwakeUntil is set while [Lease.KeepAwake] keeps it running.
	AwakeUntil time.Time
	// Next is what a sweep will do to it, unless it is used before NextAt. It is empty while the sandbox
	// is in use or being made, and if it is kept for ever.
	Next   Step
	NextAt time.Time
}

// Current returns the session's current sandbox, if it has one.
func (s Status) Current() (sandbox SandboxStatus, ok bool) {
	for _, candidate := range s.Sandboxes {
		if candidate.State.Current() {
			return candidate, true
		}
	}
	return sandbox, false
}

// Status reads a session's record. It never creates or wakes a sandbox, and writes nothing.
// A session with no record has no Sandboxes. It calls [Config.Lookup], to tell what is outdated.
func (m *Manager) Status(ctx context.Context, key binding.Key) (status Status, err error) {
	if err := key.Validate(); err != nil {
		return status, operationError("status", binding.Key{}, err)
	}
	err = m.query(ctx, "status", key, func(ctx context.Context) error {
		b, err := m.records.Read(ctx, key)
		status = m.status(ctx, b, map[string]bool{})
		return err
	})
	return status, err
}

// List yields the status of each session that matches q, once, in no order. An unreadable record is
// yielded as an error for which [binding.Unreadable] is true, and the listing goes on. A pool's records
// are yielded only if q names their tenant; see [binding.PoolPrefix]. A session that has expired or been
// destroyed is not yielded, though [Manager.Status] may still tell of it.
func (m *Manager) List(ctx context.Context, q binding.Query) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		failedLookups := map[string]bool{}
		for b, err := range m.records.List(ctx, q) {
			if _, pool := b.Key.Pool(); pool && q.Tenant == "" && err == nil {
				continue
			}
			if err == nil && rules.Dormant(&b) {
				continue
			}
			if !yield(m.status(ctx, b, failedLookups), err) {
				return
			}
		}
	}
}

// status adds to failedLookups and skips what is in it, since each failure may take the whole of a lookup's deadline.
func (m *Manager) status(ctx context.Context, b binding.Binding, failedLookups map[string]bool) Status {
	now := m.records.Now()
	status := Status{Key: b.Key, Claim: rules.LiveClaim(&b, now), LastLoss: b.LastLoss, Discard: b.Discard, DueAt: b.DueAt}
	status.Erasure = b.Erasure
	status.Predecessor = b.Predecessor
	if b.Identity != nil {
		status.Identity = b.Identity.ID
	}
	if now.Before(b.EndedUntil) {
		status.EndedUntil = b.EndedUntil
	}
	for _, e := range b.Entries {
		next, at := rules.NextStep(&b, &e, now)
		sandbox := SandboxStatus{Entry: e, Next: Step(next), NextAt: at}
		if until := rules.AwakeUntil(&e); now.Before(until) {
			sandbox.AwakeUntil = until
		}
		if !failedLookups[e.Environment] {
			if env, err := m.envs.Get(ctx, e.Environment); err == nil {
				sandbox.Outdated = env.Outdated(&e)
			} else {
				failedLookups[e.Environment] = true
			}
		}
		status.Sandboxes = append(status.Sandboxes, sandbox)
	}
	return status
}
