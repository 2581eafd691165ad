// Package binding defines the record that ties a session to its sandboxes, its encoding, and the
// [Store] that keeps it.
//
// Applications need only [Key]; the lifecycle package reads and writes the records. The rest is for
// those who write a store or inspect one.
package binding

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/random"
)

// Revision identifies one write of a record. The writer picks it at random, so it never repeats,
// even after the record was deleted. The zero Revision stands for "no record".
type Revision string

// NewRevision returns a random revision of 32 lowercase hex digits.
func NewRevision() Revision { return Revision(random.Hex(16)) }

// Token names one try at creating a sandbox, and so one workspace, for ever.
type Token string

// NewToken returns a random token of 32 lowercase hex digits.
func NewToken() Token { return Token(random.Hex(16)) }

// State is where a sandbox stands in its life.
type State string

// A record has at most one entry that is Creating, Ready or Suspended: the current sandbox.
const (
	Creating  State = "creating"  // on record, and not yet prepared
	Ready     State = "ready"     // usable
	Suspended State = "suspended" // stopped with its files; the next use wakes it
	Retained  State = "retained"  // no longer current; stopped, and kept until a set time
	Deleting  State = "deleting"  // final; on record until it is confirmed gone
)

// States returns every state, in the order of a sandbox's life.
func States() []State { return []State{Creating, Ready, Suspended, Retained, Deleting} }

// Current reports whether an entry in this state is its session's current sandbox.
func (s State) Current() bool { return s == Creating || s == Ready || s == Suspended }

// Reason says why an entry is in its state. Later releases may add reasons.
type Reason string

// The reasons that this release records.
const (
	ReasonRequested   Reason = "requested"   // made for a session that had none
	ReasonReplacement Reason = "replacement" // made after a loss
	ReasonImported    Reason = "imported"    // made by the host without this library
	ReasonAdopted     Reason = "adopted"     // found at the provider and taken back on record
	ReasonReinstated  Reason = "reinstated"  // made current again
	ReasonIdle        Reason = "idle"        // suspended for lack of use
	ReasonSuspended   Reason = "suspended"   // suspended because the host asked
	ReasonWoken       Reason = "woken"       // in use again after a suspend
	ReasonTurnFailed  Reason = "turn-failed" // kept after a turn that was marked as failed
	ReasonLost        Reason = "lost"        // confirmed lost, and kept on record in case it returns
	ReasonFound       Reason = "found"       // was taken for lost, and turned out alive
	ReasonMoving      Reason = "moving"      // the source of a move that has not finished
	ReasonMoved       Reason = "moved"       // either end of a move or rebuild
	ReasonRebuilt     Reason = "rebuilt"     // of a predecessor: a clean sandbox took its place
	ReasonTurnEnded   Reason = "turn-ended"  // of a predecessor: it was for one turn
	ReasonSuperseded  Reason = "superseded"  // another sandbox became current in its place
	ReasonRewound     Reason = "rewound"     // a rewind replaced it, and can be undone
	ReasonUndone      Reason = "undone"      // a rewind made it, and was undone
	ReasonPooled      Reason = "pooled"      // made for a warm pool
	ReasonHandedOver  Reason = "handed-over" // a session is taking it from its pool
	ReasonDisplaced   Reason = "displaced"   // its pool gave way to a session under a cap
	ReasonUnfit       Reason = "unfit"       // its pool no longer wants it: it is old, outdated or not running
	ReasonAbandoned   Reason = "abandoned"   // its creation failed or was interrupted
	ReasonExpired     Reason = "expired"     // reached the end that its policy gave it
	ReasonDestroyed   Reason = "destroyed"   // the host destroyed it
	ReasonEnded       Reason = "ended"       // the host ended the session or purged its tenant
	ReasonRetired     Reason = "retired"     // its environment was retired
	ReasonStray       Reason = "stray"       // found at the provider and deleted on request
)

// Unknown holds, as a JSON object, the fields that a newer release wrote and this one does not
// know. Leave it as it is, and they survive a rewrite.
type Unknown string

// Binding is the one record of a session. It lists every sandbox that the session may still own.
type Binding struct {
	Key      Key
	Revision Revision
	// DueAt is when a sweep should next look at the record: never zero, in whole milliseconds.
	DueAt   time.Time
	Entries []Entry
	// Claim, if set, reserves the record for one slow operation.
	Claim *Claim
	// LastLoss, if set, is the latest confirmed loss of the session's sandbox.
	LastLoss *Loss
	// Discard, if set, is a destroy that the host's Discard hook has yet to hear of.
	Discard *Discard
	// Erasure, if set, is a destroy whose remains the host's Erase hook has yet to erase.
	Erasure *Erasure
	// Predecessor, if set, is the sandbox that last stopped being the session's current one.
	Predecessor *Predecessor
	// Identity, if set, tells the session from any that had its key before it was destroyed.
	Identity *Identity
	// EndedUntil, if set, is the time until which the session refuses to be acquired.
	EndedUntil time.Time
	// Runs are closed runs that the host's Usage hook has yet to take. After a failure it is tried again at
	// UsageRetryAt.
	Runs         []Run
	UsageRetryAt time.Time
	Unknown      Unknown
}

