package workspace

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
)

// difference is what a destination needs in order to match a plan.
type difference struct {
	// items are those that it lacks or has otherwise, with the folders above them and above removals.
	items tree
	// removals go first, with all that they hold. existing is what it has after that, of items at least.
	removals []string
	removed  int
	existing tree
	// held are read-only folders above removals that stay, though the plan lacks them.
	held tree
	// refused is what a new sandbox cannot take, and nameMax the longest name there.
	refused []string
	nameMax int
	// exact means that folders' times count too.
	exact bool
}

// compare finds the difference. Files that look alike are compared by content, since an embed.FS has no times.
func compare(ctx context.Context, p *plan, src source, dst destination, o Options) (difference, error) {
	d, err := look(ctx, p, dst, o)
	if err != nil {
		return d, err
	}
	alike := func(it, there item) bool {
		// Another user's file may be one that cannot be replaced, so its time alone is no reason to.
		timely := !d.exact || it.isLink() || there.foreign || it.modTime.IsZero() || it.modTime.Equal(there.modTime)
		return timely && sameShape(it, there, d.exact)
	}
	var candidates tree
	for _, it := range p.items {
		if there := d.existing.find(it.name); there != nil && it.hasContent() && alike(it, *there) {
			candidates = append(candidates, it)
		}
	}
	same, err := sameContents(ctx, candidates, src, dst)
	if err != nil {
		return d, err
	}
	differs := func(it item) bool {
		there := d.existing.find(it.name)
		return there == nil || !alike(it, *there) || it.hasContent() && !same[it.name]
	}
	// The names of one file go together, or they would arrive as several.
	needed := pathSet{}
	for _, it := range p.items {
		if it.isHardLink() && (differs(it) || differs(*p.items.find(it.target))) {
			needed.add(it.target)
		}
	}
	for _, name := range d.removals {
		for name = path.Dir(name); name != "." && !needed[name]; name = path.Dir(name) {
			if there := d.existing.find(name); p.items.find(name) == nil && there.mode&0o700 != 0o700 {
				d.held = append(d.held, *there)
			}
			needed.add(name)
		}
	}
	refused := pathSet{}
	for _, it := range p.items {
		if o.newSandbox && !refused.covers(it.name) && (d.refuses(it) && differs(it) || it.isHardLink() && refused.covers(it.target)) {
			d.refused = append(d.refused, it.name)
			refused[it.name] = true
		}
	}
	if len(d.existing)+len(refused) == 0 {
		d.items = p.items
		return d, nil
	}
	for _, it := range slices.Backward(p.items) {
		if (needed[it.name] || it.isHardLink() && needed[it.target] || differs(it)) && !refused.covers(it.name) {
			d.items = append(d.items, it)
			needed[path.Dir(it.name)] = true
		}
	}
	slices.Reverse(d.items)
	return d, nil
}

// refuses reports whether an item cannot be written to the destination.
func (d difference) refuses(it item) bool {
	if d.nameMax > 0 && len(path.Base(it.name)) > d.nameMax {
		return true
	}
	if there := d.existing.find(it.name); there != nil && there.mode.IsDir() {
		return !it.mode.IsDir() || there.sealed && there.mode != it.mode
	}
	parent := d.existing.find(path.Dir(it.name))
	return parent != nil && parent.sealed
}

// sameShape compares all but contents and times. Hard links count only in an exact copy.
func sameShape(it, there item, exact bool) bool {
	if it.isLink() {
		return there.isLink() && there.target == it.target
	}
	return there.mode == it.mode && there.size == it.size && (!exact || it.target == there.target)
}

// sameContents returns the names of the files that both ends have with the same content.
func sameContents(ctx context.Context, files tree, src, dst summer) (pathSet, error) {
	if len(files) == 0 {
		return nil, nil
	}
	ours, err := src.checksums(ctx, files)
	if err != nil {
		return nil, err
	}
	theirs, err := dst.checksums(ctx, files)
	same := pathSet{}
	for _, it := range files {
		if sum, summed := ours[it.name]; summed && theirs[it.name] == sum {
			same.add(it.name)
		}
	}
	return same, err
}

