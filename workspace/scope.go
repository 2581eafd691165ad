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
}

func (s scope) covers(name string) bool {
	included := len(s.Include) == 0
	for ; name != "."; name = path.Dir(name) {
		if matches(s.Exclude, name) {
			return false
		}
		included = included || matches(s.Include, name)
	}
	return included
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if pattern = strings.TrimSuffix(pattern, "/"); !strings.Contains(pattern, "/") {
			return doublestar.MatchUnvalidated(pattern, path.Base(name))
		}
		return doublestar.MatchUnvalidated(strings.TrimPrefix(path.Clean(pattern), "/"), name)
	})
}
