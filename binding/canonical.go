package binding

import (
	"bytes"
	"encoding/json"
	"time"
)

// parseCanonical reads a record in one pass of encoding/json, which is several times quicker than keeping
// unknown fields. That decoder forgives much, such as names in the wrong case, so its result counts only if
// it encodes to the very same bytes. Whatever this release wrote does, unless it has unknown fields.
func parseCanonical(data []byte) (b Binding, ok bool) {
	var doc taggedDocument
	if len(data) > MaxEncodedSize || json.Unmarshal(data, &doc) != nil {
		return b, false
	}
	b = Binding{
		Key: Key{doc.Tenant, doc.Session}, Revision: doc.Revision, DueAt: doc.DueAt, EndedUntil: doc.EndedUntil, UsageRetryAt: doc.UsageRetryAt,
		Claim: (*Claim)(doc.Claim), LastLoss: (*Loss)(doc.LastLoss), Discard: (*Discard)(doc.Discard),
		Erasure: (*Erasure)(doc.Erasure), Predecessor: (*Predecessor)(doc.Predecessor), Identity: (*Identity)(doc.Identity),
	}
	for _, tagged := range doc.Entries {
		e := Entry(tagged.taggedEntry)
		e.Run = (*Run)(tagged.Run)
		for _, h := range tagged.Holds {
			e.Holds = append(e.Holds, Hold(h))
		}
		b.Entries = append(b.Entries, e)
	}
	for _, run := range doc.Runs {
		b.Runs = append(b.Runs, Run(run))
	}
	w := encoder{buf: make([]byte, 0, len(data))}
	w.object(&document{version: formatVersion, Binding: &b})
	return b, w.err == nil && bytes.Equal(w.buf, data)
}

// These are the public types with tags. Tags on those would change how users' own code marshals them.

type taggedDocument struct {
	Tenant   string    `json:"tenant"`
	Session  string    `json:"session"`
	Revision Revision  `json:"revision"`
	DueAt    time.Time `json:"due_at"`
	Entries  []struct {
		taggedEntry
		Run   *taggedRun   `json:"run"`
		Holds []taggedHold `json:"holds"`
	} `json:"entries"`
	Claim        *taggedClaim       `json:"claim"`
	LastLoss     *taggedLoss        `json:"last_loss"`
	Discard      *taggedDiscard     `json:"discard"`
	Erasure      *taggedErasure     `json:"erasure"`
	Predecessor  *taggedPredecessor `json:"predecessor"`
	Identity     *taggedIdentity    `json:"identity"`
	EndedUntil   time.Time          `json:"ended_until"`
	Runs         []taggedRun        `json:"runs"`
	UsageRetryAt time.Time          `json:"usage_retry_at"`
}

type taggedEntry struct {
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
	Run             *Run              `json:"-"`
	RunEndedAt      time.Time         `json:"run_ended_at"`
	GuardUsage      bool              `json:"guard_usage"`
	TenantSlot      string            `json:"tenant_slot"`
	EnvironmentSlot string            `json:"environment_slot"`
	Interrupts      int               `json:"interrupts"`
	TurnCut         bool              `json:"turn_cut"`
	Pool            string            `json:"pool"`
	HandedTo        Token             `json:"handed_to"`
	Seal            string            `json:"seal"`
	UntoldOrigin    string            `json:"untold_origin"`
	System          string            `json:"system"`
	ResetAt         time.Time         `json:"reset_at"`
	Unwarmed        bool              `json:"unwarmed"`
	WarmingHold     string            `json:"warming_hold"`
	HaltCause       string            `json:"halt_cause"`
	HaltedAt        time.Time         `json:"halted_at"`
	TurnAt          time.Time         `json:"turn_at"`
	KeptAliveAt     time.Time         `json:"kept_alive_at"`
	Holds           []Hold            `json:"-"`
	Unknown         Unknown           `json:"-"`
}

type taggedRun struct {
	ID          string    `json:"id"`
	Token       Token     `json:"token"`
	Environment string    `json:"environment"`
	Purpose     string    `json:"purpose"`
	Start       time.Time `json:"start"`
	End         time.Time `json:"end"`
	Estimated   bool      `json:"estimated"`
	SeenAt      time.Time `json:"seen_at"`
	ReplacedAt  time.Time `json:"replaced_at"`
	ReportedAt  time.Time `json:"reported_at"`
	Epoch       int       `json:"epoch"`
	Unstoppable bool      `json:"unstoppable"`
	Unknown     Unknown   `json:"-"`
}

type taggedHold struct {
	ID        string    `json:"id"`
	Owner     string    `json:"owner"`
	Kind      string    `json:"kind"`
	ExpiresAt time.Time `json:"expires_at"`
	Unknown   Unknown   `json:"-"`
}

type taggedClaim struct {
	ID         string    `json:"id"`
	Owner      string    `json:"owner"`
	Purpose    string    `json:"purpose"`
	Token      Token     `json:"token"`
	ExpiresAt  time.Time `json:"expires_at"`
	DrainUntil time.Time `json:"drain_until"`
	Unknown    Unknown   `json:"-"`
}

type taggedLoss struct {
	Token      Token     `json:"token"`
	ID         string    `json:"id"`
	At         time.Time `json:"at"`
	Detail     string    `json:"detail"`
	ReplacedBy Token     `json:"replaced_by"`
	Unknown    Unknown   `json:"-"`
}

type taggedDiscard struct {
	At      time.Time `json:"at"`
	Tokens  []Token   `json:"tokens"`
	Final   bool      `json:"final"`
	Unknown Unknown   `json:"-"`
}

type taggedErasure struct {
	At      time.Time `json:"at"`
	Tokens  []Token   `json:"tokens"`
	DueAt   time.Time `json:"due_at"`
	Unknown Unknown   `json:"-"`
}

type taggedPredecessor struct {
	Token         Token     `json:"token"`
	Reason        Reason    `json:"reason"`
	Since         time.Time `json:"since"`
	At            time.Time `json:"at"`
	EarlierReason Reason    `json:"earlier_reason"`
	EarlierAt     time.Time `json:"earlier_at"`
	Unknown       Unknown   `json:"-"`
}

type taggedIdentity struct {
	ID      string    `json:"id"`
	AskedAt time.Time `json:"asked_at"`
	Unknown Unknown   `json:"-"`
}
