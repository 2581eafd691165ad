package binding

import "time"

// A run is one stretch of a sandbox's running time. Runs are counted only for a Usage hook, or under a cap.

// Meter counts a sandbox's running time.
type Meter struct {
	// Run is nil unless a run is open.
	Run *OpenRun `json:"run,omitempty"`
	// LastEnd is when the previous run ended.
	LastEnd time.Time `json:"last_end,omitzero"`
}

// OpenRun is a run that has not ended.
type OpenRun struct {
	ID        string     `json:"id"`
	Purpose   RunPurpose `json:"purpose"`
	Start     time.Time  `json:"start"`
	Estimated bool       `json:"estimated,omitempty"` // a start or a stop was not seen
	// SeenAt is when the sandbox was last known to be running. It is zero until it has been.
	SeenAt time.Time `json:"seen_at,omitzero"`
	// ReplacedAt is when a successor took the sandbox's place. From then on the run is maintenance.
	ReplacedAt time.Time `json:"replaced_at,omitzero"`
	// HandedOverAt is when a session began to take the sandbox from its pool. The pool's run ends there.
	HandedOverAt time.Time `json:"handed_over_at,omitzero"`
	// ReportedAt is when the Usage hook was last told of it.
	ReportedAt time.Time `json:"reported_at,omitzero"`
	// Epoch is the last [Power.Epoch] that the run has accounted for.
	Epoch int `json:"epoch,omitempty"`
	// Unstoppable means that the provider cannot suspend.
	Unstoppable bool `json:"unstoppable,omitempty"`
}

// Usage has the runs that the host's Usage hook has yet to take.
type Usage struct {
	Runs []Run `json:"runs,omitempty"`
	// RetryAt is when the hook is tried again after a failure.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// Run is a run that has ended.
type Run struct {
	ID          string     `json:"id"`
	Token       Token      `json:"token"`
	Environment string     `json:"environment"`
	Purpose     RunPurpose `json:"purpose"`
	Start       time.Time  `json:"start"`
	End         time.Time  `json:"end,omitzero"`
	Estimated   bool       `json:"estimated,omitempty"` // a start or a stop was not seen
}

// RunPurpose is why a sandbox was running. Package lifecycle describes each.
type RunPurpose string

// The purposes of a run.
const (
	RunForUser        RunPurpose = "user"
	RunForMaintenance RunPurpose = "maintenance"
	RunForPool        RunPurpose = "pool"
)
