package binding

import (
	"errors"
	"fmt"
)

// validate checks an entry, and that it repeats nothing of the entries before it.
func (e *Entry) validate(earlier []Entry) error {
	var c checker
	c.token("token", e.Token)
	c.state(e)
	c.source(e)
	c.power(&e.Power)
	c.system(&e.System)
	c.restored(&e.Restored)
	c.schedule(e)
	c.time("turns.last_at", e.Turns.LastAt)
	c.text("turns.name", e.Turns.Name)
	c.text("turns.pending_origin", string(e.Turns.PendingOrigin))
	c.text("slots.tenant.nonce", e.Slots.Tenant.Nonce)
	c.text("slots.environment.nonce", e.Slots.Environment.Nonce)
	c.meter(&e.Meter)
	c.keepAwake(e.KeepAwake)
	c.pool(e.Pool)
	c.count("holds", len(e.Holds), MaxHolds)
	for i := 0; i < len(e.Holds) && c.err == nil; i++ {
		c.item("holds", i, e.Holds[i].validate(e.Holds[:i]))
	}
	for i := range earlier {
		c.distinct(e, &earlier[i])
	}
	return c.err
}

func (c *checker) state(e *Entry) {
	switch e.State {
	case Ready, Suspended, Retained:
		c.name("id", e.ID)
	case Creating, Deleting:
		if e.ID != "" {
			c.name("id", e.ID)
		}
	default:
		c.check("state", fmt.Errorf("is %.40q, which is no state", e.State))
	}
	c.name("reason", string(e.Reason))
	c.requiredTime("created_at", e.CreatedAt)
	c.time("changed_at", e.ChangedAt)
	c.time("used_at", e.UsedAt)
}

// source checks where, and from what, the sandbox was made.
func (c *checker) source(e *Entry) {
	c.name("environment", e.Environment)
	c.name("provider.kind", e.Provider.Kind)
	c.name("provider.account", e.Provider.Account)
	c.count("labels", len(e.Labels), maxLabels)
	for name, value := range e.Labels {
		c.text("labels", name)
		c.text("labels", value)
	}
	c.text("spec.template", e.Spec.Template)
	c.text("spec.network", e.Spec.Network)
	c.text("spec.options", e.Spec.Options)
}

// schedule checks what decides the entry's next step.
func (c *checker) schedule(e *Entry) {
	c.notNegative("policy.suspend_after_ns", int64(e.Policy.SuspendAfter))
	c.notNegative("policy.delete_after_ns", int64(e.Policy.DeleteAfter))
	c.time("save.retry_at", e.Save.RetryAt)
	c.notNegative("retry.attempts", int64(e.Retry.Attempts))
	c.text("retry.last_error", e.Retry.LastError)
	c.time("retry.at", e.Retry.At)
	c.time("delays.reserved_until", e.Delays.ReservedUntil)
	c.time("delays.grace_until", e.Delays.GraceUntil)
	c.time("delays.expiry_until", e.Delays.ExpiryUntil)
	c.time("retention.until", e.Retention.Until)
	c.time("removal.drain_until", e.Removal.DrainUntil)
	c.time("removal.seek_until", e.Removal.SeekUntil)
}

func (c *checker) power(p *Power) {
	c.notNegative("power.idle_timeout_ns", int64(p.IdleTimeout))
	c.count("power.wakes.ids", len(p.Wakes.IDs), MaxHolds)
	for _, id := range p.Wakes.IDs {
		c.name("power.wakes.ids", id)
	}
	c.time("power.wakes.until", p.Wakes.Until)
	c.text("power.last_halt.cause", p.LastHalt.Cause)
	c.time("power.last_halt.at", p.LastHalt.At)
}

func (c *checker) system(s *System) {
	c.text("system.name", s.Name)
	c.time("system.reset_at", s.ResetAt)
	c.text("system.warming_hold", s.WarmingHold)
}

func (c *checker) restored(r *Restored) {
	c.time("restored.saved_at", r.SavedAt)
	c.text("restored.from", r.From)
	for _, omission := range r.Omitted {
		c.text("restored.omitted.path", omission.Path)
		c.text("restored.omitted.reason", string(omission.Reason))
	}
	c.notNegative("restored.omitted_count", int64(r.OmittedCount))
	for _, name := range r.Damaged {
		c.text("restored.damaged", name)
	}
}

func (c *checker) meter(m *Meter) {
	c.time("meter.last_end", m.LastEnd)
	if m.Run == nil {
		return
	}
	c.name("meter.run.id", m.Run.ID)
	c.name("meter.run.purpose", string(m.Run.Purpose))
	c.requiredTime("meter.run.start", m.Run.Start)
	c.time("meter.run.seen_at", m.Run.SeenAt)
	c.time("meter.run.replaced_at", m.Run.ReplacedAt)
	c.time("meter.run.handed_over_at", m.Run.HandedOverAt)
	c.time("meter.run.reported_at", m.Run.ReportedAt)
}

func (c *checker) keepAwake(k *KeepAwake) {
	if k == nil {
		return
	}
	c.requiredTime("keep_awake.until", k.Until)
	c.time("keep_awake.kept_alive_at", k.KeptAliveAt)
}

func (c *checker) pool(p *Pool) {
	if p == nil {
		return
	}
	c.name("pool.digest", p.Digest)
	c.text("pool.seal", p.Seal)
	c.time("pool.renewed_at", p.RenewedAt)
	c.time("pool.expires_at", p.ExpiresAt)
	c.optionalToken("pool.handed_to", p.HandedTo)
}

// distinct checks that two entries can be on one record.
func (c *checker) distinct(e, other *Entry) {
	if e.Token == other.Token {
		c.check("token", errRepeated)
	}
	if e.ID != "" && e.ID == other.ID && e.Provider == other.Provider {
		c.check("id", errRepeated)
	}
	if e.State.Current() && other.State.Current() {
		c.check("state", errors.New("makes a second current sandbox"))
	}
}

func (h *Hold) validate(earlier []Hold) error {
	var c checker
	c.name("id", h.ID)
	c.name("owner", h.Owner)
	c.text("kind", string(h.Kind))
	c.requiredTime("expires_at", h.ExpiresAt)
	for i := range earlier {
		if earlier[i].ID == h.ID {
			c.check("id", errRepeated)
		}
	}
	return c.err
}
