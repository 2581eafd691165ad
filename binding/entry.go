package binding

import "time"

// Entry is one sandbox, from before it is created until it is confirmed gone.
type Entry struct {
	Token Token `json:"token"`
	// ID is the provider's name for the sandbox. Only a Creating or a Deleting entry may lack one.
	ID          string   `json:"id,omitempty"`
	Environment string   `json:"environment"`
	Provider    Provider `json:"provider"`
	// Labels are those that the sandbox must have. An imported sandbox has none.
	Labels map[string]string `json:"labels,omitempty"`
	Spec   Spec              `json:"spec,omitzero"`

	State     State     `json:"state"`
	Reason    Reason    `json:"reason"`
	CreatedAt time.Time `json:"created_at"`
	ChangedAt time.Time `json:"changed_at,omitzero"` // when it entered its state
	UsedAt    time.Time `json:"used_at,omitzero"`    // when its idle time began

	Policy    Policy    `json:"policy,omitzero"`
	Guards    Guards    `json:"guards,omitzero"`
	Power     Power     `json:"power,omitzero"`
	System    System    `json:"system,omitzero"`
	Restored  Restored  `json:"restored,omitzero"`
	Save      Save      `json:"save,omitzero"`
	Turns     Turns     `json:"turns,omitzero"`
	Retry     Retry     `json:"retry,omitzero"`
	Delays    Delays    `json:"delays,omitzero"`
	Retention Retention `json:"retention,omitzero"`
	Removal   Removal   `json:"removal,omitzero"`
	Slots     Slots     `json:"slots,omitzero"`
	Meter     Meter     `json:"meter,omitzero"`

	// KeepAwake is nil unless the sandbox is being kept running without a lease.
	KeepAwake *KeepAwake `json:"keep_awake,omitempty"`
	// Pool is nil unless the sandbox belongs to a warm pool.
	Pool  *Pool  `json:"pool,omitempty"`
	Holds []Hold `json:"holds,omitempty"`
}

// Provider is where a sandbox was made.
type Provider struct {
	Kind    string `json:"kind"` // such as "docker"
	Account string `json:"account"`
}

// Spec is what a sandbox was made from. A sandbox is outdated once its environment has another.
type Spec struct {
	Template   string `json:"template,omitempty"`
	Generation int    `json:"generation,omitempty"`
	// Network is a digest of its network rules, and Options is one of its provider's options. Each is empty if
	// it is not known.
	Network string `json:"network,omitempty"`
	Options string `json:"options,omitempty"`
}

// Policy is the part of an environment's policy that is stored, so that managers with different settings agree.
type Policy struct {
	SuspendAfter time.Duration `json:"suspend_after_ns,omitempty"` // idle time until it is suspended; zero is never
	DeleteAfter  time.Duration `json:"delete_after_ns,omitempty"`  // idle time until it is deleted; zero is never
	FailOnLoss   bool          `json:"fail_on_loss,omitempty"`     // if it is lost, it is not replaced
}

// Guards names the hooks of the managers that have used a sandbox. A manager that lacks one leaves the steps
// that need it to a manager that has it.
type Guards struct {
	Save    bool `json:"save,omitempty"`    // needed to expire it, or to suspend it with unsaved work
	Replace bool `json:"replace,omitempty"` // BeforeReplace is needed to replace it
	Usage   bool `json:"usage,omitempty"`   // its runs are kept until that hook has taken them
}

// Power is what is known about whether a sandbox is running.
type Power struct {
	// Epoch grows whenever the sandbox may have been stopped, which outdates open handles on it.
	Epoch int `json:"epoch,omitempty"`
	// IdleTimeout is the provider's own idle timer.
	IdleTimeout time.Duration `json:"idle_timeout_ns,omitempty"`
	// StopConfirmed means that a suspend has finished since the sandbox was last used or woken, and need not be
	// repeated. A suspend also finishes if the sandbox is gone, or if its provider cannot suspend.
	StopConfirmed bool  `json:"stop_confirmed,omitempty"`
	Wakes         Wakes `json:"wakes,omitzero"`
	LastHalt      Halt  `json:"last_halt,omitzero"`
}

// Wakes are the calls to wake a sandbox that may still be in flight.
type Wakes struct {
	IDs   []string  `json:"ids,omitempty"`
	Until time.Time `json:"until,omitzero"` // by when the latest has landed, if it ever does
}

// Halt is a provider's stopping a sandbox for what it did, such as filling its disk.
type Halt struct {
	Cause string    `json:"cause,omitempty"`
	At    time.Time `json:"at,omitzero"`
}

// System describes a sandbox's files outside its workspace.
type System struct {
	Name    string    `json:"name,omitempty"`    // the provider's name for them, which changes when they are reset
	ResetAt time.Time `json:"reset_at,omitzero"` // when Name last changed
	// NeedsWarming means that the Warm hook has not succeeded since then.
	NeedsWarming bool `json:"needs_warming,omitempty"`
	// WarmingHold is the ID of the hold under which that hook is running.
	WarmingHold string `json:"warming_hold,omitempty"`
}

// Restored describes the files that a sandbox began with. It is zero if the sandbox began clean.
type Restored struct {
	SavedAt time.Time `json:"saved_at,omitzero"`
	Restoration
}

