package tree

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// fakeFolder is a [SandboxFolder] on the fake provider, which has no shell and no links.
type fakeFolder struct {
	Location
	attributes providerkit.InMemory
}

func (f *fakeFolder) path(name string) string { return path.Join(f.absolute(f.Path), name) }

func (f *fakeFolder) checkRoot() error {
	if _, inside := providerkit.Below(path.Clean(f.Root), f.path(".")); !inside {
		return f.outsideError()
	}
	return nil
}

func fakeItem(name string, info providers.FileInfo) Item {
	return Item{Name: name, Mode: info.Mode, Size: info.Size, ModTime: info.ModTime}
}

func (f *fakeFolder) Scan(ctx context.Context, p *Plan) (*Item, error) {
	if err := f.checkRoot(); err != nil {
		return nil, err
	}
	top, err := f.Sandbox.Stat(ctx, f.path("."))
	if err != nil {
		return nil, err
	}
	if !top.Mode.IsDir() {
		f.Path = path.Dir(f.path("."))
		return new(fakeItem(top.Name, top)), nil
	}
	if err := f.walk(ctx, p, "."); err != nil {
		return nil, err
	}
	return nil, p.Finish()
}

func (f *fakeFolder) walk(ctx context.Context, p *Plan, dir string) error {
	entries, err := f.Sandbox.ReadDir(ctx, f.path(dir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		it := fakeItem(path.Join(dir, entry.Name), entry)
		if err := p.Add(it); err != nil {
			return err
		}
		if !p.shouldEnter(it) {
			continue
		}
		if err := f.walk(ctx, p, it.Name); err != nil {
			return err
		}
	}
	return nil
}

func (f *fakeFolder) adapt(p *Plan) {
	p.skip(Item.IsSymlink)
	p.Items.Unlink()
}

func (f *fakeFolder) inventory(ctx context.Context, limits Limits) (*Plan, error) {
	return Inventory(ctx, f, limits)
}

func (f *fakeFolder) existing(ctx context.Context, items Items) (Items, error) {
	if err := f.checkRoot(); err != nil {
		return nil, err
	}
	var found Items
	for _, it := range items {
		info, err := f.Sandbox.Stat(ctx, f.path(it.Name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		found = append(found, fakeItem(it.Name, info))
	}
	return found, nil
}

func (f *fakeFolder) Checksums(ctx context.Context, files Items) (map[string]Checksum, error) {
	open := func(name string) (io.ReadCloser, error) { return f.Sandbox.Open(ctx, f.path(name)) }
	return checksumEach(ctx, files, open)
}

func (f *fakeFolder) Read(ctx context.Context, items Items, visit Visitor) ([]Omission, error) {
	for _, it := range items {
		data, err := f.contentOf(ctx, it)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		it.Size = int64(len(data))
		if err := visit(it, bytes.NewReader(data)); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (f *fakeFolder) contentOf(ctx context.Context, it Item) ([]byte, error) {
	if !it.HasContent() {
		return nil, nil
	}
	file, err := f.Sandbox.Open(ctx, f.path(it.Name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

func (f *fakeFolder) write(ctx context.Context, d diff, feed func(Visitor) error) error {
	var arrived Items
	contents := map[string][]byte{}
	err := feed(func(it Item, content io.Reader) (err error) {
		arrived = append(arrived, it)
		if it.HasContent() {
			contents[it.Name], err = io.ReadAll(content)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := f.Sandbox.MkdirAll(ctx, f.path(".")); err != nil {
		return err
	}
	for _, name := range d.removals {
		if err := f.Sandbox.RemoveAll(ctx, f.path(name)); err != nil {
			return err
		}
	}
	for _, it := range arrived {
		if err := f.create(ctx, it, contents[it.Name]); err != nil {
			return err
		}
	}
	return nil
}

func (f *fakeFolder) create(ctx context.Context, it Item, content []byte) (err error) {
	name := f.path(it.Name)
	if it.Mode.IsDir() {
		err = f.Sandbox.MkdirAll(ctx, name)
	} else {
		err = f.Sandbox.Write(ctx, name, bytes.NewReader(content), it.Mode)
	}
	if err != nil {
		return err
	}
	return f.attributes.SetAttributes(name, it.Mode, it.ModTime)
}
