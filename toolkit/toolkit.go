// Package toolkit gives a model tools that work in its conversation's sandbox: Python, a shell, files and previews.
//
// A [Kit] has neutral definitions, which fit any model's API, and one method to call them. The host chooses
// the session, by the lease that it passes. What a call needs to remember is kept in the sandbox, so any
// replica can serve the next.
//
// The sandbox needs what package process does, and GNU find. Results come from a stranger's code: show them as text.
package toolkit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/toolkit/python"
)

// The tools' names.
const (
	Python    = "python"
	Shell     = "shell"
	Process   = "process" // polls, feeds or stops a command that has yielded
	ReadFile  = "read_file"
	WriteFile = "write_file"
	EditFile  = "edit_file"
	ListFiles = "list_files"
	Preview   = "preview"
)

// Config sets up a [Kit]. Its zero value works.
type Config struct {
	// Tools names those to offer. The default is all, Preview only with Previews. Shell brings Process with it.
	Tools []string
	// PythonTimeout bounds a cell. The default is 5 minutes.
	PythonTimeout time.Duration
	// PythonProgram is the interpreter to start. The default is "python3".
	PythonProgram string
	// PythonMaxSaved bounds the saved variables, in bytes. The default is 256 MiB.
	PythonMaxSaved int64
	// YieldAfter is how long a call waits for a command before it returns a handle instead. The default is 10 s.
	YieldAfter time.Duration
	// CommandTimeout bounds a command, yielded or not. The default is an hour.
	CommandTimeout time.Duration
	// MaxOutput bounds the output in a result's text, in bytes, from 1 KiB to 1 MiB. The default is 16 KiB.
	MaxOutput int
	// Previews makes the links of the Preview tool, which work for LinkLifetime: by default a week.
	Previews     *preview.Handler
	LinkLifetime time.Duration
}

// Kit is a set of tools. It holds no session's state, and is safe for concurrent use. Make one with [New].
type Kit struct {
	cfg   Config
	tools []tool
	// found is what [Kit.Examine] has seen, if it has.
	found *inventory
}

// Tool is a definition to give a model.
type Tool struct {
	Name, Description string
	// Schema is a flat JSON Schema of the arguments. It is the caller's to change.
	Schema map[string]any
	// ReadOnly means that it changes nothing in the sandbox.
	ReadOnly bool
}

// Call is a model's request for a tool.
type Call struct {
	// ID is the model's name for the call. With the same ID, Name and Arguments, a call that changes anything
	// runs once in a sandbox, which remembers the latest 128. With none it always runs.
	ID   string
	Name string
	// Arguments is a JSON object of up to 2 MiB.
	Arguments json.RawMessage
	// Output, if set, gets what a cell or a command prints, as it does. It may be cut within a character.
	Output io.Writer
	// NoYield follows a command to its end, as for one that a person typed.
	NoYield bool
}

// Result is a tool's answer.
type Result struct {
	// Text is for the model, and stands alone: it has the notices, and names the images and the files.
	Text string `json:"text"`
	// Output is for the host's own page: it is Text without what the fields below have.
	Output string `json:"output,omitempty"`
	// IsError means that the call was wrong, or failed. A command's non-zero exit is no such error.
	IsError bool    `json:"is_error,omitempty"`
	Images  []Image `json:"images,omitempty"`
	// Displays has a cell's rich results other than Images, such as tables, for the host's own page.
	Displays []python.Display `json:"displays,omitempty"`
	// Files has the first 100 files in the workspace that were made or changed meanwhile, apart from caches and .git.
	Files []File `json:"files,omitempty"`
	// Notices tell what has become of the session's files, variables and processes since the model last heard.
	Notices []string `json:"notices,omitempty"`
	// Link is the Preview tool's.
	Link string `json:"link,omitempty"`
}

// Image is a PNG, JPEG, GIF or WebP of up to 3 MiB.
type Image struct {
	MIMEType string `json:"mime_type"`
	Data     []byte `json:"data"`
}

// File is a file's path in the workspace, and its size.
type File struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

var allTools = []tool{pythonTool, shellTool, processTool, readTool, writeTool, editTool, listTool, previewTool}

// New checks cfg, and returns its tools.
func New(cfg Config) (*Kit, error) {
	switch {
	case min(cfg.PythonTimeout, cfg.YieldAfter, cfg.CommandTimeout, cfg.LinkLifetime) < 0 || cfg.PythonMaxSaved < 0:
		return nil, errors.New("toolkit: a duration or a size in the config is negative")
	case cfg.MaxOutput != 0 && (cfg.MaxOutput < 1<<10 || cfg.MaxOutput > 1<<20):
		return nil, errors.New("toolkit: MaxOutput must be from 1 KiB to 1 MiB")
	case cfg.Previews == nil && slices.Contains(cfg.Tools, Preview):
		return nil, errors.New("toolkit: the preview tool needs Config.Previews")
	}
	for _, name := range cfg.Tools {
		if !slices.ContainsFunc(allTools, func(t tool) bool { return t.name == name }) {
			return nil, fmt.Errorf("toolkit: there is no tool %q: choose from %s", name, namesOf(allTools))
		}
	}
	cfg.PythonTimeout = cmp.Or(cfg.PythonTimeout, 5*time.Minute)
	cfg.PythonProgram = cmp.Or(cfg.PythonProgram, "python3")
	cfg.YieldAfter = cmp.Or(cfg.YieldAfter, 10*time.Second)
	cfg.CommandTimeout = cmp.Or(cfg.CommandTimeout, time.Hour)
	cfg.MaxOutput = cmp.Or(cfg.MaxOutput, 16<<10)
	cfg.LinkLifetime = cmp.Or(cfg.LinkLifetime, 7*24*time.Hour)
	k := &Kit{cfg: cfg}
	for _, t := range allTools {
		chosen := slices.Contains(cfg.Tools, t.name) || t.name == Process && slices.Contains(cfg.Tools, Shell)
		if chosen || len(cfg.Tools) == 0 && (t.name != Preview || cfg.Previews != nil) {
			k.tools = append(k.tools, t)
		}
	}
	return k, nil
}

// Tools returns the definitions. They tell this kit's limits, and what is installed only after [Kit.Examine].
func (k *Kit) Tools() (all []Tool) {
	for _, t := range k.tools {
		all = append(all, Tool{Name: t.name, Description: t.describe(k), Schema: t.schema(), ReadOnly: t.readOnly})
	}
	return all
}
