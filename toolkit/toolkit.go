// Package toolkit gives a model tools that work in its conversation's sandbox: Python, a shell, files and previews.
//
// A [Kit] has neutral definitions, which fit any model's API, and one method to call them. The host chooses
// the session, by the lease that it passes. What a call needs to remember is kept in the sandbox, so any
// replica can serve the next.
//
// The sandbox needs what package process does. Results come from a stranger's code: show them as text.
package toolkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit/preview"
)

// The tools' names.
const (
	// Python is not "python", which some models' APIs reserve. [Config.Tools] and [Call.Name] take either.
	Python    = "run_python"
	Shell     = "shell"
	Process   = "process" // polls, feeds or stops a command that has yielded
	ReadFile  = "read_file"
	WriteFile = "write_file"
	EditFile  = "edit_file"
	ListFiles = "list_files"
	Search    = "search"
	Preview   = "preview"
)

func canonicalName(name string) string {
	if name == "python" {
		return Python
	}
	return name
}

// Config sets up a [Kit]. Its zero value works.
type Config struct {
	// Tools names the built-in tools to offer. The default is all, Preview only with Previews. Shell brings Process
	// with it.
	Tools []string
	// Custom has the host's own tools, which are offered after those.
	Custom []CustomTool
	// Observers hear of each call.
	Observers []Observer
	// Script answers the built-in tools on the fake provider, which runs no code, so that a test can drive its own
	// loop. It is as [CustomTool.Run], and its results get the notices that real ones would.
	Script func(ctx context.Context, lease *lifecycle.Lease, call Call) (Result, error)
	// PythonTimeout bounds a cell. The default is 5 minutes.
	PythonTimeout time.Duration
	// PythonProgram is the interpreter to start. The default is "python3".
	PythonProgram string
	// PythonMaxSaved bounds the saved variables, in bytes. The default is 1 GiB.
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

func (cfg Config) validate() error {
	shortest := min(cfg.PythonTimeout, cfg.YieldAfter, cfg.CommandTimeout, cfg.LinkLifetime)
	switch {
	case shortest < 0 || cfg.PythonMaxSaved < 0:
		return errors.New("a duration or a size in the config is negative")
	case cfg.MaxOutput != 0 && (cfg.MaxOutput < 1<<10 || cfg.MaxOutput > 1<<20):
		return errors.New("MaxOutput must be from 1 KiB to 1 MiB")
	case cfg.Previews == nil && slices.Contains(cfg.Tools, Preview):
		return errors.New("the preview tool needs Config.Previews")
	case slices.ContainsFunc(cfg.Observers, func(o Observer) bool { return o.Begin == nil }):
		return errors.New("an observer has no Begin function")
	}
	for _, name := range cfg.Tools {
		if _, ok := find(builtInTools, canonicalName(name)); !ok {
			return fmt.Errorf("there is no tool %q: choose from %s", name, namesOf(builtInTools))
		}
	}
	return nil
}

func (cfg Config) withDefaults() Config {
	cfg.Observers = slices.Clone(cfg.Observers)
	cfg.PythonTimeout = cmp.Or(cfg.PythonTimeout, 5*time.Minute)
	cfg.PythonProgram = cmp.Or(cfg.PythonProgram, "python3")
	cfg.YieldAfter = cmp.Or(cfg.YieldAfter, 10*time.Second)
	cfg.CommandTimeout = cmp.Or(cfg.CommandTimeout, time.Hour)
	cfg.MaxOutput = cmp.Or(cfg.MaxOutput, 16<<10)
	cfg.LinkLifetime = cmp.Or(cfg.LinkLifetime, 7*24*time.Hour)
	return cfg
}

// offers reports whether the config chooses a built-in tool.
func (cfg Config) offers(name string) bool {
	if len(cfg.Tools) == 0 {
		return name != Preview || cfg.Previews != nil
	}
	return slices.ContainsFunc(cfg.Tools, func(chosen string) bool {
		return canonicalName(chosen) == name || (chosen == Shell && name == Process)
	})
}

// Kit is a set of tools. It holds no session's state, and is safe for concurrent use. Make one with [New].
type Kit struct {
	cfg   Config
	tools []tool
	queue *queue
	// found is what [Kit.Examine] has seen, if it has.
	found     Inventory
	additions []Additions
	// key is the session, if an addition has named it.
	key binding.Key
}

var builtInTools = []tool{
	pythonTool, shellTool, processTool, readTool, writeTool, editTool, listTool, searchTool, previewTool,
}

// New checks cfg, and returns its tools.
func New(cfg Config) (*Kit, error) {
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("toolkit: %w", err)
	}
	k := &Kit{cfg: cfg.withDefaults(), queue: newQueue()}
	for _, t := range builtInTools {
		if cfg.offers(t.name) {
			k.tools = append(k.tools, t)
		}
	}
	if err := k.addCustom(cfg.Custom); err != nil {
		return nil, err
	}
	return k, nil
}

// Tools returns the definitions. They tell this kit's limits, and what is installed only after [Kit.Examine].
func (k *Kit) Tools() (all []Tool) {
	for _, t := range k.tools {
		all = append(all, Tool{Name: t.name, Description: k.describe(t), Schema: t.schema(), ReadOnly: t.readOnly})
	}
	return all
}

// IsReadOnly reports whether the kit has a tool of that name which changes nothing in the sandbox.
func (k *Kit) IsReadOnly(name string) bool {
	t, _ := find(k.tools, canonicalName(name))
	return t.readOnly
}
