package workspace

import (
	"cmp"
	"context"
	"fmt"
	"path"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// sandboxFolder is a folder in a sandbox, as a source or a destination.
type sandboxFolder interface {
	source
	destination
	// survey fills p with the tree. If the path is a single file it returns that instead, and becomes its folder.
	survey(ctx context.Context, p *plan) (file *item, err error)
}

// location is where a sandboxFolder is: dir is absolute or relative to root.
type location struct {
	sandbox   providers.Sandbox
	root, dir string
}

func inSandbox(s providers.Sandbox, o Options, dir string) sandboxFolder {
	at := location{sandbox: s, root: cmp.Or(o.Root, "."), dir: cmp.Or(dir, ".")}
	if !path.IsAbs(at.root) {
		at.root = path.Join(s.Workdir(), at.root)
	}
	var memory providerkit.InMemory
	if s.As(&memory) {
		return &memoryFolder{at, memory}
	}
	return &remote{at}
}

func (l location) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(l.root, name)
}

func (l location) outside() error { return fmt.Errorf("%q is %w %q", l.dir, ErrOutside, l.root) }

// reserved returns the provider's own paths that lie inside the folder dir, relative to it.
func (l location) reserved(dir string) (names []string) {
	var own providers.Reserved
	if !l.sandbox.As(&own) {
		return nil
	}
	for _, abs := range own.ReservedPaths() {
		if name, inside := providerkit.Below(l.absolute(dir), abs); inside && name != "." {
			names = append(names, name)
		}
	}
	return names
}

// surveyFolder is survey for a path that must be a folder.
func surveyFolder(ctx context.Context, f sandboxFolder, p *plan) (*plan, error) {
	file, err := f.survey(ctx, p)
	if file != nil {
		return nil, fmt.Errorf("%q is not a folder", file.name)
	}
	return p, err
}

// inventoryOf lists a folder, which is empty if it is yet to be made.
func inventoryOf(ctx context.Context, f sandboxFolder, limits Limits) (*plan, error) {
	p, err := surveyFolder(ctx, f, newInventory(limits))
	return p, ignoreMissing(err)
}
