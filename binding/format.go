package binding

// formatVersion changes when a stored field changes its meaning. A new field needs no new version.
const formatVersion = 1

// object is a struct that is encoded as a JSON object. Its one list of fields drives both
// directions, which is what lets unknown fields through at every level.
type object interface {
	// fields calls visit with the JSON name of each field and a pointer to it.
	fields(visit func(name string, value any))
	unknown() *Unknown
}

// document is the top level of the encoding.
type document struct {
	version int
	*Binding
}

func (d *document) fields(visit func(string, any)) {
	visit("version", &d.version)
	visit("tenant", &d.Key.Tenant)
	visit("session", &d.Key.Session)
	visit("revision", (*string)(&d.Revision))
	visit("due_at", &d.DueAt)
	visit("entries", &d.Entries)
	visit("claim", &d.Claim)
	visit("last_loss", &d.LastLoss)
	visit("discard", &d.Discard)
	visit("erasure", &d.Erasure)
	visit("predecessor", &d.Predecessor)
	visit("identity", &d.Identity)
	visit("ended_until", &d.EndedUntil)
	visit("runs", &d.Runs)
	visit("usage_retry_at", &d.UsageRetryAt)
}

func (e *Entry) fields(visit func(string, any)) {
	visit("token", (*string)(&e.Token))
	visit("id", &e.ID)
	visit("environment", &e.Environment)
	visit("kind", &e.Kind)
	visit("account", &e.Account)
	visit("template", &e.Template)
	visit("generation", &e.Generation)
	visit("network", &e.Network)
	visit("options", &e.Options)
	visit("labels", &e.Labels)
	visit("state", (*string)(&e.State))
	visit("reason", (*string)(&e.Reason))
	visit("epoch", &e.Epoch)
	visit("created_at", &e.CreatedAt)
	visit("changed_at", &e.ChangedAt)
	visit("used_at", &e.UsedAt)
	visit("restored_at", &e.RestoredAt)
	visit("suspend_after_ns", (*int64)(&e.SuspendAfter))
	visit("delete_after_ns", (*int64)(&e.DeleteAfter))
	visit("idle_timeout_ns", (*int64)(&e.IdleTimeout))
	visit("per_turn", &e.PerTurn)
	visit("fail_on_loss", &e.FailOnLoss)
	visit("retain_until", &e.RetainUntil)
	visit("drain_until", &e.DrainUntil)
	visit("seek_until", &e.SeekUntil)
	visit("wake_until", &e.WakeUntil)
	visit("grace_until", &e.GraceUntil)
	visit("reprieved_until", &e.ReprievedUntil)
	visit("parked", &e.Parked)
	visit("unsaved", &e.Unsaved)
	visit("guard_save", &e.GuardSave)
	visit("guard_replace", &e.GuardReplace)
	visit("attempts", &e.Attempts)
	visit("retry_at", &e.RetryAt)
	visit("last_error", &e.LastError)
	visit("save_failed", &e.SaveFailed)
	visit("save_retry_at", &e.SaveRetryAt)
	visit("wakes", &e.Wakes)
	visit("restored_from", &e.RestoredFrom)
	visit("omitted", &e.Omitted)
	visit("omitted_count", &e.OmittedCount)
	visit("damaged", &e.Damaged)
	visit("run", &e.Run)
	visit("run_ended_at", &e.RunEndedAt)
	visit("guard_usage", &e.GuardUsage)
	visit("tenant_slot", &e.TenantSlot)
	visit("environment_slot", &e.EnvironmentSlot)
	visit("interrupts", &e.Interrupts)
	visit("turn_cut", &e.TurnCut)
	visit("pool", &e.Pool)
	visit("handed_to", (*string)(&e.HandedTo))
	visit("seal", &e.Seal)
	visit("untold_origin", &e.UntoldOrigin)
	visit("system", &e.System)
	visit("reset_at", &e.ResetAt)
	visit("unwarmed", &e.Unwarmed)
	visit("warming_hold", &e.WarmingHold)
	visit("halt_cause", &e.HaltCause)
	visit("halted_at", &e.HaltedAt)
	visit("turn_at", &e.TurnAt)
	visit("kept_alive_at", &e.KeptAliveAt)
	visit("holds", &e.Holds)
}

func (r *Run) fields(visit func(string, any)) {
	visit("id", &r.ID)
	visit("token", (*string)(&r.Token))
	visit("environment", &r.Environment)
	visit("purpose", &r.Purpose)
	visit("start", &r.Start)
	visit("end", &r.End)
	visit("estimated", &r.Estimated)
	visit("seen_at", &r.SeenAt)
	visit("replaced_at", &r.ReplacedAt)
	visit("reported_at", &r.ReportedAt)
	visit("epoch", &r.Epoch)
	visit("unstoppable", &r.Unstoppable)
}

func (h *Hold) fields(visit func(string, any)) {
	visit("id", &h.ID)
	visit("owner", &h.Owner)
	visit("kind", &h.Kind)
	visit("expires_at", &h.ExpiresAt)
}

func (c *Claim) fields(visit func(string, any)) {
	visit("id", &c.ID)
	visit("owner", &c.Owner)
	visit("purpose", &c.Purpose)
	visit("token", (*string)(&c.Token))
	visit("expires_at", &c.ExpiresAt)
	visit("drain_until", &c.DrainUntil)
}

func (l *Loss) fields(visit func(string, any)) {
	visit("token", (*string)(&l.Token))
	visit("id", &l.ID)
	visit("at", &l.At)
	visit("detail", &l.Detail)
	visit("replaced_by", (*string)(&l.ReplacedBy))
}

func (d *Discard) fields(visit func(string, any)) {
	visit("at", &d.At)
	visit("tokens", &d.Tokens)
	visit("final", &d.Final)
}

func (e *Erasure) fields(visit func(string, any)) {
	visit("at", &e.At)
	visit("tokens", &e.Tokens)
	visit("due_at", &e.DueAt)
}

func (p *Predecessor) fields(visit func(string, any)) {
	visit("token", (*string)(&p.Token))
	visit("reason", (*string)(&p.Reason))
	visit("since", &p.Since)
	visit("at", &p.At)
	visit("earlier_reason", (*string)(&p.EarlierReason))
	visit("earlier_at", &p.EarlierAt)
}

func (i *Identity) fields(visit func(string, any)) {
	visit("id", &i.ID)
	visit("asked_at", &i.AskedAt)
}

func (d *document) unknown() *Unknown    { return &d.Unknown }
func (e *Entry) unknown() *Unknown       { return &e.Unknown }
func (h *Hold) unknown() *Unknown        { return &h.Unknown }
func (c *Claim) unknown() *Unknown       { return &c.Unknown }
func (l *Loss) unknown() *Unknown        { return &l.Unknown }
func (d *Discard) unknown() *Unknown     { return &d.Unknown }
func (r *Run) unknown() *Unknown         { return &r.Unknown }
func (e *Erasure) unknown() *Unknown     { return &e.Unknown }
func (p *Predecessor) unknown() *Unknown { return &p.Unknown }
func (i *Identity) unknown() *Unknown    { return &i.Unknown }
