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
		for ; name != "."; name = path.Dir(name) {
			needed.add(path.Dir(name))
		}
	}
	if len(d.existing) == 0 {
		d.items = p.items
		return d, nil
	}
	for _, it := range slices.Backward(p.items) {
		if needed[it.name] || it.isHardLink() && needed[it.target] || differs(it) {
			d.items, needed[path.Dir(it.name)] = append(d.items, it), true
		}
	}
	slices.Reverse(d.items)
	return d, nil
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
	gone := surplus(inventory, p, o)
	d = difference{exact: true, removed: len(inventory.items)}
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

// surplus returns what a mirror removes: what stands in the way of the plan's entries, and whatever else it
// lacks. What the options don't cover, the plan left out or the provider owns stays, with the folders above it.
func surplus(inventory, p *plan, o Options) pathSet {
	spared := pathsOf(p.omitted).add(p.skipped...).add(p.reserved...).add(inventory.reserved...)
	gone, holding := pathSet{}, pathSet{}
	for _, name := range inventory.reserved {
		for ; name != "."; name = path.Dir(name) {
			holding.add(path.Dir(name))
		}
	}
	for _, there := range slices.Backward(inventory.items) {
		switch it := p.items.find(there.name); {
		case it != nil && it.mode.IsDir() == there.mode.IsDir() && (!there.locked || !there.mode.IsDir()):
		case it != nil:
			gone.add(there.name)
		case holding[there.name] || spared.covers(there.name) || !p.scope.covers(there.name) || !(scope{o.Include, o.Exclude}).covers(there.name):
			holding.add(path.Dir(there.name))
		default:
			gone.add(there.name)
		}
	}
	return gone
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
