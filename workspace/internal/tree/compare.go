package tree

import (
	"context"
	"fmt"
	"path"
	"slices"
)

// diff is what a destination needs in order to match a plan.
type diff struct {
	// items are those that it lacks or has in another state, with the folders above them and above the removals.
	items Items
	// removals are deleted first, with all that they hold. removedCount counts that too.
	removals     []string
	removedCount int
	// existing is what it has after the removals. Unless this is a mirror, it has only the plan's names.
	existing Items
	// readOnlyParents are folders above the removals that are not in the plan, and stay. They must be made
	// writable for the removals, and then get their modes back.
	readOnlyParents Items
	// refused is what a new sandbox cannot take.
	refused []string
	// nameMax is the longest name that the destination takes, if it is known.
	nameMax int
	// mirror means that times and hard links must match too.
	mirror bool
}

// compare finds the diff. Files that look alike are compared by content, since an embed.FS has no times.
func (c Copier) compare(ctx context.Context, p *Plan, src Source, dst destination) (diff, error) {
	d, err := c.inspect(ctx, p, dst)
	if err != nil {
		return diff{}, err
	}
	candidates := p.Items.Filter(func(it Item) bool { return it.HasContent() && d.hasAlike(it) })
	same, err := sameContents(ctx, candidates, src, dst)
	if err != nil {
		return diff{}, err
	}
	differs := func(it Item) bool {
		if it.HasContent() {
			return !same[it.Name]
		}
		return !d.hasAlike(it)
	}

	// All the names of a file are sent together, or they would arrive as separate files.
	needed := PathSet{}
	for _, it := range p.Items {
		if it.IsHardLink() && (differs(it) || differs(*p.Items.Find(it.Target))) {
			needed.add(it.Target)
		}
	}
	d.addParentsOfRemovals(p, needed)
	refused := PathSet{}
	if c.NewSandbox {
		refused = d.findRefused(p, differs)
	}
	if len(d.existing)+len(refused) == 0 {
		d.items = p.Items
		return d, nil
	}

	// Backwards, so that each folder comes after the entries that need it.
	for _, it := range slices.Backward(p.Items) {
		isNeeded := needed[it.Name] || it.IsHardLink() && needed[it.Target]
		if (isNeeded || differs(it)) && !refused.Covers(it.Name) {
			d.items = append(d.items, it)
			needed.add(path.Dir(it.Name))
		}
	}
	slices.Reverse(d.items)
	return d, nil
}

// hasAlike reports whether the destination has an item that matches in all but, perhaps, content.
func (d *diff) hasAlike(it Item) bool {
	there := d.existing.Find(it.Name)
	if there == nil || !it.SameShape(*there) {
		return false
	}
	if !d.mirror || it.IsSymlink() {
		return true
	}
	// Another user's file may be impossible to replace, so its time alone is no reason to try.
	timeMatches := there.foreign || it.ModTime.IsZero() || it.ModTime.Equal(there.ModTime)
	return timeMatches && it.Target == there.Target
}

// addParentsOfRemovals adds the folders above the removals to needed, and sets readOnlyParents.
func (d *diff) addParentsOfRemovals(p *Plan, needed PathSet) {
	for _, removal := range d.removals {
		for dir := path.Dir(removal); dir != "." && !needed[dir]; dir = path.Dir(dir) {
			needed.add(dir)
			there := d.existing.Find(dir)
			if p.Items.Find(dir) == nil && !there.ownerHasFullAccess() {
				d.readOnlyParents = append(d.readOnlyParents, *there)
			}
		}
	}
}

// findRefused sets d.refused, and returns the same names as a set.
func (d *diff) findRefused(p *Plan, differs func(Item) bool) PathSet {
	refused := PathSet{}
	for _, it := range p.Items {
		if refused.Covers(it.Name) {
			continue
		}
		linksToRefused := it.IsHardLink() && refused.Covers(it.Target)
		if linksToRefused || d.cannotWrite(it) && differs(it) {
			d.refused = append(d.refused, it.Name)
			refused.add(it.Name)
		}
	}
	return refused
}

// cannotWrite reports whether an item cannot be written to the destination.
func (d *diff) cannotWrite(it Item) bool {
	if d.nameMax > 0 && len(path.Base(it.Name)) > d.nameMax {
		return true
	}
	if there := d.existing.Find(it.Name); there != nil && there.Mode.IsDir() {
		cannotChmod := there.unwritable && there.Mode != it.Mode
		return !it.Mode.IsDir() || cannotChmod
	}
	parent := d.existing.Find(path.Dir(it.Name))
	return parent != nil && parent.unwritable
}

// inspect lists the destination, and returns a diff that has what exists there and what must be removed.
func (c Copier) inspect(ctx context.Context, p *Plan, dst destination) (diff, error) {
	if c.Mirror {
		return c.inspectForMirror(ctx, p, dst)
	}
	existing, err := dst.existing(ctx, p.Items)
	if err != nil {
		return diff{}, err
	}
	for _, it := range p.Items {
		if there := existing.Find(it.Name); there != nil && there.Mode.IsDir() != it.Mode.IsDir() {
			return diff{}, fmt.Errorf("%q is a folder at only one end", it.Name)
		}
	}
	return diff{existing: existing}, nil
}
