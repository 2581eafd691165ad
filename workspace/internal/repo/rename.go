package repo

import (
	"context"
	"io"
	"path"
	"strings"

	"github.com/sandbind/sandbind/workspace/internal/tree"
)

// rename maps the names in one folder to the same names in another.
type rename struct{ from, to string }

func (r rename) reversed() rename { return rename{from: r.to, to: r.from} }

func (r rename) name(name string) string {
	if r.from != "." {
		name = strings.TrimPrefix(name, r.from)
	}
	return path.Join(r.to, name)
}

func (r rename) item(it tree.Item) tree.Item {
	it.Name = r.name(it.Name)
	if it.IsHardLink() {
		it.Target = r.name(it.Target)
	}
	return it
}

func (r rename) items(items tree.Items) tree.Items {
	var renamed tree.Items
	for _, it := range items {
		renamed = append(renamed, r.item(it))
	}
	return renamed
}

func (r rename) omissions(omitted []tree.Omission) []tree.Omission {
	var renamed []tree.Omission
	for _, omission := range omitted {
		omission.Path = r.name(omission.Path)
		renamed = append(renamed, omission)
	}
	return renamed
}

// renamedSource shows a source's items under other names.
type renamedSource struct {
	source tree.Source
	rename rename // from the source's names
}

func (s renamedSource) atSource(items tree.Items) tree.Items { return s.rename.reversed().items(items) }

func (s renamedSource) Checksums(ctx context.Context, files tree.Items) (map[string]tree.Checksum, error) {
	renamed := map[string]tree.Checksum{}
	if len(files) == 0 {
		return renamed, nil
	}
	sums, err := s.source.Checksums(ctx, s.atSource(files))
	for name, sum := range sums {
		renamed[s.rename.name(name)] = sum
	}
	return renamed, err
}

func (s renamedSource) ReadOrder(items tree.Items) []tree.Item {
	return s.rename.items(tree.ReadOrder(s.source, s.atSource(items)))
}

func (s renamedSource) Read(ctx context.Context, items tree.Items, visit tree.Visitor) ([]tree.Omission, error) {
	omitted, err := s.source.Read(ctx, s.atSource(items), func(it tree.Item, content io.Reader) error {
		return visit(s.rename.item(it), content)
	})
	return s.rename.omissions(omitted), err
}
