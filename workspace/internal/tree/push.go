package tree

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Push copies a local file, or a local folder's contents, into a sandbox. A file keeps its name if to.Path ends
// in a slash.
func (c Copier) Push(ctx context.Context, local string, to Location) (Result, error) {
	resolved, err := filepath.EvalSymlinks(local)
	if err != nil {
		return Result{}, err
	}
	info, err := os.Stat(resolved)
	if err != nil {
		return Result{}, err
	}
	if info.IsDir() {
		return c.PushFS(ctx, hostFS(resolved), to)
	}
	if !info.Mode().IsRegular() {
		return Result{}, fmt.Errorf("%q is neither a file nor a folder", local)
	}

	if strings.HasSuffix(to.Path, "/") {
		to.Path += filepath.Base(local)
	}
	p, err := planOfFile(itemFromFileInfo(path.Base(to.Path), info), c.Limits)
	if err != nil {
		return Result{}, err
	}
	src := singleFile{source: fsSource{hostFS(filepath.Dir(resolved))}, name: filepath.Base(resolved)}
	to.Path = path.Dir(to.Path)
	c.Mirror = false
	return c.sync(ctx, p, src, to.Folder())
}

// PushFS copies all of fsys into a folder in a sandbox.
func (c Copier) PushFS(ctx context.Context, fsys fs.FS, to Location) (Result, error) {
	src := fsSource{fsys}
	p := c.NewPlan()
	if err := src.scan(ctx, p); err != nil {
		return Result{}, err
	}
	return c.sync(ctx, p, src, to.Folder())
}

// PushPlan copies a finished plan's items from src into a folder in a sandbox, and adds to the plan what it leaves
// out. A mirror is then listed again, and must have the plan's entries and no others.
func (c Copier) PushPlan(ctx context.Context, p *Plan, src Source, to Location) error {
	dst := to.Folder()
	if _, err := c.sync(ctx, p, src, dst); err != nil {
		return err
	}
	if !c.Mirror {
		return nil
	}
	return c.verifyEntries(ctx, p, dst, PathsOf(p.Omitted))
}
