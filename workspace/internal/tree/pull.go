package tree

import (
	"cmp"
	"context"
	"io"
	"path"
	"path/filepath"
	"strings"
)

// Pull copies a file, or a folder's contents, out of a sandbox. A file keeps its name if local ends in a slash.
func (c Copier) Pull(ctx context.Context, from Location, local string) (Result, error) {
	fileDir, fileName := filepath.Dir(local), filepath.Base(local)
	if strings.HasSuffix(filepath.ToSlash(local), "/") {
		fileDir, fileName = local, path.Base(from.Path)
	}
	p, src, err := c.planPull(ctx, from, fileName)
	if err != nil {
		return Result{}, err
	}
	if _, isFile := src.(singleFile); isFile {
		local = fileDir
		c.Mirror = false
	}
	dst, err := openHostFolder(local)
	if err != nil {
		return Result{}, err
	}
	defer dst.root.Close()
	return c.sync(ctx, p, src, dst)
}

// PullArchive writes a file, or a folder's contents, to w as a tar archive.
func (c Copier) PullArchive(ctx context.Context, from Location, w io.Writer) (Result, error) {
	p, src, err := c.planPull(ctx, from, "")
	if err != nil {
		return Result{}, err
	}
	return c.sync(ctx, p, src, tarDestination{w})
}

// planPull lists a folder or a file. A file gets the name fileName, unless that is empty.
func (c Copier) planPull(ctx context.Context, from Location, fileName string) (*Plan, Source, error) {
	folder := from.Folder()
	p := c.NewPlan()
	file, err := folder.Scan(ctx, p)
	if file == nil {
		return p, folder, err
	}
	src := singleFile{source: folder, name: file.Name}
	file.Name = cmp.Or(fileName, file.Name)
	p, err = planOfFile(*file, c.Limits)
	return p, src, err
}
