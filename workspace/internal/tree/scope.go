package tree

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// StateFolder is in a sandbox's Workdir. The toolkit keeps Python's variables and the services there.
const StateFolder = ".sandbind"

// Scope is the part of a tree that some patterns cover. The zero value covers everything.
// Backups store it as JSON.
type Scope struct {
	Include []string `json:"include,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
	// State means that the state folder is covered whatever the patterns say, unless an exclusion names it.
	State bool `json:"state,omitempty"`
}

func (s Scope) validate() error {
	for _, pattern := range slices.Concat(s.Include, s.Exclude) {
		if pattern == "" || !doublestar.ValidatePattern(pattern) {
			return fmt.Errorf("%w: %q", path.ErrBadPattern, pattern)
		}
	}
	return nil
}

func (s Scope) hasPatterns() bool { return len(s.Include)+len(s.Exclude) > 0 }

// WithState returns a scope that covers the state folder too.
func (s Scope) WithState() Scope {
	s.State = s.hasPatterns()
	return s
}

// ExcludesState reports whether an exclusion names the state folder, or something in it.
func (s Scope) ExcludesState() bool { return slices.ContainsFunc(s.Exclude, namesState) }

// CoversInState reports whether the scope covers a name that is relative to the state folder.
func (s Scope) CoversInState(name string) bool { return s.covers(path.Join(StateFolder, name)) }

func (s Scope) covers(name string) bool {
	included := len(s.Include) == 0
	for ; name != "."; name = path.Dir(name) {
		if s.excludes(name) {
			return false
		}
		included = included || s.includes(name)
	}
	return included
}

// includes looks at one name, and not at the folders above it.
func (s Scope) includes(name string) bool {
	if s.State && name == StateFolder {
		return true
	}
	return slices.ContainsFunc(s.Include, func(pattern string) bool { return matches(pattern, name) })
}

// excludes looks at one name, and not at the folders above it.
func (s Scope) excludes(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	isProtected := s.State && top == StateFolder
	for _, pattern := range s.Exclude {
		applies := !isProtected || namesState(pattern)
		if applies && matches(pattern, name) {
			return true
		}
	}
	return false
}

func namesState(pattern string) bool { return strings.Contains(pattern, StateFolder) }

// matches reports whether a valid pattern matches a name. A pattern with no slash matches at any depth.
func matches(pattern, name string) bool {
	pattern = strings.TrimSuffix(pattern, "/")
	if !strings.Contains(pattern, "/") {
		return doublestar.MatchUnvalidated(pattern, path.Base(name))
	}
	return doublestar.MatchUnvalidated(strings.TrimPrefix(path.Clean(pattern), "/"), name)
}
