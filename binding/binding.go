// Package binding defines the record that ties a session to its sandboxes, its encoding, and the
// [Store] that keeps it.
//
// Applications need only [Key]; the lifecycle package reads and writes the records. The rest is for
// those who write a store or inspect one.
package binding

import (
	"time"

	"github.com/sandbind/sandbind/internal/random"
)

// Revision identifies one write of a record. The writer picks it at random, so it never repeats,
// even after the record was deleted. The zero Revision stands for "no record".
type Revision string

// NewRevision returns a random revision of 32 lowercase hex digits.
func NewRevision() Revision { return Revision(random.Hex(16)) }

// Token names one creation of a sandbox, and so one workspace. It is never reused.
type Token string

// NewToken returns a random token of 32 lowercase hex digits.
func NewToken() Token { return Token(random.Hex(16)) }

// Binding is the one record of a session. It lists every sandbox that the session may still own.
// Use [Encode] and [Decode] to store one.
type Binding struct {
	Key      Key      `json:"-"`
	Revision Revision `json:"revision"`
	// DueAt is when a sweep should next look at the record: never zero, in whole milliseconds.
	DueAt   time.Time `json:"due_at"`
	Entries []Entry   `json:"entries,omitempty"`
	// Claim, if set, reserves the record for one slow operation.
	Claim *Claim `json:"claim,omitempty"`
	// LastLoss, if set, is the latest confirmed loss of the session's sandbox.
	LastLoss *Loss `json:"last_loss,omitempty"`
	// Discard, if set, is a destroy for which the host's Discard hook has yet to run.
	Discard *Discard `json:"discard,omitempty"`
	// Erasure, if set, is a destroy for which the host's Erase hook has yet to finish.
	Erasure *Erasure `json:"erasure,omitempty"`
	// Predecessor, if set, is the sandbox that last stopped being the session's current one.
	Predecessor *Predecessor `json:"predecessor,omitempty"`
	// Identity, if set, distinguishes the session from a destroyed one that had the same key.
	Identity *Identity `json:"identity,omitempty"`
	// LastInterrupt, if set, is for the turns that had no lease when they were interrupted.
	LastInterrupt *Interrupt `json:"last_interrupt,omitempty"`
	// EndedUntil, if set, is the time until which the session refuses to be acquired.
	EndedUntil time.Time `json:"ended_until,omitzero"`
	Usage      Usage     `json:"usage,omitzero"`
}

// Claim reserves a record, so that other managers wait instead of repeating the work.
type Claim struct {
	ID        string       `json:"id"`    // new each time that a claim is taken
	Owner     string       `json:"owner"` // the manager
	Purpose   ClaimPurpose `json:"purpose"`
	Token     Token        `json:"token,omitempty"` // the sandbox concerned, if there is just one
	ExpiresAt time.Time    `json:"expires_at"`
	// DrainUntil, for [ClaimDrain], is when that sandbox's leases are cancelled.
	DrainUntil time.Time `json:"drain_until,omitzero"`
}

// ClaimPurpose is the operation that a [Claim] is for.
type ClaimPurpose string

// The purposes of a claim.
const (
	ClaimCreate  ClaimPurpose = "create"
	ClaimMove    ClaimPurpose = "move"
	ClaimSave    ClaimPurpose = "save" // a returning user overrides it
	ClaimSuspend ClaimPurpose = "suspend"
	ClaimDrain   ClaimPurpose = "drain" // waiting for leases, before a suspend that the host asked for
	ClaimTurn    ClaimPurpose = "turn"  // an exclusive lease
	ClaimDestroy ClaimPurpose = "destroy"
)

// Loss describes a sandbox that was confirmed lost.
type Loss struct {
	Token      Token     `json:"token"`
	ID         string    `json:"id,omitempty"`
	At         time.Time `json:"at"`
	Detail     string    `json:"detail,omitempty"`      // what the provider answered
	ReplacedBy Token     `json:"replaced_by,omitempty"` // empty until a new sandbox is ready
}

// Discard records that the host gave up a session's files on purpose.
type Discard struct {
	At     time.Time `json:"at"`               // when it was asked for
	Tokens []Token   `json:"tokens,omitempty"` // the sandboxes destroyed
	Final  bool      `json:"final,omitempty"`  // the session was ended, or its tenant purged
}

// Erasure records that what was kept of a session is to be erased.
type Erasure struct {
	At     time.Time `json:"at"`               // when the host last destroyed the session
	Tokens []Token   `json:"tokens,omitempty"` // the sandboxes destroyed
	DueAt  time.Time `json:"due_at"`           // when the Erase hook is next to run
}

// Predecessor is a sandbox that stopped being its session's current one, other than by a destroy.
type Predecessor struct {
	Token Token `json:"token"`
	// Reason is one of expired, turn-ended, turn-failed, lost, moved, rebuilt, rewound, undone, superseded and retired.
	Reason Reason `json:"reason"`
	// Since is when it last became the current one, and At is when it stopped being so.
	Since time.Time `json:"since,omitzero"`
	At    time.Time `json:"at"`
	// If Reason is moved, EarlierReason and EarlierAt describe the last predecessor that was not moved, if any.
	EarlierReason Reason    `json:"earlier_reason,omitempty"`
	EarlierAt     time.Time `json:"earlier_at,omitzero"`
}

// Identity is a random name that a session keeps until it is destroyed.
type Identity struct {
	ID      string    `json:"id"`
	AskedAt time.Time `json:"asked_at"` // when it was last asked for, to within a day
}

// Interrupt is one request to stop a session's turns.
type Interrupt struct {
	ID string    `json:"id"` // new for each request
	At time.Time `json:"at"`
}

// Current returns the session's current entry, or nil. The pointer is into b.Entries.
func (b Binding) Current() *Entry {
	for i := range b.Entries {
		if b.Entries[i].State.Current() {
			return &b.Entries[i]
		}
	}
	return nil
}

// Entry returns the entry with the given token, or nil. The pointer is into b.Entries.
func (b Binding) Entry(token Token) *Entry {
	for i := range b.Entries {
		if b.Entries[i].Token == token {
			return &b.Entries[i]
		}
	}
	return nil
}
