package lifecycle

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Status is what the store says of a session. The provider is not asked.
type Status struct {
	Key binding.Key
	// Sandboxes lists all that the session may own, oldest first.
	Sandboxes []SandboxStatus
	// TurnRunning means that a turn has a lease on the session's sandbox, in any process. A [Passive] lease is no turn.
	// Another process's turn can still count for a second after its release, and for 35 s after that process died.
	TurnRunning bool
	// Claim is the operation in progress, if any.
	Claim    *binding.Claim
	LastLoss *binding.Loss
	// Discard is a destroy for which the Discard hook has yet to run, if any.
	Discard *binding.Discard
	// Erasure is a destroy for which the Erase hook has yet to finish, if any.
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
	Token binding.Token
	// ID is the provider's name for the sandbox. It is empty until the provider has given it.
	ID          string
	Environment string
	// Kind is the kind of provider, such as "docker", and Account is the account that made the sandbox.
	Kind    string
	Account string
	// Template and Generation are the environment's when the sandbox was made.
	Template   string
	Generation int
	// Outdated is as [Lease.Outdated].
	Outdated bool
	// MayHaveOpenNetwork means that it was made with an open network, or that its network is not on record.
	MayHaveOpenNetwork bool

	State  binding.State
	Reason binding.Reason // why it is in that state

	CreatedAt  time.Time
	ChangedAt  time.Time // when it entered its state
	UsedAt     time.Time // when its idle time began, which for a pooled sandbox is its last renewal
	TurnAt     time.Time // when a turn last held it, to within 10 s
	RestoredAt time.Time // as [Lease.RestoredAt]
	ResetAt    time.Time // as [Lease.ResetAt]
	// HaltCause and HaltedAt are as [Lease.LastHalt].
	HaltCause string
	HaltedAt  time.Time

	// Holds has one item for each manager that is using it, and each kind of lease.
	Holds []binding.Hold
	// TurnCut is what [Lease.PreviousTurnCut] will tell the next exclusive lease.
	TurnCut bool
	// AwakeUntil is set while [Lease.KeepAwake] keeps it running.
	AwakeUntil time.Time
	// RetainUntil is when a retained sandbox is deleted. It is zero for one that is kept for ever.
	RetainUntil time.Time
	// TenantCap and EnvironmentCap are the caps that it counts against, as they were when it started, or zero.
	TenantCap      int
	EnvironmentCap int

	// Next is what a sweep will do to it, unless it is used before NextAt. It is empty while the sandbox
	// is in use or being made, and if it is kept for ever.
	Next   Step
	NextAt time.Time
	// Attempts is how many times in a row that step has failed, and LastError is why it last did.
	Attempts  int
	LastError string
	// Unsaved means that it has been used since the Save hook last succeeded.
	Unsaved bool
	// SaveFailed means that the hook has failed since then.
	SaveFailed bool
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
		status = m.newStatusReader().status(ctx, &b)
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
		reader := m.newStatusReader()
		for b, err := range m.records.List(ctx, q) {
			isUnaskedPool := rules.IsPool(b.Key) && q.Tenant == ""
			if err == nil && (isUnaskedPool || rules.IsDormant(&b)) {
				continue
			}
			if !yield(reader.status(ctx, &b), err) {
				return
			}
		}
	}
}

// statusReader turns records into statuses, for one call of Status or List.
type statusReader struct {
	m *Manager
	// failedLookups are not tried again, since each failure may take the whole of a lookup's deadline.
	failedLookups map[string]bool
}

func (m *Manager) newStatusReader() statusReader {
	return statusReader{m: m, failedLookups: map[string]bool{}}
}

func (r statusReader) status(ctx context.Context, b *binding.Binding) Status {
	now := r.m.records.Now()
	status := Status{
		Key:         b.Key,
		Claim:       rules.LiveClaim(b, now),
		LastLoss:    b.LastLoss,
		Discard:     b.Discard,
		Erasure:     b.Erasure,
		Predecessor: b.Predecessor,
		DueAt:       b.DueAt,
	}
	if b.Identity != nil {
		status.Identity = b.Identity.ID
	}
	if now.Before(b.EndedUntil) {
		status.EndedUntil = b.EndedUntil
	}
	for i := range b.Entries {
		e := &b.Entries[i]
		sandbox := newSandboxStatus(b, e, now)
		sandbox.Outdated = r.isOutdated(ctx, e)
		status.Sandboxes = append(status.Sandboxes, sandbox)
		if r.hasRunningTurn(b.Key, e, now) {
			status.TurnRunning = true
		}
	}
	return status
}

// isOutdated is false if the sandbox's environment cannot be looked up.
func (r statusReader) isOutdated(ctx context.Context, e *binding.Entry) bool {
	if r.failedLookups[e.Environment] {
		return false
	}
	env, err := r.m.envs.get(ctx, e.Environment)
	if err != nil {
		r.failedLookups[e.Environment] = true
		return false
	}
	return env.Outdated(e.Spec)
}

func (r statusReader) hasRunningTurn(key binding.Key, e *binding.Entry, now time.Time) bool {
	ref := rules.Ref{Key: key, Token: e.Token}
	return slices.ContainsFunc(e.Holds, func(h binding.Hold) bool {
		return rules.IsSessionTurn(e, h) && !rules.HoldLapsed(h, now) && !r.m.holds.IsReleased(ref, h)
	})
}

func newSandboxStatus(b *binding.Binding, e *binding.Entry, now time.Time) SandboxStatus {
	s := SandboxStatus{
		Token:              e.Token,
		ID:                 e.ID,
		Environment:        e.Environment,
		Kind:               e.Provider.Kind,
		Account:            e.Provider.Account,
		Template:           e.Spec.Template,
		Generation:         e.Spec.Generation,
		MayHaveOpenNetwork: envs.MayBeOpen(e.Spec),
		State:              e.State,
		Reason:             e.Reason,
		CreatedAt:          e.CreatedAt,
		ChangedAt:          e.ChangedAt,
		UsedAt:             e.UsedAt,
		TurnAt:             e.Turns.LastAt,
		RestoredAt:         e.Restored.SavedAt,
		ResetAt:            e.System.ResetAt,
		HaltCause:          e.Power.LastHalt.Cause,
		HaltedAt:           e.Power.LastHalt.At,
		Holds:              e.Holds,
		RetainUntil:        e.Retention.Until,
		TenantCap:          e.Slots.Tenant.Limit,
		EnvironmentCap:     e.Slots.Environment.Limit,
		Attempts:           e.Retry.Attempts,
		LastError:          e.Retry.LastError,
		Unsaved:            e.Save.Needed,
		SaveFailed:         e.Save.Failed,
	}
	s.TurnCut = e.Turns.Cut || slices.ContainsFunc(e.Holds, func(h binding.Hold) bool {
		return h.Kind == binding.HoldExclusive && rules.HoldLapsed(h, now)
	})
	s.Next, s.NextAt = rules.NextStep(b, e, now)
	if e.KeepAwake != nil && now.Before(e.KeepAwake.Until) {
		s.AwakeUntil = e.KeepAwake.Until
	}
	if e.Pool != nil {
		s.UsedAt = e.Pool.RenewedAt // A pooled sandbox's only use is to be kept alive.
	}
	return s
}
