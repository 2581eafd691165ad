package wire

// In these, a path is absolute or relative to the workspace, and Room is how many bytes the answer may have.

// MaxImage is the most that is sent of an image.
const MaxImage = 20<<20 + 1

// ReadFile asks for lines of a text, counted from 1, or for an image.
type ReadFile struct {
	Path     string `json:"path"`
	Encoding string `json:"encoding,omitempty"`
	First    int    `json:"first"`
	Last     int    `json:"last"`
	Room     int    `json:"room"`
}

// Write makes or overwrites a file.
type Write struct {
	Path     string `json:"path"`
	Encoding string `json:"encoding,omitempty"`
	Content  string `json:"content"`
}

// Edit makes all of its replacements in a file, or none.
type Edit struct {
	Path         string        `json:"path"`
	Encoding     string        `json:"encoding,omitempty"`
	Replacements []Replacement `json:"replacements"`
}

// Replacement is one step of an [Edit].
type Replacement struct {
	Old string `json:"old"`
	New string `json:"new"`
	All bool   `json:"all,omitempty"`
}

// List asks for a folder's files.
type List struct {
	Path  string `json:"path"`
	Depth int    `json:"depth"`
	Room  int    `json:"room"`
}

// Search asks for the lines that match Pattern in the files that match Glob. With no Pattern it asks for the files.
type Search struct {
	Path           string `json:"path"`
	Pattern        string `json:"pattern,omitempty"`
	Glob           string `json:"glob,omitempty"`
	Encoding       string `json:"encoding,omitempty"`
	IgnoreCase     bool   `json:"ignore_case,omitempty"`
	IncludeIgnored bool   `json:"include_ignored,omitempty"`
	Context        int    `json:"context,omitempty"`
	Room           int    `json:"room"`
}
