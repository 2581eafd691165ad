package wire

// MeasureUsage takes half a second, and starts nothing.
var MeasureUsage = Op[Measure, Usage]{Name: "usage"}

// Measure asks what a sandbox uses.
type Measure struct {
	// SeesOthers means that the guest may see processes that are not the sandbox's. Only its own then count.
	SeesOthers bool `json:"sees_others,omitempty"`
}

// Usage is what a sandbox uses now.
type Usage struct {
	// CPU is in cores, and Memory and Disk in bytes. Disk is the workspace's.
	CPU    float64 `json:"cpu"`
	Memory int64   `json:"memory"`
	Disk   int64   `json:"disk"`
	// DiskIsPartial means that there were too many files to count in time.
	DiskIsPartial bool `json:"disk_is_partial,omitempty"`
	// Running has the start of each command, service and cell.
	Running []string `json:"running,omitempty"`
}

// MaxRunning bounds [Usage.Running].
const MaxRunning = 20
