package workspace

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/url"
	"slices"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// saved is a backup of either format whose tree has been read.
type saved struct {
	Backup
	*plan
	contents
}

// contents reads the files of a backup.
type contents interface {
	source
	// check fails unless every file can be read.
	check(ctx context.Context) error
	// openAt streams a file from an offset.
	openAt(ctx context.Context, file item, offset int64) io.ReadCloser
}

// gaps is what both formats record of what a backup does not hold.
type gaps struct {
	scope
	Root    string           `json:"root,omitempty"`
	Omitted []storedOmission `json:"omitted,omitempty"`
}

// storedOmission has its path escaped as in a URL, since JSON takes only UTF-8.
type storedOmission struct {
	Path   string                   `json:"path"`
	Reason lifecycle.OmissionReason `json:"reason"`
}

func gapsOf(p *plan) gaps {
	g := gaps{scope: p.scope, Root: p.root}
	for _, omission := range p.omitted {
		g.Omitted = append(g.Omitted, storedOmission{(&url.URL{Path: omission.Path}).EscapedPath(), omission.Reason})
	}
	return g
}

func (g gaps) applyTo(p *plan) error {
	p.scope = g.scope
	p.root = g.Root
	for _, stored := range g.Omitted {
		name, err := url.PathUnescape(stored.Path)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		p.omitted = append(p.omitted, Omission{Path: name, Reason: stored.Reason})
	}
	return nil
}

// load reads a backup's tree. It fails if that is past the limits.
func (s *session) load(ctx context.Context, backup Backup, limits Limits) (_ saved, err error) {
	v := saved{Backup: backup, plan: newPlan(Options{Limits: limits})}
	var g gaps
	if backup.Incremental {
		v.contents, g, err = s.loadCheckpoint(ctx, backup, v.plan)
	} else {
		v.contents, g, err = s.loadArchive(ctx, backup, v.plan)
	}
	if err == nil {
		err = cmp.Or(v.finish(), admit(v.plan, Options{Limits: limits}), g.applyTo(v.plan))
	}
	v.Backup = backup.withReport(v.omitted, nil)
	return v, backup.describe(err)
}

func (b Backup) describe(err error) error {
	switch {
	case err == nil:
		return nil
	case b.Label != "":
		return fmt.Errorf("backup %s (%q): %w", b.ID, b.Label, err)
	}
	return fmt.Errorf("backup %s: %w", b.ID, err)
}

func (s *session) loadNamed(ctx context.Context, checkpoint string, limits Limits) (saved, error) {
	backup, err := s.find(checkpoint)
	if err != nil {
		return saved{}, err
	}
	return s.load(ctx, backup, limits)
}

// checking is the use of a backup that only checks it.
func checking(ctx context.Context) func(saved) error {
	return func(v saved) error { return v.check(ctx) }
}

// restore copies the tree into a sandbox.
func (v saved) restore(ctx context.Context, to providers.Sandbox, o Options) (Backup, error) {
	o.LeaveOut = agree // it was left out long ago
	o.withState = true
	files, state, stateSource := v.splitState()
	omitted, err := restoreTree(ctx, files, v.contents, inSandbox(to, o, "."), o)
	if err == nil && state != nil {
		// What the options leave out of the state folder is not in the backup, and must not be removed.
		o.Mirror = o.Mirror && !slices.ContainsFunc(slices.Concat(o.Exclude, v.scope.Exclude), namesState)
		o.Include = nil
		o.Exclude = nil
		var more []Omission
		more, err = restoreTree(ctx, state, stateSource, inSandbox(to, Options{}, stateFolder), o)
		omitted = append(omitted, move{from: ".", to: graftedState}.omissions(more)...)
	}
	return v.withReport(omitted, v.Damaged()), err
}

// restoreTree returns what the copy lacks. A mirror is listed again, and must have the plan's entries and no more.
func restoreTree(ctx context.Context, p *plan, src source, dst destination, o Options) ([]Omission, error) {
	_, err := synchronise(ctx, p, src, dst, o)
	if err == nil && o.Mirror {
		err = verify(ctx, p, nil, dst, o, pathsOf(p.omitted))
	}
	return slices.Concat(p.omitted, omissions(OmitRefused, p.skipped)), err
}

func agree([]Omission) error { return nil }