// look returns a difference without its items.
func look(ctx context.Context, p *plan, dst destination, o Options) (d difference, err error) {
	if !o.Mirror {
		d.existing, err = dst.existing(ctx, p.items)
		for _, it := range p.items {
			if there := d.existing.find(it.name); there != nil && there.mode.IsDir() != it.mode.IsDir() {
				return d, cmp.Or(err, fmt.Errorf("%q is a folder at only one end", it.name))
			}
		}
		return d, err
	}
	inventory, err := dst.inventory(ctx, o.Limits)
	if err != nil {
		return d, err
	}
	gone, err := surplus(inventory, p, o)
	if err != nil {
		return d, err
	}
	d = difference{exact: true, nameMax: inventory.nameMax, removed: len(inventory.items)}
	for _, it := range inventory.items {
		if gone.covers(it.name) && !gone.covers(path.Dir(it.name)) {
			d.removals = append(d.removals, it.name)
		}
	}
	d.existing = slices.DeleteFunc(inventory.items, func(it item) bool { return gone.covers(it.name) })
	d.existing.relink()
	d.removed -= len(d.existing)
	return d, nil
}

// surplus returns what a mirror removes: what stands in the way of the plan's entries, and whatever else it lacks.
// What the options don't cover, the plan left out or the provider owns stays, with the folders above it. So, in a
// new sandbox, does what cannot be removed, and what is on a volume that others may share.
func surplus(inventory, p *plan, o Options) (pathSet, error) {
	spared := pathsOf(p.omitted).add(p.skipped...).add(p.reserved...).add(inventory.reserved...)
	covered := func(name string) bool {
		return !spared.covers(name) && p.scope.covers(name) && o.scope().covers(name)
	}
	gone := pathSet{}
	holding := pathSet{}
	fixed := pathSet{}
	for _, name := range inventory.reserved {
		for ; name != "."; name = path.Dir(name) {
			holding.add(path.Dir(name))
		}
	}
	for _, there := range inventory.items {
		if o.newSandbox && (there.sealed || there.mounted) {
			fixed.add(there.name)
		}
		// There is no telling what a locked folder holds.
		if !o.newSandbox && there.locked && there.mode.IsDir() && len(o.Include)+len(o.Exclude) > 0 {
			holding.add(there.name)
		}
	}
	unremovable := pathSet{}
	for _, there := range slices.Backward(inventory.items) {
		it := p.items.find(there.name)
		parent := path.Dir(there.name)
		switch {
		case it != nil && it.mode.IsDir() == there.mode.IsDir() && (!there.locked || !there.mode.IsDir()):
		case unremovable[there.name] || there.mounted && o.newSandbox || fixed.covers(parent) && (it == nil || fixed[parent]) || there.sealed && there.locked:
			unremovable.add(parent)
		case it != nil && o.newSandbox:
			gone.add(there.name)
		case !holding[there.name] && covered(there.name):
			gone.add(there.name)
		case it != nil:
			return nil, fmt.Errorf("%q is in the way, and is or may hold what the options do not cover", there.name)
		default:
			holding.add(parent)
		}
	}
	return gone, nil
}

// verify fails unless the destination has the plan's entries, apart from those excused, and in a mirror nothing else.
// It compares contents if src is not nil. It leaves times alone, since not every file system keeps them.
func verify(ctx context.Context, p *plan, src summer, dst destination, o Options, excused pathSet) error {
	d, err := look(ctx, p, dst, o)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(d.removals, func(name string) bool { return !excused.covers(name) }); i >= 0 {
		return fmt.Errorf("%w: %q is there after the copy, and should not be", ErrDamaged, d.removals[i])
	}
	differs := func(name string) error { return fmt.Errorf("%w: %q differs after the copy", ErrDamaged, name) }
	var files tree
	for _, it := range p.items {
		switch there := d.existing.find(it.name); {
		case excused.covers(it.name):
		case there == nil || !sameShape(it, *there, false):
			return differs(it.name)
		case it.mode.IsRegular() && src != nil:
			files = append(files, it)
		}
	}
	same, err := sameContents(ctx, files, src, dst)
	if i := slices.IndexFunc(files, func(it item) bool { return !same[it.name] }); i >= 0 && err == nil {
		return differs(files[i].name)
	}
	return err
}
