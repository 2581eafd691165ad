package tree

import (
	"context"
	"fmt"
)

// verify is [Copier.verifyEntries], and then compares every file's checksum with the source's.
func (c Copier) verify(ctx context.Context, p *Plan, src Checksummer, dst destination, ignored PathSet) error {
	if err := c.verifyEntries(ctx, p, dst, ignored); err != nil {
		return err
	}
	files := p.Items.Filter(func(it Item) bool { return it.Mode.IsRegular() && !ignored.Covers(it.Name) })
	same, err := sameContents(ctx, files, src, dst)
	if err != nil {
		return err
	}
	for _, it := range files {
		if !same[it.Name] {
			return mismatchError(it.Name)
		}
	}
	return nil
}

// verifyEntries returns [ErrDamaged] unless the destination has the plan's entries, and in a mirror nothing else.
// It does not look at the ignored paths, or at times, which not every file system keeps.
func (c Copier) verifyEntries(ctx context.Context, p *Plan, dst destination, ignored PathSet) error {
	d, err := c.inspect(ctx, p, dst)
	if err != nil {
		return err
	}
	for _, name := range d.removals {
		if !ignored.Covers(name) {
			return fmt.Errorf("%w: %q is there after the copy, and should not be", ErrDamaged, name)
		}
	}
	for _, it := range p.Items {
		if ignored.Covers(it.Name) {
			continue
		}
		if there := d.existing.Find(it.Name); there == nil || !it.SameShape(*there) {
			return mismatchError(it.Name)
		}
	}
	return nil
}

func mismatchError(name string) error {
	return fmt.Errorf("%w: %q differs after the copy", ErrDamaged, name)
}
