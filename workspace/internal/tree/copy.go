package tree

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/providers"
)

// Copy copies a folder's contents between sandboxes, and then checks every file by its checksum.
func (c Copier) Copy(ctx context.Context, from, to Location) (Result, error) {
	src, dst := from.Folder(), to.Folder()
	p := c.NewPlan()
	if err := ScanFolder(ctx, src, p); err != nil {
		return Result{}, err
	}
	result, err := c.sync(ctx, p, src, dst)
	if err != nil {
		return Result{}, err
	}

	verifyErr := c.verify(ctx, p, src, dst, PathsOf(p.Omitted))
	changed, err := c.changedSince(ctx, p, src, dst)
	if err != nil {
		return result, err
	}
	if len(changed) == 0 {
		return result, verifyErr
	}
	// Something in the source is still writing. That is not damage, so a failed check is repeated without those files.
	result.Omitted = append(result.Omitted, changed...)
	if err := c.Approve(changed); err != nil {
		return result, err
	}
	if verifyErr == nil {
		return result, nil
	}
	return result, c.verify(ctx, p, src, dst, PathsOf(result.Omitted))
}

// changedSince lists the source again, and returns what has been written, made or removed since the plan.
func (c Copier) changedSince(ctx context.Context, p *Plan, src SandboxFolder, dst destination) ([]Omission, error) {
	now := c.NewPlan()
	if err := ScanFolder(ctx, src, now); err != nil {
		return nil, err
	}
	dst.adapt(now)

	var names []string
	reported := PathsOf(p.Omitted)
	report := func(name string) {
		if !reported.Covers(name) {
			names = append(names, name)
			reported.add(name)
		}
	}
	for _, it := range now.Items {
		if was := p.Items.Find(it.Name); was == nil || wasModified(*was, it) {
			report(it.Name)
		}
	}
	for _, omission := range now.Omitted {
		report(omission.Path)
	}
	for _, was := range p.Items {
		if now.Items.Find(was.Name) == nil {
			report(was.Name)
		}
	}
	return Omissions(OmitChanging, names), nil
}

func wasModified(before, after Item) bool {
	if !after.SameShape(before) {
		return true
	}
	return after.Mode.IsRegular() && !after.UnchangedSince(before)
}

const longestMovePause = 10 * time.Minute

// Move fills a new sandbox with exactly the files of an old one, and with its state folder wherever the root is.
// It changes no file in the old one.
func (c Copier) Move(ctx context.Context, from, to Location) error {
	c.Mirror = true
	c.NewSandbox = true
	c.Scope = c.Scope.WithState()
	// A server that writes its log would otherwise make every move fail.
	if pauser, ok := from.Folder().(Pauser); ok {
		if resume := pauser.Pause(ctx, longestMovePause); resume != nil {
			defer resume()
		}
	}
	if _, err := c.Copy(ctx, from, to); err != nil {
		return err
	}
	if from.RootIsWorkdir() {
		return nil
	}
	return c.copyState(ctx, from.Sandbox, to.Sandbox)
}

// copyState copies the state folder alone, if there is one.
func (c Copier) copyState(ctx context.Context, from, to providers.Sandbox) error {
	if _, err := from.Stat(ctx, StateFolder); err != nil {
		return IgnoreMissing(err)
	}
	src, dst := StateLocation(from).Folder(), StateLocation(to).Folder()
	scope := c.Scope
	c = c.ForState()
	p := c.NewPlan()
	if err := ScanFolder(ctx, src, p); err != nil {
		return err
	}
	p.Drop(func(it Item) bool { return !scope.CoversInState(it.Name) })
	if p.IsEmpty() {
		return nil
	}
	if _, err := c.sync(ctx, p, src, dst); err != nil {
		return err
	}
	return c.verify(ctx, p, src, dst, PathsOf(p.Omitted))
}

// ForState returns a copier for the inside of the state folder, where the patterns do not apply. If they exclude part
// of that folder it does not mirror, which would remove that part from the destination.
func (c Copier) ForState() Copier {
	c.Mirror = c.Mirror && !c.Scope.ExcludesState()
	c.Scope = Scope{}
	return c
}