// Restoration tells what a new sandbox's files were restored from, and what they lack.
type Restoration struct {
	// From names the backup.
	From string `json:"from,omitempty"`
	// Omitted lists what the backup had to leave out, and OmittedCount counts it. A record, and so a lease, has
	// only the first ten, with up to 200 bytes of each path.
	Omitted      []Omission `json:"omitted,omitempty"`
	OmittedCount int        `json:"omitted_count,omitempty"`
	// Damaged names newer backups that could not be used. A record has only the first ten.
	Damaged []string `json:"damaged,omitempty"`
}

// Omission is a file or folder that a copy lacks, or does not have whole.
type Omission struct {
	Path   string         `json:"path"` // within the tree, with slashes
	Reason OmissionReason `json:"reason"`
}

// OmissionReason is one word. Package workspace lists its own.
type OmissionReason string

// Save is the state of a sandbox's work with respect to the Save hook.
type Save struct {
	Needed bool `json:"needed,omitempty"` // the sandbox was used since the hook last succeeded
	Failed bool `json:"failed,omitempty"` // the hook has failed since it last succeeded
	// RetryAt is set while a save is outstanding. Until then a suspend only stops the sandbox.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// Turns describes the conversation's turns on a sandbox.
type Turns struct {
	// Single means that the sandbox ends with the turn that is using it.
	Single bool `json:"single,omitempty"`
	// LastAt is when a turn last held it, to within 10 s.
	LastAt time.Time `json:"last_at,omitzero"`
	// Interrupts counts the times that its leases were interrupted.
	Interrupts int `json:"interrupts,omitempty"`
	// Name is that of the last exclusive lease.
	Name string `json:"name,omitempty"`
	// Cut means that an exclusive lease was never released, and that the next one has yet to be told.
	Cut bool `json:"cut,omitempty"`
	// PendingOrigin is for the next turn to report, if something other than a turn created or woke the sandbox.
	PendingOrigin Origin `json:"pending_origin,omitempty"`
}

// Origin is how a lease got its sandbox. Package lifecycle lists the origins.
type Origin string

// Retry describes a step that was tried and has not finished: it failed, was throttled, or must be repeated.
type Retry struct {
	Attempts  int       `json:"attempts,omitempty"`   // failures in a row
	LastError string    `json:"last_error,omitempty"` // why the last try failed, or was skipped
	At        time.Time `json:"at,omitzero"`          // when the step is next tried
}

// Delays put off a step that has yet to be tried.
type Delays struct {
	// ReservedUntil keeps other managers from a step that one has begun.
	ReservedUntil time.Time `json:"reserved_until,omitzero"`
	// GraceUntil gives the owner of an expired hold time to come back.
	GraceUntil time.Time `json:"grace_until,omitzero"`
	// ExpiryUntil puts off an expiry, because the record may be an old copy. It is set once in each idle time.
	ExpiryUntil time.Time `json:"expiry_until,omitzero"`
}

// Retention applies while an entry is [Retained].
type Retention struct {
	Until time.Time `json:"until,omitzero"` // when it is deleted; zero is never
	// Rechecked means that a lost sandbox has been looked for again, and was still missing.
	Rechecked bool `json:"rechecked,omitempty"`
}

// Removal has the deadlines of a sandbox that is being deleted or moved from.
type Removal struct {
	DrainUntil time.Time `json:"drain_until,omitzero"` // when its leases are cancelled
	SeekUntil  time.Time `json:"seek_until,omitzero"`  // if it has no ID: how long it is looked for by its token
}

// Slots are a running sandbox's places under the two caps.
type Slots struct {
	Tenant      Slot `json:"tenant,omitzero"`
	Environment Slot `json:"environment,omitzero"`
}

// Slot is a place under a cap. A store-wide setting for Index points to the Nonce, and the place is taken for as
// long as an entry of that record has the Nonce. The zero Slot is none.
type Slot struct {
	Index int    `json:"index"`
	Limit int    `json:"limit"` // the cap at the time
	Nonce string `json:"nonce"` // never reused
	// Pending means that the setting is not yet known to point here. No sandbox is started on a pending slot.
	Pending bool `json:"pending,omitempty"`
}

// KeepAwake keeps a sandbox running without a lease.
type KeepAwake struct {
	Until time.Time `json:"until"`
	// KeptAliveAt is when the provider's idle timer was last restarted.
	KeptAliveAt time.Time `json:"kept_alive_at,omitzero"`
}

// Pool is a sandbox's membership of a warm pool.
type Pool struct {
	// Digest stands for everything that the sandbox was made from.
	Digest string `json:"digest"`
	// Seal is a secret that the sandbox holds until a session takes it.
	Seal string `json:"seal,omitempty"`
	// RenewedAt is when the provider's idle timer was last restarted.
	RenewedAt time.Time `json:"renewed_at,omitzero"`
	// ExpiresAt is when the sandbox is deleted, unless it is renewed first.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// HandedTo is the creation, on a session's record, that is taking it.
	HandedTo Token `json:"handed_to,omitempty"`
}

// Hold says that one manager has leases on a sandbox. It blocks suspend and delete until it expires.
type Hold struct {
	ID        string    `json:"id"`    // new each time that a hold is taken
	Owner     string    `json:"owner"` // the manager
	Kind      HoldKind  `json:"kind,omitempty"`
	ExpiresAt time.Time `json:"expires_at"`
}

// HoldKind is the kind of lease that a [Hold] stands for.
type HoldKind string

// The kinds of hold. The first two are a conversation's turns.
const (
	HoldShared    HoldKind = ""
	HoldExclusive HoldKind = "turn"
	HoldPassive   HoldKind = "passive"
	HoldPrewarm   HoldKind = "prewarm"
	HoldUpkeep    HoldKind = "upkeep" // the library's own
)
