package binding

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

// The limits of a record and of a setting.
const (
	MaxEntries      = 64        // entries in a record
	MaxHolds        = 128       // holds on an entry
	MaxRuns         = 400       // closed runs in a record
	MaxText         = 512       // bytes in any text field of a record
	MaxEncodedSize  = 256 << 10 // bytes from [Encode]
	MaxSettingName  = 256       // bytes
	MaxSettingValue = 4096      // bytes

	maxLabels = 32
)

var (
	errMissing  = errors.New("is missing")
	errRepeated = errors.New("is the same as an earlier one")
)

// Validate checks that b is a well-formed record for key: the key matches, there is at most one
// current entry, tokens and IDs are unique, and the limits hold. Its error is a [*FieldError].
func (b Binding) Validate(key Key) error {
	var c checker
	c.check("key", b.Key.Validate())
	if b.Key != key {
		c.check("key", fmt.Errorf("is %v, not %v", b.Key, key))
	}
	c.check("revision", checkHex(string(b.Revision)))
	c.requireTime("due_at", b.DueAt)
	if b.DueAt.Nanosecond()%int(time.Millisecond) != 0 {
		c.check("due_at", errors.New("is not a whole millisecond"))
	}
	c.check("entries", checkCount(len(b.Entries), MaxEntries))
	for i := 0; i < len(b.Entries) && c.err == nil; i++ {
		if err := b.Entries[i].validate(b.Entries[:i]); err != nil {
			return within(fmt.Sprintf("entries[%d]", i), err)
		}
	}
	c.check("runs", checkCount(len(b.Runs), MaxRuns))
	for i := range b.Runs {
		c.check("runs.token", checkHex(string(b.Runs[i].Token)))
		c.run("runs", &b.Runs[i])
	}
	if claim := b.Claim; claim != nil {
		c.check("claim.id", checkName(claim.ID, MaxText))
		c.check("claim.owner", checkName(claim.Owner, MaxText))
		c.check("claim.purpose", checkName(claim.Purpose, MaxText))
		c.optionalToken("claim.token", claim.Token)
		c.requireTime("claim.expires_at", claim.ExpiresAt)
	}
	if loss := b.LastLoss; loss != nil {
		c.check("last_loss.token", checkHex(string(loss.Token)))
		c.check("last_loss.id", checkText(loss.ID, MaxText))
		c.requireTime("last_loss.at", loss.At)
		c.check("last_loss.detail", checkText(loss.Detail, MaxText))
		c.optionalToken("last_loss.replaced_by", loss.ReplacedBy)
	}
	if discard := b.Discard; discard != nil {
		c.requireTime("discard.at", discard.At)
		c.tokens("discard.tokens", discard.Tokens)
	}
	if erasure := b.Erasure; erasure != nil {
		c.requireTime("erasure.at", erasure.At)
		c.tokens("erasure.tokens", erasure.Tokens)
		c.requireTime("erasure.due_at", erasure.DueAt)
	}
	if predecessor := b.Predecessor; predecessor != nil {
		c.check("predecessor.token", checkHex(string(predecessor.Token)))
		c.check("predecessor.reason", checkName(string(predecessor.Reason), MaxText))
		c.requireTime("predecessor.at", predecessor.At)
		c.check("predecessor.earlier_reason", checkText(string(predecessor.EarlierReason), MaxText))
	}
	if identity := b.Identity; identity != nil {
		c.check("identity.id", checkName(identity.ID, MaxText))
		c.requireTime("identity.asked_at", identity.AskedAt)
	}
	return c.err
}

