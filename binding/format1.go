package binding

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Format 1 was written by releases 0.1 and 0.2. Only this file knows it, and nothing writes it.

// parseFormat1 reads a record of format 1 into today's types. The caller validates the result.
func parseFormat1(data []byte) (Binding, error) {
	var old bindingV1
	if err := unmarshal(data, &old); err != nil {
		return Binding{}, err
	}
	b := Binding{
		Key:         Key{Tenant: old.Tenant, Session: old.Session},
		Revision:    old.Revision,
		DueAt:       old.DueAt,
		Claim:       old.Claim,
		LastLoss:    old.LastLoss,
		Discard:     old.Discard,
		Erasure:     old.Erasure,
		Predecessor: old.Predecessor,
		Identity:    old.Identity,
		EndedUntil:  old.EndedUntil,
		Usage:       Usage{RetryAt: old.UsageRetryAt},
	}
	for _, entry := range old.Entries {
		b.Entries = append(b.Entries, entry.convert())
	}
	for _, run := range old.Runs {
		b.Usage.Runs = append(b.Usage.Runs, run.convertClosed())
	}
	return b, nil
}

// bindingV1 uses today's types for the parts whose encoding has not changed.
type bindingV1 struct {
	Version      int          `json:"version"`
	Tenant       string       `json:"tenant"`
	Session      string       `json:"session"`
	Revision     Revision     `json:"revision"`
	DueAt        time.Time    `json:"due_at"`
	Entries      []entryV1    `json:"entries"`
	Claim        *Claim       `json:"claim"`
	LastLoss     *Loss        `json:"last_loss"`
	Discard      *Discard     `json:"discard"`
	Erasure      *Erasure     `json:"erasure"`
	Predecessor  *Predecessor `json:"predecessor"`
	Identity     *Identity    `json:"identity"`
	EndedUntil   time.Time    `json:"ended_until"`
	Runs         []runV1      `json:"runs"`
	UsageRetryAt time.Time    `json:"usage_retry_at"`
}

type entryV1 struct {
	Token           Token             `json:"token"`
	ID              string            `json:"id"`
	Environment     string            `json:"environment"`
	Kind            string            `json:"kind"`
	Account         string            `json:"account"`
	Template        string            `json:"template"`
	Generation      int               `json:"generation"`
	Network         string            `json:"network"`
	Options         string            `json:"options"`
	Labels          map[string]string `json:"labels"`
	State           State             `json:"state"`
	Reason          Reason            `json:"reason"`
	Epoch           int               `json:"epoch"`
	CreatedAt       time.Time         `json:"created_at"`
	ChangedAt       time.Time         `json:"changed_at"`
	UsedAt          time.Time         `json:"used_at"`
	RestoredAt      time.Time         `json:"restored_at"`
	SuspendAfter    time.Duration     `json:"suspend_after_ns"`
	DeleteAfter     time.Duration     `json:"delete_after_ns"`
	IdleTimeout     time.Duration     `json:"idle_timeout_ns"`
	PerTurn         bool              `json:"per_turn"`
	FailOnLoss      bool              `json:"fail_on_loss"`
	RetainUntil     time.Time         `json:"retain_until"`
	DrainUntil      time.Time         `json:"drain_until"`
	SeekUntil       time.Time         `json:"seek_until"`
	WakeUntil       time.Time         `json:"wake_until"`
	GraceUntil      time.Time         `json:"grace_until"`
	ReprievedUntil  time.Time         `json:"reprieved_until"`
	Parked          bool              `json:"parked"`
	Unsaved         bool              `json:"unsaved"`
	GuardSave       bool              `json:"guard_save"`
	GuardReplace    bool              `json:"guard_replace"`
	Attempts        int               `json:"attempts"`
	RetryAt         time.Time         `json:"retry_at"`
	LastError       string            `json:"last_error"`
	SaveFailed      bool              `json:"save_failed"`
	SaveRetryAt     time.Time         `json:"save_retry_at"`
	Wakes           []string          `json:"wakes"`
	RestoredFrom    string            `json:"restored_from"`
	Omitted         []string          `json:"omitted"`
	OmittedCount    int               `json:"omitted_count"`
	Damaged         []string          `json:"damaged"`
	Run             *runV1            `json:"run"`
	RunEndedAt      time.Time         `json:"run_ended_at"`
	GuardUsage      bool              `json:"guard_usage"`
	TenantSlot      string            `json:"tenant_slot"`
	EnvironmentSlot string            `json:"environment_slot"`
	Interrupts      int               `json:"interrupts"`
	TurnCut         bool              `json:"turn_cut"`
	Pool            string            `json:"pool"`
	HandedTo        Token             `json:"handed_to"`
	Seal            string            `json:"seal"`
	UntoldOrigin    Origin            `json:"untold_origin"`
	System          string            `json:"system"`
	ResetAt         time.Time         `json:"reset_at"`
	Unwarmed        bool              `json:"unwarmed"`
	WarmingHold     string            `json:"warming_hold"`
	HaltCause       string            `json:"halt_cause"`
	HaltedAt        time.Time         `json:"halted_at"`
	TurnAt          time.Time         `json:"turn_at"`
	KeptAliveAt     time.Time         `json:"kept_alive_at"`
	Holds           []Hold            `json:"holds"`
}

