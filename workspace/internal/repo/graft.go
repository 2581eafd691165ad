package repo

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// graftName is the state folder's name in a backup whose root is not the Workdir, and so does not hold that folder.
// The graft is the copy under that name.
const graftName = ".sandbind-state"

var (
	intoGraft  = rename{from: ".", to: graftName}
	outOfGraft = intoGraft.reversed()
)

func isInGraft(name string) bool {
	return name == graftName || strings.HasPrefix(name, graftName+"/")
}

// partitionGraft parts items into the root's own and the graft's.
func partitionGraft(items tree.Items) (files, graft tree.Items) {
	for _, it := range items {
		if isInGraft(it.Name) {
			graft = append(graft, it)
		} else {
			files = append(files, it)
		}
	}
	return files, graft
}

func dropGraft(p *tree.Plan) {
	p.Drop(func(it tree.Item) bool { return isInGraft(it.Name) })
}

// graftState adds a sandbox's state folder to the finished plan of another root, which src reads. It returns a source
// for both.
func graftState(ctx context.Context, s providers.Sandbox, p *tree.Plan, src tree.Source) (tree.Source, error) {
	limits := p.Limits
	limits.Depth-- // for graftName
	state := tree.NewPlan(tree.Scope{}, limits)
	folder := tree.StateLocation(s).Folder()
	file, err := folder.Scan(ctx, state)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return src, nil
	case file != nil || errors.Is(err, tree.ErrOutside) || errors.Is(err, fs.ErrPermission):
		p.Omitted = append(p.Omitted, tree.Omission{Path: graftName, Reason: tree.OmitUnreadable})
		return src, nil
	case err != nil:
		return nil, err
	}
	state.Drop(func(it tree.Item) bool { return !p.Scope.CoversInState(it.Name) })
	if state.IsEmpty() {
		return src, nil
	}

	dropGraft(p) // the name is reserved
	top := tree.Item{Name: graftName, Mode: fs.ModeDir | 0o755, ModTime: time.Unix(0, 0)}
	p.Items = slices.Concat(p.Items, tree.Items{top}, intoGraft.items(state.Items))
	p.Items.Sort()
	omitted := slices.Concat(state.Omitted, tree.Omissions(tree.OmitSpecial, state.Skipped))
	p.Omitted = append(p.Omitted, intoGraft.omissions(omitted)...)
	if err := p.CheckEntries(0); err != nil {
		return nil, err
	}
	return graftedSource{files: src, graft: renamedSource{source: folder, rename: intoGraft}}, nil
}

// splitState parts a backup's tree into the root's files and the state folder's. state is nil if there is no graft.
func (b loadedBackup) splitState() (files, state *tree.Plan) {
	if b.root == "" || !b.plan.Items.HasFolder(graftName) {
		return b.plan, nil
	}
	files = new(*b.plan)
	files.Items = slices.Clone(b.plan.Items)
	files.Omitted = nil
	dropGraft(files)

	state = &tree.Plan{Items: outOfGraft.items(b.plan.Items.Inside(graftName)), Limits: b.plan.Limits}
	state.Items.Relink()
	for _, omission := range b.plan.Omitted {
		if isInGraft(omission.Path) {
			state.Omitted = append(state.Omitted, omission)
		} else {
			files.Omitted = append(files.Omitted, omission)
		}
	}
	state.Omitted = outOfGraft.omissions(state.Omitted)
	return files, state
}

// graftedSource reads the graft from one source, and all else from another.
type graftedSource struct{ files, graft tree.Source }

func (g graftedSource) Checksums(ctx context.Context, items tree.Items) (map[string]tree.Checksum, error) {
	files, graft := partitionGraft(items)
	sums, err := g.graft.Checksums(ctx, graft)
	if err != nil || len(files) == 0 {
		return sums, err
	}
	fileSums, err := g.files.Checksums(ctx, files)
	maps.Copy(sums, fileSums)
	return sums, err
}

func (g graftedSource) Read(ctx context.Context, items tree.Items, visit tree.Visitor) ([]tree.Omission, error) {
	files, graft := partitionGraft(items)
	omitted, err := g.files.Read(ctx, files, visit)
	if err != nil {
		return nil, err
	}
	graftOmitted, err := g.graft.Read(ctx, graft, visit)
	return append(omitted, graftOmitted...), err
}
