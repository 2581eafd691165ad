package wire

import (
	"encoding/json"
	"time"
)

// Cell asks for code to be run in Python. A name runs once.
type Cell struct {
	Name    string        `json:"name"`
	Program string        `json:"program"`
	Timeout time.Duration `json:"timeout"`
	// MaxOutput is how many bytes are sent: half from the start as they come, and half from the end.
	MaxOutput int `json:"max_output"`
	// Runtime is a digest of the Python files that run cells. Sources has them by name, once [NoRuntime] has asked.
	Runtime string            `json:"runtime"`
	Sources map[string]string `json:"sources,omitempty"`
	// Work is for those files, and has the code.
	Work json.RawMessage `json:"work"`
}

// End is python.End.
type End string

// The ends.
const (
	Finished  End = "finished"
	TimedOut  End = "timed out"
	Cancelled End = "cancelled"
	Crashed   End = "crashed"
	CellLost  End = "lost"
)

// CellResult is how a cell ended. What Python said is passed on as it came, so that the runtime can change without the
// guest.
type CellResult struct {
	End           End    `json:"end"`
	Detail        string `json:"detail,omitempty"`
	VariablesLost bool   `json:"variables_lost,omitempty"`

	OutputSize     int64  `json:"output_size,omitempty"`
	OutputFile     string `json:"output_file,omitempty"`
	OutputFileSize int64  `json:"output_file_size,omitempty"`
	LateOutput     string `json:"late_output,omitempty"`

	Report          json.RawMessage   `json:"report,omitempty"`
	Displays        []json.RawMessage `json:"displays,omitempty"`
	DisplaysDropped int               `json:"displays_dropped,omitempty"`
	// Restart tells what came back when Python last started. It is in each result until a [Receipt] has its RestartID.
	Restart   json.RawMessage `json:"restart,omitempty"`
	RestartID string          `json:"restart_id,omitempty"`
}

// MaxDisplays bounds [CellResult.Displays].
const MaxDisplays = 32
