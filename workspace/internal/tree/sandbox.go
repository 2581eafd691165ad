package tree

import (
	"cmp"
	"context"
	"fmt"
	"path"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// Location is a path in a sandbox.
type Location struct {
	Sandbox providers.Sandbox
	// Root is the folder that Path must stay under. It is absolute, or relative to the sandbox's Workdir.
	Root string
	// Path is absolute, or relative to Root. If it is empty, it is the root.
	Path string
}

// StateLocation returns where a sandbox's state folder is.
func StateLocation(s providers.Sandbox) Location { return Location{Sandbox: s, Path: StateFolder} }

// RootIsWorkdir reports whether the root is the sandbox's Workdir, and so holds the state folder.
func (l Location) RootIsWorkdir() bool {
	root := path.Clean(l.Root)
	return root == "." || root == path.Clean(l.Sandbox.Workdir())
}

// SandboxFolder is a folder in a sandbox, as a source or a destination.
type SandboxFolder interface {
	Source
	destination
	// Scan fills and finishes p. If the path is a single file it returns that instead, and from then on stands for
	// the folder that holds the file.
	Scan(ctx context.Context, p *Plan) (file *Item, err error)
}

// Folder returns the folder at the location, which need not exist yet.
func (l Location) Folder() SandboxFolder {
	l.Path = cmp.Or(l.Path, ".")
	if !path.IsAbs(l.Root) {
		l.Root = path.Join(l.Sandbox.Workdir(), cmp.Or(l.Root, "."))
	}
	var memory providerkit.InMemory
	if l.Sandbox.As(&memory) {
		return &fakeFolder{Location: l, attributes: memory}
	}
	return &shellFolder{Location: l}
}

func (l Location) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(l.Root, name)
}

func (l Location) outsideError() error { return fmt.Errorf("%q is %w %q", l.Path, ErrOutside, l.Root) }

// reservedIn returns the provider's own paths that lie inside the folder dir, relative to it.
func (l Location) reservedIn(dir string) []string {
	var reserved providers.Reserved
	if !l.Sandbox.As(&reserved) {
		return nil
	}
	var names []string
	for _, abs := range reserved.ReservedPaths() {
		if name, inside := providerkit.Below(l.absolute(dir), abs); inside && name != "." {
			names = append(names, name)
		}
	}
	return names
}

// ScanFolder is [SandboxFolder.Scan] for a path that must be a folder.
func ScanFolder(ctx context.Context, f SandboxFolder, p *Plan) error {
	file, err := f.Scan(ctx, p)
	if file != nil {
		return fmt.Errorf("%q is not a folder", file.Name)
	}
	return err
}

// Inventory lists all that a folder holds, even what could not be copied. A folder that does not exist is empty.
func Inventory(ctx context.Context, f SandboxFolder, limits Limits) (*Plan, error) {
	p := newInventory(limits)
	return p, IgnoreMissing(ScanFolder(ctx, f, p))
}
