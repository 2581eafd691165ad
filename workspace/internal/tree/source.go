package tree

import (
	"context"
	"fmt"
	"io"
	"io/fs"
)

// Visitor takes one item. If the item has content, the visitor reads that to its end.
type Visitor func(it Item, content io.Reader) error

// Source is where a tree comes from.
type Source interface {
	Checksummer
	// Read visits the items, each folder before what it holds, and each file before the hard links to it.
	// A file's size may have changed since it was listed. One that is neither visited nor omitted was deleted.
	Read(ctx context.Context, items Items, visit Visitor) ([]Omission, error)
}

// Orderer is a [Source] that reads faster in another order than the tree's.
type Orderer interface {
	// ReadOrder returns the items in the best order that [Source.Read] allows. It leaves its argument as it is.
	ReadOrder(items Items) []Item
}

// ReadOrder returns the items in the order in which src reads them fastest.
func ReadOrder(src Source, items Items) []Item {
	if orderer, ok := src.(Orderer); ok {
		return orderer.ReadOrder(items)
	}
	return items
}

// destination is where a tree goes.
type destination interface {
	Checksummer
	// adapt takes out of a plan what cannot go there.
	adapt(p *Plan)
	// existing describes those of the items that are there already, without following links.
	existing(ctx context.Context, items Items) (Items, error)
	// inventory lists all that is there.
	inventory(ctx context.Context, limits Limits) (*Plan, error)
	// write stores what feed gives it. Nothing is removed, and no file gets its name, unless feed succeeds.
	write(ctx context.Context, d diff, feed func(Visitor) error) error
}

// singleFile is a source of one file, which may have another name in the plan than at the source.
type singleFile struct {
	source Source
	name   string // at the source
}

func (s singleFile) atSource(file Item) Items {
	file.Name = s.name
	return Items{file}
}

func (s singleFile) Checksums(ctx context.Context, files Items) (map[string]Checksum, error) {
	sums, err := s.source.Checksums(ctx, s.atSource(files[0]))
	if sum, ok := sums[s.name]; ok {
		return map[string]Checksum{files[0].Name: sum}, err
	}
	return nil, err
}

func (s singleFile) Read(ctx context.Context, files Items, visit Visitor) ([]Omission, error) {
	if len(files) == 0 {
		return nil, nil
	}
	found := false
	omitted, err := s.source.Read(ctx, s.atSource(files[0]), func(it Item, content io.Reader) error {
		found = true
		it.Name = files[0].Name
		return visit(it, content)
	})
	if err == nil && !found && len(omitted) == 0 {
		return nil, fmt.Errorf("%q: %w", s.name, fs.ErrNotExist)
	}
	return omitted, err
}
