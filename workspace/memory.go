package workspace

import (
	"bytes"
	"context"
	"io"
	"path"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// memoryFolder is a sandboxFolder on the fake provider, which has no shell and no links.
type memoryFolder struct {
	location
	attributes providerkit.InMemory
}

func (m *memoryFolder) path(name string) string { return path.Join(m.absolute(m.dir), name) }

func (m *memoryFolder) checkRoot() error {
	if _, inside := providerkit.Below(path.Clean(m.root), m.path(".")); !inside {
		return m.outside()
	}
	return nil
}

func memoryItem(name string, info providers.FileInfo) item {
	return item{name: name, mode: info.Mode, size: info.Size, modTime: info.ModTime}
}

func (m *memoryFolder) survey(ctx context.Context, p *plan) (*item, error) {
	if err := m.checkRoot(); err != nil {
		return nil, err
	}
	top, err := m.sandbox.Stat(ctx, m.path("."))
	if err != nil {
		return nil, err
	}
	if !top.Mode.IsDir() {
		m.dir = path.Dir(m.path("."))
		return new(memoryItem(top.Name, top)), nil
	}
	if err := m.walk(ctx, p, "."); err != nil {
		return nil, err
	}
	return nil, p.finish()
}

func (m *memoryFolder) walk(ctx context.Context, p *plan, dir string) error {
	entries, err := m.sandbox.ReadDir(ctx, m.path(dir))
	for i := 0; i < len(entries) && err == nil; i++ {
		it := memoryItem(path.Join(dir, entries[i].Name), entries[i])
		if err = p.add(it); err == nil && p.enters(it) {
			err = m.walk(ctx, p, it.name)
		}
	}
	return err
}

func (m *memoryFolder) fit(p *plan) {
	p.skipped = append(p.skipped, p.drop(item.isLink)...)
	p.items.unlink()
}

func (m *memoryFolder) inventory(ctx context.Context, limits Limits) (*plan, error) {
	return inventoryOf(ctx, m, limits)
}

func (m *memoryFolder) existing(ctx context.Context, items tree) (found tree, err error) {
	err = m.checkRoot()
	for i := 0; i < len(items) && err == nil; i++ {
		var info providers.FileInfo
		if info, err = m.sandbox.Stat(ctx, m.path(items[i].name)); err == nil {
			found = append(found, memoryItem(items[i].name, info))
		}
		err = ignoreMissing(err)
	}
	return found, err
}

func (m *memoryFolder) content(ctx context.Context, name string) ([]byte, error) {
	f, err := m.sandbox.Open(ctx, m.path(name))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(f)
}

func (m *memoryFolder) checksums(ctx context.Context, files tree) (map[string]checksum, error) {
	return sumEach(ctx, files, func(name string) (io.ReadCloser, error) { return m.sandbox.Open(ctx, m.path(name)) })
}

func (m *memoryFolder) read(ctx context.Context, items tree, visit visitor) (_ []Omission, err error) {
	for i := 0; i < len(items) && err == nil; i++ {
		var data []byte
		it := items[i]
		if it.hasContent() {
			data, err = m.content(ctx, it.name)
		}
		it.size = int64(len(data))
		if err == nil {
			err = visit(it, bytes.NewReader(data))
		} else {
			err = ignoreMissing(err)
		}
	}
	return nil, err
}

func (m *memoryFolder) write(ctx context.Context, d difference, feed func(visitor) error) error {
	var arrived tree
	contents := map[string][]byte{}
	err := feed(func(it item, content io.Reader) (err error) {
		arrived = append(arrived, it)
		if it.hasContent() {
			contents[it.name], err = io.ReadAll(content)
		}
		return err
	})
	if err == nil {
		err = m.sandbox.MkdirAll(ctx, m.path("."))
	}
	for i := 0; i < len(d.removals) && err == nil; i++ {
		err = m.sandbox.RemoveAll(ctx, m.path(d.removals[i]))
	}
	for _, it := range arrived {
		switch {
		case err != nil:
			return err
		case it.mode.IsDir():
			err = m.sandbox.MkdirAll(ctx, m.path(it.name))
		default:
			err = m.sandbox.Write(ctx, m.path(it.name), bytes.NewReader(contents[it.name]), it.mode)
		}
		if err == nil {
			err = m.attributes.SetAttributes(m.path(it.name), it.mode, it.modTime)
		}
	}
	return err
}
