// Package folders names where the toolkit keeps things in a sandbox. These names are part of the stored format.
package folders

import (
	"path"

	"github.com/sandbind/sandbind/providers"
)

// Processes returns the folder of the process table.
func Processes(s providers.Sandbox) string { return inState(s, "sandbind-processes") }

// Python returns the folder of the interpreter's program, pipes and results.
func Python(s providers.Sandbox) string { return inState(s, "sandbind-python") }

// Calls returns the folder of the tools' calls.
func Calls(s providers.Sandbox) string { return inState(s, "sandbind-calls") }

func inState(s providers.Sandbox, name string) string {
	if detacher := providers.Detacher(nil); s.As(&detacher) {
		return path.Join(detacher.StateDir(), name)
	}
	return path.Join("/var/tmp", name)
}
