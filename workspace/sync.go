package workspace

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"path"
	"slices"

	"github.com/sandbind/sandbind/internal/providerkit"
)

type checksum = [sha256.Size]byte

// visitor takes one item, and the content of a regular file, which it reads to the end.
type visitor func(it item, content io.Reader) error

// source is where a tree comes from. It knows items by their origin.
type source interface {
	// checksums returns those of the named files. One that cannot be read is left out.
	checksums(ctx context.Context, names []string) (map[string]checksum, error)
	// read visits the items in order. A file's size may have changed since it was listed.
	read(ctx context.Context, items []item, visit visitor) error
}

// destination is where a tree goes.
type destination interface {
	// existing describes those of the items that are there already, without following links.
	existing(ctx context.Context, items []item) (map[string]item, error)
	checksums(ctx context.Context, names []string) (map[string]checksum, error)
	// write stores what feed gives it. No file gets its name unless feed succeeds.
	write(ctx context.Context, existing map[string]item, feed func(visitor) error) error
}

// compare returns the items that the destination lacks or has otherwise, with the folders above them.
// Files of equal size are compared by content, since times are coarse, and an embed.FS has none.
func compare(ctx context.Context, items []item, src source, dst destination) (differing []item, existing map[string]item, err error) {
	if existing, err = dst.existing(ctx, items); err != nil {
		return nil, nil, err
	}
	var names, origins []string
	for _, it := range items {
		there, found := existing[it.name]
		if found && there.mode.IsDir() != it.mode.IsDir() {
			return nil, nil, fmt.Errorf("%q is a folder at only one end", it.name)
		}
		if found && it.mode.IsRegular() && there.mode == it.mode && there.size == it.size {
			names, origins = append(names, it.name), append(origins, it.origin)
		}
	}
	var ours, theirs map[string]checksum
	if len(names) > 0 {
		if ours, err = src.checksums(ctx, origins); err != nil {
			return nil, nil, err
		}
		if theirs, err = dst.checksums(ctx, names); err != nil {
			return nil, nil, err
		}
	}
	needed := map[string]bool{}
	for _, it := range slices.Backward(items) {
		there, same := existing[it.name]
		switch sum, summed := ours[it.origin]; {
		case it.isLink():
			same = same && there.isLink() && there.target == it.target
		case it.mode.IsDir():
			same = same && there.mode == it.mode && !needed[it.name]
		default:
			same = summed && theirs[it.name] == sum
		}
		if !same {
			differing, needed[path.Dir(it.name)] = append(differing, it), true
		}
	}
	slices.Reverse(differing)
	return differing, existing, nil
}

func synchronise(ctx context.Context, p *plan, src source, dst destination, o Options) (Result, error) {
	if sandbox, ok := dst.(*remote); ok {
		p.skip(sandbox.reserved(sandbox.dir))
	}
	differing, existing, err := compare(ctx, p.items, src, dst)
	if err != nil {
		return Result{}, err
	}
	result := Result{Skipped: p.skipped, Unchanged: len(regular(p.items)) - len(regular(differing))}
	if len(differing) == 0 && len(p.items) > 0 {
		return result, nil
	}
	var progress Progress
	for _, it := range differing {
		progress.TotalBytes += it.size
	}
	err = dst.write(ctx, existing, func(store visitor) error {
		return src.read(ctx, differing, func(it item, content io.Reader) error {
			switch {
			case ctx.Err() != nil:
				return ctx.Err()
			case !it.mode.IsRegular():
				return store(it, nil)
			case it.size > o.Limits.Bytes-result.Bytes:
				return fmt.Errorf("%w: more than %d bytes, at %q", ErrLimit, o.Limits.Bytes, it.name)
			}
			result.Files, result.Bytes, progress.Path = result.Files+1, result.Bytes+it.size, it.name
			return store(it, providerkit.ReaderFunc(func(buf []byte) (int, error) {
				n, err := content.Read(buf)
				if progress.Bytes += int64(n); n > 0 && o.Progress != nil {
					o.Progress(progress)
				}
				return n, err
			}))
		})
	})
	return result, err
}

func regular(items []item) []item {
	return slices.DeleteFunc(slices.Clone(items), func(it item) bool { return !it.mode.IsRegular() })
}

func sumOf(content io.Reader, buf []byte) (checksum, error) {
	hash := sha256.New()
	_, err := io.CopyBuffer(hash, struct{ io.Reader }{content}, buf)
	return checksum(hash.Sum(nil)), err
}

const bufferSize = 256 << 10
