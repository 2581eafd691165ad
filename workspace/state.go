package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/providers"
)

const (
	// stateFolder is in the sandbox's Workdir. The toolkit keeps Python's variables and the services there.
	stateFolder = ".sandbind"
	// graftedState is that folder's name in a backup of another root.
	graftedState = ".sandbind-state"
)

// rootIsWorkdir reports whether the state folder is at the top of the options' root.
func rootIsWorkdir(s providers.Sandbox, o Options) bool {
	return path.Clean(o.Root) == "." || path.Clean(o.Root) == path.Clean(s.Workdir())
}

// graftState adds the state folder to the finished plan of another root, and returns a source for both.
func graftState(ctx context.Context, s providers.Sandbox, p *plan, src source) (source, error) {
	limits := p.limits
	limits.Depth--
	state := newPlan(Options{Limits: limits})
	folder := inSandbox(s, Options{}, stateFolder)
	file, err := folder.survey(ctx, state)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return src, nil
	case file != nil || errors.Is(err, ErrOutside) || errors.Is(err, fs.ErrPermission):
		p.omitted = append(p.omitted, Omission{Path: graftedState, Reason: OmitUnreadable})
		return src, nil
	case err != nil:
		return nil, err
	}
	state.drop(func(it item) bool { return !p.scope.covers(path.Join(stateFolder, it.name)) })
	if len(state.items)+len(state.omitted) == 0 {
		return src, nil
	}
	graft := move{from: ".", to: graftedState}
	p.drop(inGraft) // the name is ours
	top := item{name: graftedState, mode: fs.ModeDir | 0o755, modTime: time.Unix(0, 0)}
	p.items = slices.Concat(p.items, tree{top}, graft.tree(state.items))
	p.items.sort()
	p.omitted = slices.Concat(p.omitted, graft.omissions(state.omitted))
	p.omitted = slices.Concat(p.omitted, graft.omissions(omissions(OmitSpecial, state.skipped)))
	if len(p.items)+len(p.omitted) > p.limits.Entries {
		return nil, fmt.Errorf("%w: more than %d entries", ErrLimit, p.limits.Entries)
	}
	return grafted{src, moved{folder, graft}}, nil
}

func isGrafted(name string) bool {
	return name == graftedState || strings.HasPrefix(name, graftedState+"/")
}

func inGraft(it item) bool { return isGrafted(it.name) }

// splitState parts a saved tree into the root's files and the state folder's. state is nil unless it was grafted.
func (v saved) splitState() (files, state *plan, stateSource source) {
	if v.root == "" || !v.items.hasFolder(graftedState) {
		return v.plan, nil, nil
	}
	ungraft := move{from: graftedState, to: "."}
	files = new(*v.plan)
	files.items = slices.Clone(v.items)
	files.omitted = nil
	files.drop(inGraft)
	state = &plan{items: ungraft.tree(v.items.inside(graftedState)), limits: v.limits}
	state.items.relink()
	for _, omission := range v.omitted {
		if isGrafted(omission.Path) {
			state.omitted = append(state.omitted, omission)
		} else {
			files.omitted = append(files.omitted, omission)
		}
	}
	state.omitted = ungraft.omissions(state.omitted)
	return files, state, moved{v.contents, ungraft}
}

// grafted is a source whose state folder comes from elsewhere.
type grafted struct{ files, state source }

func partition(items tree) (files, state tree) {
	for _, it := range items {
		if inGraft(it) {
			state = append(state, it)
		} else {
			files = append(files, it)
		}
	}
	return files, state
}

func (g grafted) checksums(ctx context.Context, items tree) (map[string]checksum, error) {
	files, state := partition(items)
	sums, err := g.state.checksums(ctx, state)
	if err != nil || len(files) == 0 {
		return sums, err
	}
	more, err := g.files.checksums(ctx, files)
	maps.Copy(sums, more)
	return sums, err
}

func (g grafted) read(ctx context.Context, items tree, visit visitor) ([]Omission, error) {
	files, state := partition(items)
	omitted, err := g.files.read(ctx, files, visit)
	if err != nil {
		return nil, err
	}
	more, err := g.state.read(ctx, state, visit)
	return append(omitted, more...), err
}

// transferState copies the state folder alone, if there is one.
func transferState(ctx context.Context, from, to providers.Sandbox, o Options) error {
	if _, err := from.Stat(ctx, stateFolder); err != nil {
		return ignoreMissing(err)
	}
	src := inSandbox(from, Options{}, stateFolder)
	dst := inSandbox(to, Options{}, stateFolder)
	covered := o.scope()
	o.Include = nil
	o.Exclude = nil
	o.Mirror = !slices.ContainsFunc(covered.Exclude, namesState)
	p, err := surveyFolder(ctx, src, newPlan(o))
	if err != nil {
		return err
	}
	p.drop(func(it item) bool { return !covered.covers(path.Join(stateFolder, it.name)) })
	if len(p.items)+len(p.omitted) == 0 {
		return nil
	}
	if _, err := synchronise(ctx, p, src, dst, o); err != nil {
		return err
	}
	return verify(ctx, p, src, dst, o, pathsOf(p.omitted))
}
