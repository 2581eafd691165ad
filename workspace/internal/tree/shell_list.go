package tree

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// scanAttempts is how often a listing is tried. find fails when a folder is removed while it is inside.
const scanAttempts = 3

var errTooManyAnswers = fmt.Errorf("%w: the sandbox answered for more names than it was asked about", ErrDamaged)

func (f *shellFolder) Scan(ctx context.Context, p *Plan) (file *Item, err error) {
	for range scanAttempts {
		attempt := p.emptyCopy()
		file, err = f.scanOnce(ctx, attempt)
		if _, scriptFailed := errors.AsType[*exitError](err); !scriptFailed {
			*p = *attempt
			break
		}
	}
	return file, err
}

func (f *shellFolder) scanOnce(ctx context.Context, p *Plan) (file *Item, err error) {
	var header listingHeader
	var top *Item
	parse := func(output recordReader) (err error) {
		header, err = output.readHeader()
		if err != nil {
			return err
		}
		p.nameMax = header.nameMax
		p.ListedAt = header.time
		f.listedAt = header.time
		p.reserved = slices.Concat(f.reservedIn(f.Path), f.reservedIn(header.realPath))
		mapped, err := output.readMappings(header)
		if err != nil {
			return err
		}
		return output.eachItem(header.user, func(it Item) error {
			it.Mapped = mapped.has(it)
			if top == nil {
				top = new(it)
				return nil
			}
			return p.Add(it)
		})
	}
	if err := f.query(ctx, nil, parse, "survey", strconv.Itoa(p.maxWalkDepth())); err != nil {
		return nil, err
	}
	switch {
	case top == nil:
		return nil, fmt.Errorf("%w: the listing is empty", ErrDamaged)
	case top.unreadable:
		return nil, fmt.Errorf("%q: %w", f.Path, fs.ErrPermission)
	case top.Mode.IsDir():
		return nil, p.Finish()
	case !top.Mode.IsRegular():
		return nil, fmt.Errorf("%q is neither a file nor a folder", f.Path)
	}
	f.Path = path.Dir(header.realPath)
	top.Name = path.Base(header.realPath)
	top.Target = ""
	return top, nil
}

func (f *shellFolder) inventory(ctx context.Context, limits Limits) (*Plan, error) {
	return Inventory(ctx, f, limits)
}

func (f *shellFolder) existing(ctx context.Context, items Items) (Items, error) {
	var found Items
	parse := func(output recordReader) error {
		return output.eachItem("", func(it Item) error {
			if len(found) == len(items) {
				return errTooManyAnswers
			}
			found = append(found, it)
			return nil
		})
	}
	err := f.query(ctx, nameList(items, anyItem), parse, "existing")
	found.Sort()
	return found, err
}

func (f *shellFolder) Checksums(ctx context.Context, files Items) (map[string]Checksum, error) {
	sums := map[string]Checksum{}
	answers := 0
	parse := func(output recordReader) error {
		return output.each(func(record string) error {
			answers++
			if answers > len(files) {
				return errTooManyAnswers
			}
			digits, name, _ := strings.Cut(record, "  ./")
			if sum, err := hex.DecodeString(digits); err == nil && len(sum) == sha256.Size {
				sums[name] = Checksum(sum)
			}
			return nil
		})
	}
	err := f.query(ctx, nameList(files, anyItem), parse, "checksums")
	return sums, err
}