// SessionSandboxBinding is the long name of [Binding].
type SessionSandboxBinding = Binding

// Entry is one sandbox, from before it is created until it is confirmed gone.
type Entry struct {
	Token Token
	// ID is the provider's name for the sandbox. It is empty until the provider has told it, which
	// only a Creating or a Deleting entry may be.
	ID          string
	Environment string
	Kind        string            // the kind of provider
	Account     string            // the provider account that made it
	Template    string            // the environment's template at the time
	Generation  int               // and its generation
	Network     string            // and a digest of its network rules
	Options     string            // and one of its provider's options
	Labels      map[string]string // what the sandbox must be labelled with; none if it was imported

	State  State
	Reason Reason
	// Epoch grows whenever the sandbox may have been stopped, which outdates open handles on it.
	Epoch int

	CreatedAt  time.Time
	ChangedAt  time.Time // when it entered its state
	UsedAt     time.Time // when its idle time began
	RestoredAt time.Time // how recent the files were that it was prepared with, if any

	// The policy is stamped here so that managers with different settings agree.
	SuspendAfter time.Duration // idle time until it is suspended; zero is never
	DeleteAfter  time.Duration // idle time until it is deleted; zero is never
	IdleTimeout  time.Duration // the provider's own idle timer
	PerTurn      bool          // it ends with its last lease
	FailOnLoss   bool          // if it is lost, it is not replaced

	RetainUntil time.Time // Retained: when it is deleted; zero is never
	DrainUntil  time.Time // when leases on it are cancelled
	SeekUntil   time.Time // without an ID: how long it is looked for by its token
	WakeUntil   time.Time // until when a wake may still be in flight
	GraceUntil  time.Time // until when the owner of a lapsed hold may still be at work
	// ReprievedUntil puts off its expiry, because its record may be an old copy. It is set once for each idle time.
	ReprievedUntil time.Time

	Parked       bool // since its last use, the sweep has stopped it or found nothing to stop
	Unsaved      bool // it was used since the Save hook last succeeded
	GuardSave    bool // only a manager with a Save hook may expire it, or suspend unsaved work
	GuardReplace bool // only a manager with a BeforeReplace hook may replace it

	Attempts  int       // failures in a row of the step that is due
	RetryAt   time.Time // the step that is due waits until then
	LastError string

	SaveFailed  bool      // the Save hook has failed since it last succeeded
	SaveRetryAt time.Time // after a failed save: until then the sandbox is only stopped, and not saved

	// Wakes names the wakes that WakeUntil stands for, so that one which finishes leaves the others' mark.
	Wakes []string

	// What the files that it was prepared with came from, and what they lacked.
	RestoredFrom string
	Omitted      []string // the first few, each as a reason, a space and a path
	OmittedCount int
	Damaged      []string // newer backups that could not be used

	// Run is its open run, if its runs are counted: for a Usage hook, which GuardUsage says, or under a cap.
	Run        *Run
	RunEndedAt time.Time // when the one before ended
	GuardUsage bool
	// TenantSlot and EnvironmentSlot name its places under the two caps, each as "INDEX/LIMIT NONCE".
	TenantSlot, EnvironmentSlot string

	Interrupts int  // how often its leases have been interrupted
	TurnCut    bool // an exclusive lease on it was never released, and no later one has been told

	// Pool is set on a pool's record, to a digest of what the sandbox was made from. HandedTo names the try
	// that takes it.
	Pool     string
	HandedTo Token
	// Seal is the secret that a pooled sandbox holds until a session takes it.
	Seal string
	// UntoldOrigin is the origin, such as "created", that the next turn is to be told.
	UntoldOrigin string

	// System is the provider's name for its files outside the workspace, and ResetAt is when that last changed.
	System  string
	ResetAt time.Time
	// Unwarmed means that the Warm hook has not run since. WarmingHold is the hold under which it is running.
	Unwarmed    bool
	WarmingHold string
	// HaltCause and HaltedAt tell of the last time that the provider stopped it for what it did.
	HaltCause string
	HaltedAt  time.Time

	TurnAt      time.Time // when a turn last held it, to within 10 s
	KeptAliveAt time.Time // while it is kept awake: when the provider's timer was last restarted

	Holds   []Hold
	Unknown Unknown
}

