package binding

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// The limits of a record and of a setting.
const (
	MaxEntries      = 64        // entries in a record
	MaxHolds        = 128       // holds on an entry
	MaxText         = 512       // bytes in any text field of a record
	MaxEncodedSize  = 256 << 10 // bytes from [Encode]
	MaxSettingValue = 4096      // bytes

	maxRuns        = 400 // ended runs in a record
	maxLabels      = 32
	maxSettingName = 256 // bytes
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
	c.requiredTime("due_at", b.DueAt)
	if b.DueAt.Nanosecond()%int(time.Millisecond) != 0 {
		c.check("due_at", errors.New("is not a whole millisecond"))
	}
	c.count("entries", len(b.Entries), MaxEntries)
	for i := 0; i < len(b.Entries) && c.err == nil; i++ {
		c.item("entries", i, b.Entries[i].validate(b.Entries[:i]))
	}
	c.claim(b.Claim)
	c.loss(b.LastLoss)
	c.discard(b.Discard)
	c.erasure(b.Erasure)
	c.predecessor(b.Predecessor)
	c.identity(b.Identity)
	c.interrupt(b.LastInterrupt)
	c.time("ended_until", b.EndedUntil)
	c.usage(&b.Usage)
	return c.err
}

func (c *checker) claim(claim *Claim) {
	if claim == nil {
		return
	}
	c.name("claim.id", claim.ID)
	c.name("claim.owner", claim.Owner)
	c.name("claim.purpose", string(claim.Purpose))
	c.optionalToken("claim.token", claim.Token)
	c.requiredTime("claim.expires_at", claim.ExpiresAt)
	c.time("claim.drain_until", claim.DrainUntil)
}

func (c *checker) loss(loss *Loss) {
	if loss == nil {
		return
	}
	c.token("last_loss.token", loss.Token)
	c.text("last_loss.id", loss.ID)
	c.requiredTime("last_loss.at", loss.At)
	c.text("last_loss.detail", loss.Detail)
	c.optionalToken("last_loss.replaced_by", loss.ReplacedBy)
}

func (c *checker) discard(discard *Discard) {
	if discard == nil {
		return
	}
	c.requiredTime("discard.at", discard.At)
	c.tokens("discard.tokens", discard.Tokens)
}

func (c *checker) erasure(erasure *Erasure) {
	if erasure == nil {
		return
	}
	c.requiredTime("erasure.at", erasure.At)
	c.tokens("erasure.tokens", erasure.Tokens)
	c.requiredTime("erasure.due_at", erasure.DueAt)
}

func (c *checker) predecessor(p *Predecessor) {
	if p == nil {
		return
	}
	c.token("predecessor.token", p.Token)
	c.name("predecessor.reason", string(p.Reason))
	c.time("predecessor.since", p.Since)
	c.requiredTime("predecessor.at", p.At)
	c.text("predecessor.earlier_reason", string(p.EarlierReason))
	c.time("predecessor.earlier_at", p.EarlierAt)
}

func (c *checker) identity(identity *Identity) {
	if identity == nil {
		return
	}
	c.name("identity.id", identity.ID)
	c.requiredTime("identity.asked_at", identity.AskedAt)
}

func (c *checker) interrupt(interrupt *Interrupt) {
	if interrupt == nil {
		return
	}
	c.name("last_interrupt.id", interrupt.ID)
	c.requiredTime("last_interrupt.at", interrupt.At)
}

func (c *checker) usage(usage *Usage) {
	c.count("usage.runs", len(usage.Runs), maxRuns)
	for i := range usage.Runs {
		c.item("usage.runs", i, usage.Runs[i].validate())
	}
	c.time("usage.retry_at", usage.RetryAt)
}

func (r *Run) validate() error {
	var c checker
	c.name("id", r.ID)
	c.token("token", r.Token)
	c.text("environment", r.Environment)
	c.name("purpose", string(r.Purpose))
	c.requiredTime("start", r.Start)
	c.time("end", r.End)
	return c.err
}

// ValidateSetting checks a setting before it is read or written. A name follows the rules for a
// part of a [Key]. A value is up to [MaxSettingValue] bytes of valid UTF-8 without NUL, and may be
// empty. The error is a [*FieldError].
func ValidateSetting(name, value string) error {
	var c checker
	c.check("setting name", checkName(name, maxSettingName))
	c.check("setting value", checkText(value, MaxSettingValue))
	if strings.ContainsRune(value, 0) {
		c.check("setting value", errors.New("contains NUL"))
	}
	return c.err
}
