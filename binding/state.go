package binding

// State is a sandbox's stage in its life.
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
