package workspace

import (
	"cmp"
	"fmt"
	"io/fs"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/hostfs"
	"github.com/sandbind/sandbind/lifecycle"
)

// plan is the part of a tree that a transfer takes. It is filled by add, and is whole after finish.
type plan struct {
	items tree
	// omitted is what could not be taken, and skipped what is never taken.
	omitted []Omission
	skipped []string
	scope   scope
	// root is [Options.Root], for a backup.
	root string
	// nameMax is the longest name that a destination takes, if it is known.
	nameMax int
	// listedAt is by the source's own clock.
	listedAt time.Time

	limits Limits
	// reserved names what is the provider's own at the source, and so no part of the tree.
	reserved []string
	// inventory means that this is a destination, of which even the awkward entries are listed.
	inventory bool
	// folders has those seen so far, so that a hostile listing cannot put a name under a link.
	folders map[string]*standing
	// passing is the folder whose contents are being left out, with its slash.
	passing         string
	seen, nameBytes int
}

type standing struct {
	item
	included, taken bool
}

func newPlan(o Options) *plan {
	root := &standing{item: item{mode: fs.ModeDir}, included: len(o.Include) == 0, taken: true}
	return &plan{scope: o.scope(), root: o.Root, limits: o.Limits, folders: map[string]*standing{".": root}}
}

// newInventory returns a plan for all that a destination holds, what the options leave out included.
func newInventory(limits Limits) *plan {
	limits.Entries = min(limits.Entries, math.MaxInt/10) * 10
	p := newPlan(Options{Limits: limits})
	p.inventory = true
	return p
}

// fresh returns an empty plan with the same settings.
func (p *plan) fresh() *plan {
	empty := newPlan(Options{Root: p.root, Include: p.scope.Include, Exclude: p.scope.Exclude, Limits: p.limits})
	empty.inventory = p.inventory
	empty.scope = p.scope
	return empty
}

// planOfFile returns the plan that has just one file.
func planOfFile(file item, limits Limits) (*plan, error) {
	p := newPlan(Options{Limits: limits})
	return p, cmp.Or(p.add(file), p.finish())
}

// enters reports whether a walk should go into an entry that it has just added.
func (p *plan) enters(it item) bool { return it.mode.IsDir() && p.folders[it.name] != nil }

// maxName leaves room in Linux's 4,096 bytes for the folder in which a transfer arrives.
const maxName = 4000

// add considers the next entry of a walk, in which all that a folder holds comes straight after it.
func (p *plan) add(it item) error {
	passed := p.passing != "" && strings.HasPrefix(it.name, p.passing)
	if passed && !it.mode.IsDir() {
		return nil
	}
	p.seen++
	if p.seen/10 > p.limits.Entries {
		return fmt.Errorf("%w: far more than %d entries", ErrLimit, p.limits.Entries)
	}
	if passed {
		return nil
	}
	parent := p.folders[path.Dir(it.name)]
	base := path.Base(it.name)
	if it.name != path.Clean(it.name) || base == ".." || it.size < 0 || strings.ContainsRune(it.name, 0) ||
		it.isLink() && strings.ContainsRune(it.target, 0) || parent == nil || p.folders[it.name] != nil {
		return notNew(it.name)
	}
	s := standing{item: it, included: parent.included || p.scope.includes(it.name)}
	if s.included || it.mode.IsDir() {
		p.nameBytes += len(it.name) + len(it.target)
		if p.nameBytes > 16<<20 && p.nameBytes/meanName > p.limits.Entries {
			return fmt.Errorf("%w: the names take over %d bytes", ErrLimit, p.nameBytes)
		}
	}
	enter, err := p.place(&s, parent)
	switch {
	case !it.mode.IsDir():
	case enter:
		p.folders[it.name] = new(s)
	default:
		p.passing = it.name + "/"
	}
	return err
}

// meanName bounds the memory that names take, for each entry that the limit allows.
const meanName = 300

// place takes, omits, skips or ignores an entry, and reports whether what it holds is to be considered.
func (p *plan) place(s, parent *standing) (enter bool, _ error) {
	reason := p.obstacle(s.item)
	switch {
	case slices.Contains(p.reserved, s.name) || p.scope.excludes(s.name) || hostfs.IsTemporary(path.Base(s.name)):
		return false, nil
	case p.inventory:
		return reason == "", p.take(s)
	case reason != "" && (s.included || s.locked && s.mode.IsDir()):
		p.omitted = append(p.omitted, Omission{Path: s.name, Reason: reason})
		if p.obstacle(parent.item) != "" {
			return false, p.checkRoom()
		}
		return false, cmp.Or(p.takeFolder(parent), p.checkRoom())
	case !s.included:
		return true, nil
	case s.isSpecial():
		p.skipped = append(p.skipped, s.name)
		return false, nil
	}
	return true, p.take(s)
}

