package workspace

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"
)

// item is one entry of a tree. Its name is a slash-separated path within the tree.
type item struct {
	name    string
	origin  string      // its name at the source, which differs only for a single file
	mode    fs.FileMode // the type and the permission bits
	size    int64
	modTime time.Time
	target  string // of a link
	locked  bool   // a folder that cannot be read
}

func (it item) isLink() bool { return it.mode&fs.ModeSymlink != 0 }

func describe(name string, info fs.FileInfo) item {
	it := item{name: name, origin: name, mode: info.Mode() & (fs.ModeType | fs.ModePerm), modTime: info.ModTime()}
	if it.mode.IsRegular() {
		it.size = info.Size()
	}
	return it
}

// plan is the part of a tree that a transfer takes, with every folder before what it holds.
type plan struct {
	options Options
	// reserved names what is the provider's own at the source, and so no part of the tree.
	reserved []string
	items    []item
	skipped  []string
	bytes    int64
	// seen has every name so far, so that a hostile listing cannot repeat one or put one under a link.
	seen map[string]*standing
}

type standing struct {
	item
	included, excluded, taken bool
}

func newPlan(o Options) *plan {
	root := &standing{item: item{mode: fs.ModeDir}, included: len(o.Include) == 0, taken: true}
	return &plan{options: o, seen: map[string]*standing{".": root}}
}

// temporaryName matches what an interrupted transfer or write leaves behind.
var temporaryName = regexp.MustCompile(`^\.sandbind-[0-9a-f]{16}$`)

const maxName = 4096

// add considers the next entry of a walk.
func (p *plan) add(it item) error {
	parent := p.seen[path.Dir(it.name)]
	if parent != nil && parent.excluded && !it.mode.IsDir() {
		return nil
	}
	limits := p.options.Limits
	switch base := path.Base(it.name); {
	case it.name != path.Clean(it.name) || base == ".." || len(it.name) > maxName || it.size < 0 || strings.ContainsRune(it.name+it.target, 0),
		parent == nil, !parent.mode.IsDir(), p.seen[it.name] != nil:
		return fmt.Errorf("%w: the name %.200q is not a new one inside the tree", ErrDamaged, it.name)
	case len(p.seen) > 10*limits.Entries:
		return fmt.Errorf("%w: far more than %d entries", ErrLimit, limits.Entries)
	default:
		s := &standing{item: it, included: parent.included || matches(p.options.Include, it.name)}
		s.excluded = parent.excluded || slices.Contains(p.reserved, it.name) ||
			matches(p.options.Exclude, it.name) || strings.HasPrefix(base, ".sandbind-") && temporaryName.MatchString(base)
		if it.locked && !s.excluded {
			return fmt.Errorf("the folder %q: %w", it.name, fs.ErrPermission)
		}
		if p.seen[it.name] = s; s.excluded || !s.included {
			return nil
		}
		return p.take(s)
	}
}

func (p *plan) take(s *standing) error {
	if s.mode.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
		p.skipped = append(p.skipped, s.name)
		return nil
	}
	if parent := p.seen[path.Dir(s.name)]; !parent.taken {
		if err := p.take(parent); err != nil {
			return err
		}
	}
	switch limits := p.options.Limits; {
	case len(p.items) == limits.Entries:
		return fmt.Errorf("%w: more than %d entries", ErrLimit, limits.Entries)
	case s.size > limits.Bytes-p.bytes:
		return fmt.Errorf("%w: more than %d bytes, at %q", ErrLimit, limits.Bytes, s.name)
	case strings.Count(s.name, "/") >= limits.Depth:
		return fmt.Errorf("%w: %.200q is more than %d deep", ErrLimit, s.name, limits.Depth)
	}
	s.taken, p.bytes, p.items = true, p.bytes+s.size, append(p.items, s.item)
	return nil
}

func matches(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if pattern = strings.TrimSuffix(pattern, "/"); !strings.Contains(pattern, "/") {
			return doublestar.MatchUnvalidated(pattern, path.Base(name))
		}
		return doublestar.MatchUnvalidated(strings.TrimPrefix(path.Clean(pattern), "/"), name)
	})
}

// dropEscapingLinks keeps only links that stay in the tree however they are chained. That holds if ".."
// comes only at the start of a target, where it climbs real folders, and no higher than the top.
func (p *plan) dropEscapingLinks() {
	p.items = slices.DeleteFunc(p.items, func(it item) bool {
		if !it.isLink() {
			return false
		}
		elements := strings.Split(it.target, "/")
		for depth := strings.Count(it.name, "/"); depth > 0 && len(elements) > 0 && elements[0] == ".."; depth-- {
			elements = elements[1:]
		}
		escapes := it.target == "" || path.IsAbs(it.target) || slices.Contains(elements, "..") || strings.ContainsAny(it.target, hostSeparators)
		if escapes {
			p.skipped = append(p.skipped, it.name)
		}
		return escapes
	})
}