func (old entryV1) convert() Entry {
	e := Entry{
		Token:       old.Token,
		ID:          old.ID,
		Environment: old.Environment,
		Provider:    Provider{Kind: old.Kind, Account: old.Account},
		Labels:      old.Labels,
		Spec: Spec{
			Template:   old.Template,
			Generation: old.Generation,
			Network:    old.Network,
			Options:    old.Options,
		},
		State:     old.State,
		Reason:    old.Reason,
		CreatedAt: old.CreatedAt,
		ChangedAt: old.ChangedAt,
		UsedAt:    old.UsedAt,
		Policy:    Policy{SuspendAfter: old.SuspendAfter, DeleteAfter: old.DeleteAfter, FailOnLoss: old.FailOnLoss},
		Guards:    Guards{Save: old.GuardSave, Replace: old.GuardReplace, Usage: old.GuardUsage},
		Power:     old.power(),
		System: System{
			Name:         old.System,
			ResetAt:      old.ResetAt,
			NeedsWarming: old.Unwarmed,
			WarmingHold:  old.WarmingHold,
		},
		Restored: old.restored(),
		Save:     Save{Needed: old.Unsaved, Failed: old.SaveFailed, RetryAt: old.SaveRetryAt},
		Turns: Turns{
			Single:        old.PerTurn,
			LastAt:        old.TurnAt,
			Interrupts:    old.Interrupts,
			Cut:           old.TurnCut,
			PendingOrigin: old.UntoldOrigin,
		},
		// Format 1 does not tell a reservation from a back-off. Either puts the step off until then.
		Retry:     Retry{Attempts: old.Attempts, LastError: old.LastError, At: old.RetryAt},
		Delays:    Delays{GraceUntil: old.GraceUntil, ExpiryUntil: old.ReprievedUntil},
		Retention: Retention{Until: old.RetainUntil, Rechecked: old.Parked && old.isLost()},
		Removal:   Removal{DrainUntil: old.DrainUntil, SeekUntil: old.SeekUntil},
		Slots:     Slots{Tenant: parseSlotV1(old.TenantSlot), Environment: parseSlotV1(old.EnvironmentSlot)},
		Meter:     Meter{Run: old.Run.convertOpen(), LastEnd: old.RunEndedAt},
	}
	for _, hold := range old.Holds {
		// A keep-awake was a hold of no manager's.
		if hold.Kind == "keep-awake" {
			e.KeepAwake = &KeepAwake{Until: hold.ExpiresAt, KeptAliveAt: old.KeptAliveAt}
		} else {
			e.Holds = append(e.Holds, hold)
		}
	}
	if old.Pool != "" {
		e.Pool = old.pool()
		e.UsedAt = time.Time{}
		e.Policy = Policy{}
	}
	return e
}