// deepest returns how far down a walk must go. With Include, what is too deep matters only if it matches.
func (p *plan) deepest() int {
	if len(p.scope.Include) > 0 {
		return maxName
	}
	return min(p.limits.Depth, maxName) + 1
}

func notNew(name string) error {
	return fmt.Errorf("%w: the name %.200q is not a new one inside the tree", ErrDamaged, name)
}

// obstacle returns the reason why an entry cannot be taken, if there is one.
func (p *plan) obstacle(it item) lifecycle.OmissionReason {
	switch {
	case strings.Count(it.name, "/") >= p.limits.Depth || len(it.name) > maxName:
		return OmitTooDeep
	case it.locked:
		return OmitUnreadable
	}
	return ""
}

func (p *plan) take(s *standing) error {
	if err := cmp.Or(p.takeFolder(p.folders[path.Dir(s.name)]), p.checkRoom()); err != nil {
		return err
	}
	s.taken = true
	p.items = append(p.items, s.item)
	return nil
}

func (p *plan) takeFolder(s *standing) error {
	if s.taken {
		return nil
	}
	return p.take(s)
}

func (p *plan) checkRoom() error {
	if len(p.items)+len(p.omitted) >= p.limits.Entries {
		return fmt.Errorf("%w: more than %d entries", ErrLimit, p.limits.Entries)
	}
	return nil
}

func (p *plan) finish() error {
	p.folders = nil
	p.passing = ""
	p.items.sort()
	for i := 1; i < len(p.items); i++ {
		if p.items[i].name == p.items[i-1].name {
			return notNew(p.items[i].name)
		}
	}
	p.items.relink()
	slices.SortFunc(p.omitted, func(a, b Omission) int { return comparePaths(a.Path, b.Path) })
	return nil
}

// drop takes entries out of the plan, and returns their names.
func (p *plan) drop(unwanted func(item) bool) (names []string) {
	p.items = slices.DeleteFunc(p.items, func(it item) bool {
		if !unwanted(it) {
			return false
		}
		names = append(names, it.name)
		return true
	})
	p.items.relink()
	return names
}

// skipPaths takes the named entries out, with all that they hold, and lists those that it had as skipped.
func (p *plan) skipPaths(names []string) {
	for _, name := range names {
		if unwanted := (pathSet{name: true}); len(p.drop(func(it item) bool { return unwanted.covers(it.name) })) > 0 {
			p.skipped = append(p.skipped, name)
		}
	}
}

// limitBytes omits the largest files until the rest is within the limit. If no file stands out, it fails.
func (p *plan) limitBytes() error {
	room := p.limits.Bytes
	var large tree
	for _, it := range p.items {
		switch {
		case !it.hasContent():
		case it.size > p.limits.Bytes/10:
			large = append(large, it)
		case it.size > room:
			return fmt.Errorf("%w: more than %d bytes, at %.200q", ErrLimit, p.limits.Bytes, it.name)
		default:
			room -= it.size
		}
	}
	slices.SortStableFunc(large, func(a, b item) int { return cmp.Compare(a.size, b.size) })
	excess := pathSet{}
	for _, it := range large {
		if it.size > room {
			excess.add(it.name)
		} else {
			room -= it.size
		}
	}
	if len(excess) > 0 {
		dropped := p.drop(func(it item) bool { return it.mode.IsRegular() && excess[cmp.Or(it.target, it.name)] })
		p.omitted = append(p.omitted, omissions(OmitTooLarge, dropped)...)
	}
	return nil
}

// skipEscapingLinks keeps only links that stay in the tree however they are chained. That holds if ".."
// comes only at the start of a target, where it climbs real folders, and no higher than the top.
func (p *plan) skipEscapingLinks() {
	p.skipped = append(p.skipped, p.drop(func(it item) bool {
		if !it.isLink() {
			return false
		}
		elements := strings.Split(it.target, "/")
		for depth := strings.Count(it.name, "/"); depth > 0 && len(elements) > 0 && elements[0] == ".."; depth-- {
			elements = elements[1:]
		}
		return it.target == "" || path.IsAbs(it.target) || slices.Contains(elements, "..") || strings.ContainsAny(it.target, hostSeparators)
	})...)
}
