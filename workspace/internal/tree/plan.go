package tree

import (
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

const (
	// maxPath leaves room in Linux's 4,096 bytes for the folder in which a transfer arrives.
	maxPath = 4000
	// A walk may see this many times the limit on entries, since it also sees those that it does not take.
	seenPerEntry = 10
	// The names in a plan may take nameBytesPerEntry for each entry that the limit allows, or minNameBytes if
	// that is more.
	nameBytesPerEntry = 300
	minNameBytes      = 16 << 20
)

// Plan is the part of a tree that a transfer takes. It is filled by [Plan.Add], and is ready after [Plan.Finish].
type Plan struct {
	Items Items
	// Omitted is what could not be taken. Skipped is what is never taken, such as pipes.
	Omitted []Omission
	Skipped []string
	Scope   Scope
	Limits  Limits
	// ListedAt is by the source's own clock, and zero if it has none.
	ListedAt time.Time

	// nameMax is the longest name that the listed file system takes, if it is known.
	nameMax int
	// reserved names the provider's own paths, which are no part of the tree.
	reserved []string
	// isInventory means that this lists a destination, and so has even the entries that could not be sent.
	isInventory bool

	// folders has those seen so far, so that a hostile listing cannot put a name under a link.
	folders map[string]*dirState
	// ignoredPrefix is the folder whose contents are being ignored, with its slash.
	ignoredPrefix string
	seen          int
	nameBytes     int
}

// dirState is what a walk knows of an entry. It is kept only for folders.
type dirState struct {
	Item
	included bool // it, or a folder above it, matches Include
	taken    bool // it is in the plan's items
}

// NewPlan returns an empty plan. The limits must have their defaults filled in.
func NewPlan(scope Scope, limits Limits) *Plan {
	top := &dirState{Item: Item{Mode: fs.ModeDir}, included: len(scope.Include) == 0, taken: true}
	return &Plan{Scope: scope, Limits: limits, folders: map[string]*dirState{".": top}}
}

// newInventory returns an empty plan for all that a destination holds, whatever the transfer's scope.
func newInventory(limits Limits) *Plan {
	limits.Entries = min(limits.Entries, math.MaxInt/seenPerEntry) * seenPerEntry
	p := NewPlan(Scope{}, limits)
	p.isInventory = true
	return p
}

// planOfFile returns a finished plan that has just one file.
func planOfFile(file Item, limits Limits) (*Plan, error) {
	p := NewPlan(Scope{}, limits)
	if err := p.Add(file); err != nil {
		return nil, err
	}
	return p, p.Finish()
}

// emptyCopy returns an empty plan with the same settings.
func (p *Plan) emptyCopy() *Plan {
	empty := NewPlan(p.Scope, p.Limits)
	empty.isInventory = p.isInventory
	return empty
}

// IsEmpty reports whether the plan neither takes nor omits anything.
func (p *Plan) IsEmpty() bool { return len(p.Items)+len(p.Omitted) == 0 }

// shouldEnter reports whether a walk should go into an entry that it has just added.
func (p *Plan) shouldEnter(it Item) bool { return it.Mode.IsDir() && p.folders[it.Name] != nil }

// maxWalkDepth returns how far down a walk must go. With Include, what is too deep matters only if it matches.
func (p *Plan) maxWalkDepth() int {
	if len(p.Scope.Include) > 0 {
		return maxPath
	}
	return min(p.Limits.Depth, maxPath) + 1
}

// Add considers the next entry of a walk, in which all that a folder holds comes straight after it.
// The error is [ErrDamaged] for a name that does not belong there, and [ErrLimit] for too many.
func (p *Plan) Add(it Item) error {
	ignored := p.ignoredPrefix != "" && strings.HasPrefix(it.Name, p.ignoredPrefix)
	if ignored && !it.Mode.IsDir() {
		return nil
	}
	p.seen++
	if p.seen/seenPerEntry > p.Limits.Entries {
		return fmt.Errorf("%w: far more than %d entries", ErrLimit, p.Limits.Entries)
	}
	if ignored {
		return nil
	}

	parent := p.folders[path.Dir(it.Name)]
	if !isWellFormed(it) || parent == nil || p.folders[it.Name] != nil {
		return badNameError(it.Name)
	}
	entry := dirState{Item: it, included: parent.included || p.Scope.includes(it.Name)}
	if entry.included || it.Mode.IsDir() {
		if err := p.countNameBytes(it); err != nil {
			return err
		}
	}
	enter, err := p.place(&entry, parent)
	if err != nil || !it.Mode.IsDir() {
		return err
	}
	if enter {
		p.folders[it.Name] = new(entry)
	} else {
		p.ignoredPrefix = it.Name + "/"
	}
	return nil
}

func isWellFormed(it Item) bool {
	isClean := it.Name == path.Clean(it.Name) && path.Base(it.Name) != ".."
	hasNUL := strings.ContainsRune(it.Name, 0) || it.IsSymlink() && strings.ContainsRune(it.Target, 0)
	return isClean && !hasNUL && it.Size >= 0
}

func badNameError(name string) error {
	return fmt.Errorf("%w: the name %.200q is not a new one inside the tree", ErrDamaged, name)
}

// countNameBytes bounds the memory that names take.
func (p *Plan) countNameBytes(it Item) error {
	p.nameBytes += len(it.Name) + len(it.Target)
	if p.nameBytes > minNameBytes && p.nameBytes/nameBytesPerEntry > p.Limits.Entries {
		return fmt.Errorf("%w: the names take over %d bytes", ErrLimit, p.nameBytes)
	}
	return nil
}

// place takes, omits, skips or ignores an entry, and reports whether what it holds is to be considered.
func (p *Plan) place(entry, parent *dirState) (enter bool, _ error) {
	reason := p.reasonToOmit(entry.Item)
	// An unreadable folder may hold something that is included.
	wanted := entry.included || entry.isUnreadableFolder()
	switch {
	case p.ignores(entry.Name):
		return false, nil
	case p.isInventory:
		return reason == "", p.take(entry)
	case reason != "" && wanted:
		return false, p.omit(entry.Name, reason, parent)
	case !entry.included:
		return true, nil
	case entry.isSpecial():
		p.Skipped = append(p.Skipped, entry.Name)
		return false, nil
	default:
		return true, p.take(entry)
	}
}

func (p *Plan) ignores(name string) bool {
	return slices.Contains(p.reserved, name) || p.Scope.excludes(name) || hostfs.IsTemporary(path.Base(name))
}

// reasonToOmit returns why an entry cannot be taken, or "" if it can.
func (p *Plan) reasonToOmit(it Item) lifecycle.OmissionReason {
	switch {
	case strings.Count(it.Name, "/") >= p.Limits.Depth || len(it.Name) > maxPath:
		return OmitTooDeep
	case it.unreadable:
		return OmitUnreadable
	default:
		return ""
	}
}

// omit records an omission, and takes the folder that holds it if that can be taken.
func (p *Plan) omit(name string, reason lifecycle.OmissionReason, parent *dirState) error {
	p.Omitted = append(p.Omitted, Omission{Path: name, Reason: reason})
	if p.reasonToOmit(parent.Item) == "" {
		if err := p.take(parent); err != nil {
			return err
		}
	}
	return p.CheckEntries(1)
}

// take adds an entry to the items, after the folders above it, unless it is there already.
func (p *Plan) take(entry *dirState) error {
	if entry.taken {
		return nil
	}
	if err := p.take(p.folders[path.Dir(entry.Name)]); err != nil {
		return err
	}
	if err := p.CheckEntries(1); err != nil {
		return err
	}
	entry.taken = true
	p.Items = append(p.Items, entry.Item)
	return nil
}

// Finish ends the walk, and sorts the plan. The error is [ErrDamaged] if a name was added twice.
func (p *Plan) Finish() error {
	p.folders = nil
	p.ignoredPrefix = ""
	p.Items.Sort()
	for i := 1; i < len(p.Items); i++ {
		if p.Items[i].Name == p.Items[i-1].Name {
			return badNameError(p.Items[i].Name)
		}
	}
	p.Items.Relink()
	slices.SortFunc(p.Omitted, func(a, b Omission) int { return ComparePaths(a.Path, b.Path) })
	return nil
}

// Drop takes items out of a finished plan, and returns their names.
func (p *Plan) Drop(unwanted func(Item) bool) (names []string) {
	kept := p.Items[:0]
	for _, it := range p.Items {
		if unwanted(it) {
			names = append(names, it.Name)
		} else {
			kept = append(kept, it)
		}
	}
	p.Items = kept
	p.Items.Relink()
	return names
}

// skip takes items out of a finished plan, and lists them as skipped.
func (p *Plan) skip(unwanted func(Item) bool) {
	dropped := p.Drop(unwanted)
	p.Skipped = append(p.Skipped, dropped...)
}

// skipPaths takes the named entries out, with all that they hold, and lists those that it had as skipped.
func (p *Plan) skipPaths(names []string) {
	for _, name := range names {
		unwanted := PathSet{name: true}
		dropped := p.Drop(func(it Item) bool { return unwanted.Covers(it.Name) })
		if len(dropped) > 0 {
			p.Skipped = append(p.Skipped, name)
		}
	}
}

// adaptForHost prepares a plan to leave the sandbox: links that may lead out of the tree are skipped, and hard
// links become separate files.
func (p *Plan) adaptForHost() {
	p.skip(isEscapingLink)
	p.Items.Unlink()
}

// isEscapingLink reports whether a symbolic link may lead out of the tree, alone or through other links. It cannot if
// ".." comes only at the start of its target, where it climbs real folders, and climbs no higher than the top.
func isEscapingLink(it Item) bool {
	if !it.IsSymlink() {
		return false
	}
	if it.Target == "" || path.IsAbs(it.Target) || hasHostSeparator(it.Target) {
		return true
	}
	elements := strings.Split(it.Target, "/")
	depth := strings.Count(it.Name, "/")
	for depth > 0 && len(elements) > 0 && elements[0] == ".." {
		elements = elements[1:]
		depth--
	}
	return slices.Contains(elements, "..")
}