// Caps returns the caps that the sandbox has a place under, as they were when it took that, or zero.
func (e Entry) Caps() (tenant, environment int) {
	limit := func(slot string) (n int) {
		if slot != "" {
			_, _ = fmt.Sscanf(slot, "%d/%d", new(int), &n) // or it is none
		}
		return n
	}
	return limit(e.TenantSlot), limit(e.EnvironmentSlot)
}

// Run is one stretch of a sandbox's running time.
type Run struct {
	ID          string
	Token       Token // these two are set once it is closed
	Environment string
	Purpose     string    // empty for a user's, or else such as "maintenance"
	Start, End  time.Time // an open run has an End only while its sandbox is being handed over
	Estimated   bool      // a start or a stop was not seen

	// The rest concerns an open run.
	SeenAt      time.Time // when it was last known to be running; zero until it has been
	ReplacedAt  time.Time // when a successor took its place, from which on it is maintenance
	ReportedAt  time.Time // when the Usage hook last heard of it
	Epoch       int       // the entry's, when it was last accounted for
	Unstoppable bool      // its provider cannot suspend
	Unknown     Unknown
}

// Hold says that one manager has leases on a sandbox. It blocks suspend and delete until it expires.
type Hold struct {
	ID        string // unique to this term of holding
	Owner     string // the manager
	Kind      string // empty for ordinary leases, or else such as "turn" or "passive"
	ExpiresAt time.Time
	Unknown   Unknown
}

// Claim reserves a record, so that other managers wait instead of repeating the work.
type Claim struct {
	ID         string // unique to this term of the claim
	Owner      string // the manager
	Purpose    string // such as "create" or "destroy"
	Token      Token  // the sandbox concerned, if there is just one
	ExpiresAt  time.Time
	DrainUntil time.Time // for a suspend on request: when that sandbox's leases are cancelled
	Unknown    Unknown
}

// Loss describes a sandbox that was confirmed lost.
type Loss struct {
	Token      Token
	ID         string
	At         time.Time
	Detail     string // what the provider answered
	ReplacedBy Token  // empty until a new sandbox is ready
	Unknown    Unknown
}

// Discard records that the host gave up a session's files on purpose.
type Discard struct {
	At      time.Time // when it was asked for
	Tokens  []Token   // the sandboxes destroyed
	Final   bool      // the session was ended, or its tenant purged
	Unknown Unknown
}

// Erasure records that what was kept of a session is to be erased.
type Erasure struct {
	At      time.Time // when the host last destroyed the session
	Tokens  []Token   // the sandboxes destroyed
	DueAt   time.Time // when the Erase hook is next to run
	Unknown Unknown
}

// Predecessor is a sandbox that stopped being its session's current one, other than by a destroy.
type Predecessor struct {
	Token Token
	// Reason is one of expired, turn-ended, turn-failed, lost, moved, rebuilt, rewound, undone, superseded and retired.
	Reason Reason
	// Since and At are when it last became the current one, and stopped being so.
	Since, At time.Time
	// EarlierReason and EarlierAt, after one or more moves, are those of the predecessor before them, if there was one.
	EarlierReason Reason
	EarlierAt     time.Time
	Unknown       Unknown
}

// Identity is a random name that a session keeps until it is destroyed.
type Identity struct {
	ID      string
	AskedAt time.Time // when it was last asked for, to within a day
	Unknown Unknown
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

// Clone returns a copy that shares no mutable memory with b.
func (b Binding) Clone() Binding {
	b.Entries = slices.Clone(b.Entries)
	for i := range b.Entries {
		e := &b.Entries[i]
		e.Labels = maps.Clone(e.Labels)
		e.Wakes = slices.Clone(e.Wakes)
		e.Omitted = slices.Clone(e.Omitted)
		e.Damaged = slices.Clone(e.Damaged)
		e.Holds = slices.Clone(e.Holds)
		if e.Run != nil {
			e.Run = new(*e.Run)
		}
	}
	b.Runs = slices.Clone(b.Runs)
	if b.Claim != nil {
		b.Claim = new(*b.Claim)
	}
	if b.LastLoss != nil {
		b.LastLoss = new(*b.LastLoss)
	}
	if b.Discard != nil {
		b.Discard = new(*b.Discard)
		b.Discard.Tokens = slices.Clone(b.Discard.Tokens)
	}
	if b.Erasure != nil {
		b.Erasure = new(*b.Erasure)
		b.Erasure.Tokens = slices.Clone(b.Erasure.Tokens)
	}
	if b.Predecessor != nil {
		b.Predecessor = new(*b.Predecessor)
	}
	if b.Identity != nil {
		b.Identity = new(*b.Identity)
	}
	return b
}
