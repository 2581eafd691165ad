//go:build linux

package files

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
)

const maxIgnoreFile = 1 << 20

// ignoreRule is one line of a .gitignore.
type ignoreRule struct {
	// base is the file's folder, absolute and ending in a slash.
	base string
	glob string
	// isAnchored means that the glob is for the path from base. Otherwise it is for a name, at any depth.
	isAnchored bool
	onlyFolder bool
	isNegated  bool
}

// ignoreRules has the rules that hold in a folder. The last that matches decides.
type ignoreRules []ignoreRule

// enter returns the rules that hold in a folder which is within the one that has these. A repository starts afresh.
func (rules ignoreRules) enter(folder string) ignoreRules {
	if _, err := os.Lstat(path.Join(folder, ".git")); err == nil {
		rules = nil
	}
	rules = slices.Clip(rules)
	for _, file := range []string{".git/info/exclude", ".gitignore"} {
		data, _ := disk.Read(path.Join(folder, file), maxIgnoreFile) // Most folders have neither.
		for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
			if rule, ok := parseIgnoreRule(line); ok {
				rule.base = strings.TrimSuffix(folder, "/") + "/"
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

func parseIgnoreRule(line string) (rule ignoreRule, ok bool) {
	line = strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
	for strings.HasSuffix(line, " ") && !strings.HasSuffix(line, `\ `) {
		line = line[:len(line)-1]
	}
	if strings.HasPrefix(line, "#") {
		return rule, false
	}
	line, rule.isNegated = strings.CutPrefix(line, "!")
	line, rule.onlyFolder = strings.CutSuffix(line, "/")
	rule.isAnchored = strings.Contains(line, "/")
	line = strings.TrimPrefix(line, "/")
	// Git has no alternatives in braces, and its "a/**" does not match "a" itself.
	rule.glob = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`).Replace(line)
	if strings.HasSuffix(rule.glob, "/**") {
		rule.glob += "/*"
	}
	return rule, line != "" && doublestar.ValidatePattern(rule.glob)
}

func (rules ignoreRules) ignores(abs string, isFolder bool) bool {
	for _, rule := range slices.Backward(rules) {
		subject := path.Base(abs)
		if rule.isAnchored {
			subject = strings.TrimPrefix(abs, rule.base)
		}
		if (isFolder || !rule.onlyFolder) && doublestar.MatchUnvalidated(rule.glob, subject) {
			return !rule.isNegated
		}
	}
	return false
}
