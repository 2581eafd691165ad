package workspace

import (
	"context"
	"io"
	"path"
	"strings"
)

// move renames what is in one folder to be in another.
type move struct{ from, to string }

func (m move) back() move { return move{m.to, m.from} }

func (m move) name(name string) string {
	if m.from != "." {
		name = strings.TrimPrefix(name, m.from)
	}
	return path.Join(m.to, name)
}

func (m move) item(it item) item {
	it.name = m.name(it.name)
	if it.isHardLink() {
		it.target = m.name(it.target)
	}
	return it
}

func (m move) tree(items tree) (renamed tree) {
	for _, it := range items {
		renamed = append(renamed, m.item(it))
	}
	return renamed
}

func (m move) omissions(omitted []Omission) (renamed []Omission) {
	for _, omission := range omitted {
		renamed = append(renamed, Omission{Path: m.name(omission.Path), Reason: omission.Reason})
	}
	return renamed
}

// moved shows a source's items under other names.
type moved struct {
	source source
	move   move
}

func (m moved) checksums(ctx context.Context, files tree) (map[string]checksum, error) {
	renamed := map[string]checksum{}
	if len(files) == 0 {
		return renamed, nil
	}
	sums, err := m.source.checksums(ctx, m.move.back().tree(files))
	for name, sum := range sums {
		renamed[m.move.name(name)] = sum
	}
	return renamed, err
}

func (m moved) read(ctx context.Context, items tree, visit visitor) ([]Omission, error) {
	omitted, err := m.source.read(ctx, m.move.back().tree(items), func(it item, content io.Reader) error {
		return visit(m.move.item(it), content)
	})
	return m.move.omissions(omitted), err
}
