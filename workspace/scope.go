package workspace

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// scope is the part of a tree that [Options.Include] and [Options.Exclude] cover.
type scope struct {
	Include []string `json:"include,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
	// State means that the state folder is covered too, but for the exclusions that name it.
	State bool `json:"state,omitempty"`
}

func (o Options) scope() scope {
	return scope{Include: o.Include, Exclude: o.Exclude, State: o.withState && len(o.Include)+len(o.Exclude) > 0}
}

func (s scope) covers(name string) bool {
	included := len(s.Include) == 0
	for ; name != "."; name = path.Dir(name) {
		if s.excludes(name) {
			return false
		}
		included = included || s.includes(name)
	}
	return included
}

// includes and excludes look at one name, and not at the folders above it.
func (s scope) includes(name string) bool {
	return s.State && name == stateFolder || matches(s.Include, name)
}

func (s scope) excludes(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	if !s.State || top != stateFolder {
		return matches(s.Exclude, name)
	}
	return slices.ContainsFunc(s.Exclude, func(pattern string) bool {
		return namesState(pattern) && matches([]string{pattern}, name)
	})
}

func namesState(pattern string) bool { return strings.Contains(pattern, stateFolder) }

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if pattern = strings.TrimSuffix(pattern, "/"); !strings.Contains(pattern, "/") {
			return doublestar.MatchUnvalidated(pattern, path.Base(name))
		}
		return doublestar.MatchUnvalidated(strings.TrimPrefix(path.Clean(pattern), "/"), name)
	})
}