func (e *Entry) validate(earlier []Entry) error {
	var c checker
	c.check("token", checkHex(string(e.Token)))
	switch e.State {
	case Ready, Suspended, Retained:
		c.check("id", checkName(e.ID, MaxText))
	case Creating, Deleting:
		if e.ID != "" {
			c.check("id", checkName(e.ID, MaxText))
		}
	default:
		c.check("state", fmt.Errorf("is %.40q, which is no state", e.State))
	}
	c.check("environment", checkName(e.Environment, MaxText))
	c.check("kind", checkName(e.Kind, MaxText))
	c.check("account", checkName(e.Account, MaxText))
	c.check("template", checkText(e.Template, MaxText))
	c.check("reason", checkName(string(e.Reason), MaxText))
	c.check("last_error", checkText(e.LastError, MaxText))
	c.check("labels", checkCount(len(e.Labels), maxLabels))
	for name, value := range e.Labels {
		c.check("labels", checkText(name, MaxText))
		c.check("labels", checkText(value, MaxText))
	}
	c.requireTime("created_at", e.CreatedAt)
	c.notNegative("suspend_after_ns", int64(e.SuspendAfter))
	c.notNegative("delete_after_ns", int64(e.DeleteAfter))
	c.notNegative("idle_timeout_ns", int64(e.IdleTimeout))
	c.notNegative("attempts", int64(e.Attempts))
	c.check("wakes", checkCount(len(e.Wakes), MaxHolds))
	for _, id := range e.Wakes {
		c.check("wakes", checkName(id, MaxText))
	}
	c.check("restored_from", checkText(e.RestoredFrom, MaxText))
	c.notNegative("omitted_count", int64(e.OmittedCount))
	for _, text := range e.Omitted {
		c.check("omitted", checkText(text, MaxText))
	}
	for _, text := range e.Damaged {
		c.check("damaged", checkText(text, MaxText))
	}
	c.check("network", checkText(e.Network, MaxText))
	c.check("tenant_slot", checkText(e.TenantSlot, MaxText))
	c.check("environment_slot", checkText(e.EnvironmentSlot, MaxText))
	c.check("pool", checkText(e.Pool, MaxText))
	c.optionalToken("handed_to", e.HandedTo)
	c.check("options", checkText(e.Options, MaxText))
	c.check("system", checkText(e.System, MaxText))
	c.check("warming_hold", checkText(e.WarmingHold, MaxText))
	c.check("halt_cause", checkText(e.HaltCause, MaxText))
	c.check("seal", checkText(e.Seal, MaxText))
	c.check("untold_origin", checkText(e.UntoldOrigin, MaxText))
	if e.Run != nil {
		c.run("run", e.Run)
	}
	c.check("holds", checkCount(len(e.Holds), MaxHolds))
	for i := 0; i < len(e.Holds) && c.err == nil; i++ {
		if err := e.Holds[i].validate(e.Holds[:i]); err != nil {
			return within(fmt.Sprintf("holds[%d]", i), err)
		}
	}
	for i := range earlier {
		other := &earlier[i]
		if other.Token == e.Token {
			c.check("token", errRepeated)
		}
		if e.ID != "" && other.ID == e.ID && other.Kind == e.Kind && other.Account == e.Account {
			c.check("id", errRepeated)
		}
		if other.State.Current() && e.State.Current() {
			c.check("state", errors.New("makes a second current sandbox"))
		}
	}
	return c.err
}

func (c *checker) run(field string, r *Run) {
	c.check(field, cmp.Or(checkName(r.ID, MaxText), checkText(r.Environment, MaxText), checkText(r.Purpose, MaxText)))
	c.requireTime(field, r.Start)
}

func (h *Hold) validate(earlier []Hold) error {
	var c checker
	c.check("id", checkName(h.ID, MaxText))
	c.check("owner", checkName(h.Owner, MaxText))
	c.check("kind", checkText(h.Kind, MaxText))
	c.requireTime("expires_at", h.ExpiresAt)
	for i := range earlier {
		if earlier[i].ID == h.ID {
			c.check("id", errRepeated)
		}
	}
	return c.err
}

// ValidateSetting checks a setting before it is read or written. A name follows the rules for a
// part of a [Key]. A value is up to [MaxSettingValue] bytes of valid UTF-8 without NUL, and may be
// empty. The error is a [*FieldError].
func ValidateSetting(name, value string) error {
	var c checker
	c.check("setting name", checkName(name, MaxSettingName))
	c.check("setting value", checkText(value, MaxSettingValue))
	if strings.ContainsRune(value, 0) {
		c.check("setting value", errors.New("contains NUL"))
	}
	return c.err
}

// checker keeps the first failure of a run of checks.
type checker struct{ err error }

func (c *checker) check(field string, err error) {
	if err != nil && c.err == nil {
		c.err = &FieldError{Field: field, Err: err}
	}
}

func (c *checker) requireTime(field string, t time.Time) {
	if t.IsZero() {
		c.check(field, errMissing)
	}
}

func (c *checker) optionalToken(field string, t Token) {
	if t != "" {
		c.check(field, checkHex(string(t)))
	}
}

func (c *checker) tokens(field string, tokens []Token) {
	c.check(field, checkCount(len(tokens), MaxEntries))
	for _, token := range tokens {
		c.check(field, checkHex(string(token)))
	}
}

func (c *checker) notNegative(field string, n int64) {
	if n < 0 {
		c.check(field, errors.New("is negative"))
	}
}

func checkCount(n, limit int) error {
	if n > limit {
		return fmt.Errorf("has %d items, over the limit of %d", n, limit)
	}
	return nil
}

func checkHex(s string) error {
	valid := len(s) == 32
	for i := 0; valid && i < len(s); i++ {
		valid = '0' <= s[i] && s[i] <= '9' || 'a' <= s[i] && s[i] <= 'f'
	}
	if !valid {
		return errors.New("is not 32 lowercase hex digits")
	}
	return nil
}

// within attributes err to the field named parent, or to a field inside it.
func within(parent string, err error) error {
	inner, ok := errors.AsType[*FieldError](err)
	if !ok {
		return &FieldError{Field: parent, Err: err}
	}
	if strings.HasPrefix(inner.Field, "[") {
		return &FieldError{Field: parent + inner.Field, Err: inner.Err}
	}
	return &FieldError{Field: parent + "." + inner.Field, Err: inner.Err}
}
