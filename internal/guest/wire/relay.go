package wire

// ConfigVariable is the variable in which the guest's program gets its [Config], as JSON.
const ConfigVariable = "SANDBIND_GUEST"

// Config tells the guest's program where it is, and a relay what to do.
type Config struct {
	// Sandbox tells its processes from those of other sandboxes that it can see.
	Sandbox   string `json:"sandbox"`
	Workspace string `json:"workspace"`
	// Folders are where the program and its socket may be, in order of preference. The first also holds the state.
	Folders []string `json:"folders"`
	// Shared makes a relay carry a session of package mux, and not one exchange.
	Shared bool `json:"shared,omitempty"`
	// HostStarts makes a relay that finds no guest say [Absent], and not start one.
	HostStarts bool `json:"host_starts,omitempty"`
	// Starting makes a relay wait for a guest that the host has just started.
	Starting bool `json:"starting,omitempty"`
}

// A relay's first line starts with one of these words.
const (
	// Ready is followed by the guest's frames.
	Ready = "ready"
	// Missing comes from the shell, with the machine's architecture: the program is not installed.
	Missing = "missing"
	// Absent means that no guest of this protocol runs.
	Absent = "absent"
	// Newer means that the guest speaks a later protocol.
	Newer = "newer"
	// Failed comes with the reason.
	Failed = "failed"
)
