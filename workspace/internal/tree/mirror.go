package tree

import (
	"context"
	"fmt"
	"path"
	"slices"
)

func (c Copier) inspectForMirror(ctx context.Context, p *Plan, dst destination) (diff, error) {
	inventory, err := dst.inventory(ctx, c.Limits)
	if err != nil {
		return diff{}, err
	}
	surplus, err := c.findSurplus(inventory, p)
	if err != nil {
		return diff{}, err
	}
	d := diff{mirror: true, nameMax: inventory.nameMax}
	for _, it := range inventory.Items {
		if surplus.Covers(it.Name) && !surplus.Covers(path.Dir(it.Name)) {
			d.removals = append(d.removals, it.Name)
		}
	}
	removed := inventory.Drop(func(it Item) bool { return surplus.Covers(it.Name) })
	d.removedCount = len(removed)
	d.existing = inventory.Items
	return d, nil
}

// findSurplus returns what a mirror removes: what is in the way of the plan's entries, and what the plan lacks.
//
// These stay, with the folders above them: what either scope does not cover, what the plan left out, and the
// provider's own paths. In a new sandbox, so does what cannot be removed, and what is on a mounted volume, which
// others may share.
func (c Copier) findSurplus(inventory, p *Plan) (PathSet, error) {
	spared := PathsOf(p.Omitted)
	spared.add(slices.Concat(p.Skipped, p.reserved, inventory.reserved)...)
	mayRemove := func(name string) bool {
		return !spared.Covers(name) && p.Scope.covers(name) && c.Scope.covers(name)
	}
	holdsSpared := c.foldersHoldingSpared(inventory)
	holdsUnremovable := PathSet{}
	fixed := c.fixedFolders(inventory)

	surplus := PathSet{}
	// Backwards, so that each folder comes after all that it holds.
	for _, there := range slices.Backward(inventory.Items) {
		planned := p.Items.Find(there.Name)
		if planned != nil && canUpdateInPlace(there, *planned) {
			continue
		}
		inTheWay := planned != nil
		parent := path.Dir(there.Name)
		switch {
		case holdsUnremovable[there.Name] || c.isUnremovable(there, inTheWay, fixed):
			holdsUnremovable.add(parent) // It stays, even if it is in the way.
		case inTheWay && c.NewSandbox:
			surplus.add(there.Name) // It came with the image, and is no user's work.
		case !holdsSpared[there.Name] && mayRemove(there.Name):
			surplus.add(there.Name)
		case inTheWay:
			return nil, fmt.Errorf("%q is in the way, and is or may hold what the options do not cover", there.Name)
		default:
			holdsSpared.add(parent) // It is not the mirror's to remove.
		}
	}
	return surplus, nil
}

func canUpdateInPlace(there, planned Item) bool {
	return planned.Mode.IsDir() == there.Mode.IsDir() && !there.isUnreadableFolder()
}

// foldersHoldingSpared returns the folders that hold, or may hold, something that must stay and is not listed.
func (c Copier) foldersHoldingSpared(inventory *Plan) PathSet {
	folders := PathSet{}
	for _, name := range inventory.reserved {
		for ; name != "."; name = path.Dir(name) {
			folders.add(path.Dir(name))
		}
	}
	if c.NewSandbox || !c.Scope.hasPatterns() {
		return folders
	}
	for _, there := range inventory.Items {
		if there.isUnreadableFolder() {
			folders.add(there.Name)
		}
	}
	return folders
}

// fixedFolders returns the folders of a new sandbox whose contents are left alone.
func (c Copier) fixedFolders(inventory *Plan) PathSet {
	folders := PathSet{}
	if !c.NewSandbox {
		return folders
	}
	for _, there := range inventory.Items {
		if there.unwritable || there.mounted {
			folders.add(there.Name)
		}
	}
	return folders
}

// isUnremovable reports whether an entry cannot or must not be removed, whatever it holds.
func (c Copier) isUnremovable(there Item, inTheWay bool, fixed PathSet) bool {
	parent := path.Dir(there.Name)
	switch {
	case there.mounted && c.NewSandbox:
		return true
	case there.unwritable && there.unreadable:
		return true
	case inTheWay:
		return fixed[parent]
	default:
		return fixed.Covers(parent)
	}
}