func (old entryV1) isLost() bool { return old.State == Retained && old.Reason == ReasonLost }

func (old entryV1) power() Power {
	power := Power{
		Epoch:       old.Epoch,
		IdleTimeout: old.IdleTimeout,
		// "Parked" also meant that a lost sandbox was rechecked, or that a pooled one was being handed over.
		StopConfirmed: old.Parked && !old.isLost() && old.HandedTo == "",
		Wakes:         Wakes{IDs: old.Wakes, Until: old.WakeUntil},
		LastHalt:      Halt{Cause: old.HaltCause, At: old.HaltedAt},
	}
	// Release 0.1 gave wakes no IDs. No manager finishes a wake with this one, so it lasts until its deadline.
	if !old.WakeUntil.IsZero() && len(old.Wakes) == 0 {
		power.Wakes.IDs = []string{"unnamed"}
	}
	return power
}

func (old entryV1) restored() Restored {
	restored := Restored{
		SavedAt:     old.RestoredAt,
		Restoration: Restoration{From: old.RestoredFrom, OmittedCount: old.OmittedCount, Damaged: old.Damaged},
	}
	for _, text := range old.Omitted {
		reason, path, _ := strings.Cut(text, " ")
		restored.Omitted = append(restored.Omitted, Omission{Path: path, Reason: OmissionReason(reason)})
	}
	return restored
}

// pool recovers a pooled sandbox's renewal and expiry, which were stored as its last use and its idle lifetime.
func (old entryV1) pool() *Pool {
	pool := &Pool{Digest: old.Pool, Seal: old.Seal, HandedTo: old.HandedTo}
	if !old.UsedAt.IsZero() {
		pool.RenewedAt = old.UsedAt
		pool.ExpiresAt = old.UsedAt.Add(old.DeleteAfter)
	}
	return pool
}

// parseSlotV1 reads "INDEX/LIMIT NONCE", which " pending" may follow. Any other text is no slot.
func parseSlotV1(text string) Slot {
	slot := Slot{Pending: strings.HasSuffix(text, " pending")}
	if _, err := fmt.Sscanf(text, "%d/%d %s", &slot.Index, &slot.Limit, &slot.Nonce); err != nil {
		return Slot{}
	}
	return slot
}

// runV1 was both an open and a closed run. A user's had no purpose.
type runV1 struct {
	ID          string     `json:"id"`
	Token       Token      `json:"token"`
	Environment string     `json:"environment"`
	Purpose     RunPurpose `json:"purpose"`
	Start       time.Time  `json:"start"`
	End         time.Time  `json:"end"`
	Estimated   bool       `json:"estimated"`
	SeenAt      time.Time  `json:"seen_at"`
	ReplacedAt  time.Time  `json:"replaced_at"`
	ReportedAt  time.Time  `json:"reported_at"`
	Epoch       int        `json:"epoch"`
	Unstoppable bool       `json:"unstoppable"`
}

func (old *runV1) convertOpen() *OpenRun {
	if old == nil {
		return nil
	}
	return &OpenRun{
		ID:           old.ID,
		Purpose:      cmp.Or(old.Purpose, RunForUser),
		Start:        old.Start,
		Estimated:    old.Estimated,
		SeenAt:       old.SeenAt,
		ReplacedAt:   old.ReplacedAt,
		HandedOverAt: old.End,
		ReportedAt:   old.ReportedAt,
		Epoch:        old.Epoch,
		Unstoppable:  old.Unstoppable,
	}
}

func (old *runV1) convertClosed() Run {
	return Run{
		ID:          old.ID,
		Token:       old.Token,
		Environment: old.Environment,
		Purpose:     cmp.Or(old.Purpose, RunForUser),
		Start:       old.Start,
		End:         old.End,
		Estimated:   old.Estimated,
	}
}
