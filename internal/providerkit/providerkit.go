// Package providerkit holds what the bundled providers have in common.
package providerkit

import (
	"context"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sandbind/sandbind/providers"
)

// Resolve returns the clean absolute form of a path given to a sandbox.
func Resolve(workdir, name string) (string, error) {
	switch {
	case name == "":
		return "", Invalid("the path is empty")
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return "", Invalid("the path %.200q is not UTF-8 without NUL", name)
	case path.IsAbs(name):
		return path.Clean(name), nil
	}
	return path.Join(workdir, name), nil
}

// OnPath calls do with the resolved path, and names the call in any error.
func OnPath(ctx context.Context, op string, s providers.Sandbox, name string, do func(abs string) error) (err error) {
	defer Describe(ctx, &err, op, s.ID())
	abs, err := Resolve(s.Workdir(), name)
	if err != nil {
		return err
	}
	return do(abs)
}

// ResolveRemovable is Resolve for RemoveAll, which must not take the workspace itself.
func ResolveRemovable(workdir, name string) (string, error) {
	abs, err := Resolve(workdir, name)
	if err != nil {
		return "", err
	}
	if _, holdsWorkspace := Below(abs, workdir); holdsWorkspace {
		return "", Invalid("%q holds the whole workspace", name)
	}
	return abs, nil
}

// Below returns name relative to dir, and whether it is dir or inside it. Both are clean and absolute.
func Below(dir, name string) (string, bool) {
	if name == dir {
		return ".", true
	}
	return strings.CutPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// HasLabels reports whether have holds every pair in want.
func HasLabels(have, want map[string]string) bool {
	for name, value := range want {
		if got, ok := have[name]; !ok || got != value {
			return false
		}
	}
	return true
}

// Name returns a file's name with U+FFFD for each byte that is not UTF-8.
func Name(name string) string { return string([]rune(name)) }

// InMemory is the ability of the fake provider's sandboxes. It tells package workspace to use their file
// methods in place of a shell, and supplies what those lack.
type InMemory interface {
	// SetAttributes sets a file's permission bits, and its time unless that is zero.
	SetAttributes(path string, mode fs.FileMode, modTime time.Time) error
}

// Filtered is the ability of a sandbox whose network is closed from outside it, so that it still has an address.
type Filtered interface {
	// IsFiltered reports whether all its traffic is dropped.
	IsFiltered() bool
}

// As implements Sandbox.As for one ability.
func As[Ability any](target any, ability Ability) bool {
	pointer, _ := target.(*Ability)
	if pointer != nil {
		*pointer = ability
	}
	return pointer != nil
}

// SortByName puts a directory's entries in the order that Sandbox.ReadDir promises.
func SortByName(infos []providers.FileInfo) {
	slices.SortFunc(infos, func(a, b providers.FileInfo) int { return strings.Compare(a.Name, b.Name) })
}

// CheckPort refuses a number that is not a TCP port.
func CheckPort(port int) error {
	if port < 1 || port > 65535 {
		return Invalid("%d is not a port", port)
	}
	return nil
}
