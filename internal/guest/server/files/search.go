//go:build linux

package files

import (
	"bufio"
	"cmp"
	"context"
	"io/fs"
	"os"
	"path"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandbind/sandbind/internal/guest/server/disk"
	"github.com/sandbind/sandbind/internal/guest/server/textfile"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const searchTimeout = 30 * time.Second

// dependencies has the folders that a search leaves out as if git ignored them, since many workspaces have no
// .gitignore. The workspace may be the home, where pip and npm put theirs.
var dependencies = []string{"node_modules", ".venv", "__pycache__", ".cache", ".local", ".npm"}

// search is one search under way.
type search struct {
	wire.Search
	ctx      context.Context
	encoding textfile.Encoding
	pattern  *regexp.Regexp // nil if only files are wanted
	reserved []string       // absolute
	// top is the absolute form of Path.
	top string
	// buffer is reused for each file.
	buffer *bufio.Reader

	// isNegated means that the files are those which Glob does not match.
	isNegated bool

	found   answer
	visited int
	// ignored is by git, and dependencies by our own list.
	ignored, dependencies skipped
	unreadable            skipped
	notUTF8               skipped
	binary                skipped
}

// skipped counts the files of some kind that could not be searched in full.
type skipped struct {
	count int
	first string
}

func (s *skipped) add(name string) {
	s.count++
	s.first = cmp.Or(s.first, name)
}

// Search walks a folder in order of name, and follows no link within it.
func (w Workspace) Search(ctx context.Context, r wire.Search, reserved []string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	s, err := w.newSearch(ctx, r)
	if err != nil {
		return "", err
	}
	for _, name := range reserved {
		s.reserved = append(s.reserved, path.Join(string(w), name))
	}
	switch info, err := os.Stat(s.top); {
	case err != nil:
		return "", explain(r.Path, err)
	case info.IsDir() && r.IncludeIgnored:
		s.walk(s.top, "", nil)
	case info.IsDir():
		s.walk(s.top, "", w.rulesAbove(s.top))
	case info.Mode().IsRegular():
		s.searchOne(followLinks(s.top))
	default:
		return "", explain(r.Path, disk.ErrNotRegular)
	}
	s.conclude()
	return s.found.String(), nil
}

func (w Workspace) newSearch(ctx context.Context, r wire.Search) (s *search, err error) {
	s = &search{Search: r, ctx: ctx, found: answer{room: r.Room}, buffer: bufio.NewReader(nil)}
	s.top, err = w.resolve(r.Path)
	if err != nil {
		return nil, err
	}
	s.Glob, s.isNegated = strings.CutPrefix(s.Glob, "!")
	s.Glob = strings.TrimPrefix(strings.TrimPrefix(s.Glob, s.top+"/"), "./")
	if strings.HasSuffix(s.Glob, "/") {
		s.Glob += "**"
	}
	if r.IgnoreCase {
		s.Glob = strings.ToLower(s.Glob)
	}
	if !doublestar.ValidatePattern(s.Glob) || path.IsAbs(s.Glob) || strings.HasPrefix(s.Glob, "../") {
		return nil, refuse(
			"The glob %.200q is not valid. Give one such as *.py or src/**/*.{js,ts}, within path.",
			r.Glob,
		)
	}
	s.encoding, err = textfile.ParseEncoding(r.Encoding)
	if err != nil || r.Pattern == "" {
		return s, err
	}
	flags := "(?m)"
	if r.IgnoreCase {
		flags = "(?mi)"
	}
	if _, err := syntax.Parse(r.Pattern, syntax.Perl); err != nil {
		return nil, refuse("The pattern is not valid (%.300v). It is RE2, which has no lookaround or backreferences. "+
			"Put a backslash before a special character that is meant literally.", err)
	}
	s.pattern, err = regexp.Compile(flags + r.Pattern)
	return s, explain(r.Pattern, err)
}

// rulesAbove returns the rules of the folders from the workspace down to a folder's parent.
func (w Workspace) rulesAbove(abs string) (rules ignoreRules) {
	rel, isInside := w.relative(abs)
	if !isInside {
		return nil
	}
	folder := string(w)
	for name := range strings.SplitSeq(rel, "/") {
		rules = rules.enter(folder)
		folder = path.Join(folder, name)
		if rules.ignores(folder, true) {
			rules = nil // It was asked for by name.
		}
	}
	return rules
}

func (s *search) isOver() bool { return s.found.isFull() || s.ctx.Err() != nil }

// walk takes a folder's path from the top.
func (s *search) walk(abs, rel string, rules ignoreRules) {
	entries, err := readDir(abs)
	if err != nil || len(entries) == maxListed {
		s.unreadable.add(path.Join(s.Path, rel))
	}
	folder, err := os.OpenRoot(abs)
	if err != nil {
		return
	}
	defer folder.Close()
	if !s.IncludeIgnored {
		rules = rules.enter(abs)
	}
	for _, entry := range entries {
		name := entry.Name()
		childAbs := path.Join(abs, name)
		isOurs := name == ".git" || name == ".sandbind" || slices.Contains(s.reserved, childAbs)
		isDependency := entry.IsDir() && slices.Contains(dependencies, name)
		switch {
		case s.isOver():
			return
		case isOurs || slices.Contains([]string{"/proc", "/sys", "/dev"}, childAbs):
		case !s.IncludeIgnored && isDependency:
			s.dependencies.add(path.Join(s.Path, rel, name))
		case rules.ignores(childAbs, entry.IsDir()):
			if entry.IsDir() || s.wants(path.Join(rel, name)) {
				s.ignored.add(path.Join(s.Path, rel, name))
			}
		case entry.IsDir():
			s.walk(childAbs, path.Join(rel, name), rules)
		case entry.Type().IsRegular():
			s.visitFile(folder, name, path.Join(rel, name))
		case entry.Type() == fs.ModeSymlink && s.pattern == nil:
			s.visitFile(folder, name, path.Join(rel, name))
		}
	}
}

// searchOne is for a path that is a file.
func (s *search) searchOne(abs string) {
	folder, err := os.OpenRoot(path.Dir(abs))
	if err != nil {
		s.unreadable.add(s.Path)
		return
	}
	defer folder.Close()
	s.visitFile(folder, path.Base(abs), "")
}

func (s *search) visitFile(folder *os.Root, base, rel string) {
	if rel != "" && !s.wants(rel) {
		return
	}
	s.visited++
	name := path.Join(s.Path, rel)
	if s.pattern == nil {
		s.found.add(quoteIfOdd(name))
	} else {
		s.searchFile(folder, base, name)
	}
}

// wants takes a file's path from the top. The glob may be for that, or for the path from the workspace.
func (s *search) wants(rel string) bool {
	isMatch := s.matchesGlob(rel) || s.matchesGlob(path.Join(s.Path, rel))
	return isMatch != s.isNegated
}

// literalBrackets is for folders such as "[id]", which web frameworks have.
var literalBrackets = strings.NewReplacer("[", `\[`, "]", `\]`)

// matchesGlob takes a glob with no slash for a name, at any depth.
func (s *search) matchesGlob(name string) bool {
	if s.IgnoreCase {
		name = strings.ToLower(name)
	}
	if !strings.Contains(s.Glob, "/") {
		name = path.Base(name)
	}
	if strings.Contains(name, "[") && doublestar.MatchUnvalidated(literalBrackets.Replace(s.Glob), name) {
		return true
	}
	return s.Glob == "" || doublestar.MatchUnvalidated(s.Glob, name)
}

// conclude says what the answer lacks.
func (s *search) conclude() {
	isEmpty := len(s.found.lines) == 0
	switch {
	case s.found.isFull():
		s.found.note("There is more. Narrow the search.")
	case s.ctx.Err() != nil:
		s.found.note("The search was stopped after %v, before it had finished. Narrow it.", searchTimeout)
	case s.visited == 0 && s.Glob != "":
		s.found.note("No matches: the glob picks no file. For several kinds, write it as *.{js,ts}.")
	case isEmpty:
		s.found.note("No matches.")
	}
	s.tell(s.ignored, "Ignored by git, and searched only with include_ignored")
	if isEmpty {
		s.tell(s.dependencies, "Dependencies or caches, and searched only with include_ignored")
		s.tell(s.binary, "Binary, and passed over")
	}
	s.tell(s.notUTF8, "Not UTF-8, so only ASCII can match unless you set encoding")
	s.tell(s.unreadable, "Not read in full")
}

func (s *search) tell(files skipped, why string) {
	switch {
	case files.count == 1:
		s.found.note("%s: %.200q.", why, files.first)
	case files.count > 1:
		s.found.note("%s: %.200q and %d more.", why, files.first, files.count-1)
	}
}
