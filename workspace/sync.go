package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace/internal/packs"
)

type checksum = [sha256.Size]byte

// visitor takes one item, and if it has content, that, which it reads to the end.
type visitor func(it item, content io.Reader) error

type summer interface {
	// checksums returns those of the files, by name. One that cannot be read is left out.
	checksums(ctx context.Context, files tree) (map[string]checksum, error)
}

// source is where a tree comes from.
type source interface {
	summer
	// read visits the items, each folder before what it holds, and each file before the hard links to it.
	// A file's size may have changed since it was listed. One that is neither visited nor omitted was deleted.
	read(ctx context.Context, items tree, visit visitor) ([]Omission, error)
}

// destination is where a tree goes.
type destination interface {
	summer
	// fit takes out of a plan what cannot go there.
	fit(p *plan)
	// existing describes those of the items that are there already, without following links.
	existing(ctx context.Context, items tree) (tree, error)
	// inventory lists all that is there.
	inventory(ctx context.Context, limits Limits) (*plan, error)
	// write stores what feed gives it. Nothing is removed, and no file gets its name, unless feed succeeds.
	write(ctx context.Context, d difference, feed func(visitor) error) error
}

// synchronise sends what differs. Afterwards p.omitted has all that was left out.
func synchronise(ctx context.Context, p *plan, src source, dst destination, o Options) (Result, error) {
	before := len(p.skipped)
	dst.fit(p)
	if o.newSandbox {
		p.omitted = append(p.omitted, omissions(OmitRefused, p.skipped[before:])...)
		p.skipped = p.skipped[:before]
	}
	if err := admit(p, o); err != nil {
		return Result{}, err
	}
	d, err := compare(ctx, p, src, dst, o)
	refused := omissions(OmitRefused, d.refused)
	if err := cmp.Or(err, o.ask(refused)); err != nil {
		return Result{}, err
	}
	p.omitted = append(p.omitted, refused...)
	var result Result
	if len(d.items)+len(d.removals) > 0 || len(p.items) == 0 {
		err = pastDiskLimit(ctx, dst, p.items, o, func() error {
			return dst.write(ctx, d, func(store visitor) (err error) {
				result, err = fetch(ctx, p, inPackOrder(d.items), src, o, store)
				return err
			})
		})
	}
	result.Unchanged = p.items.countFiles() - d.items.countFiles()
	result.Removed = d.removed
	result.Skipped = p.skipped
	result.Omitted = p.omitted
	return result, err
}

// pastDiskLimit lets write fill a new sandbox beyond its disk limit, since its user can delete nothing until it has.
func pastDiskLimit(ctx context.Context, dst destination, items tree, o Options, write func() error) error {
	var limiter providers.DiskLimiter
	if to, isRemote := dst.(*remote); !o.newSandbox || !isRemote || !to.sandbox.As(&limiter) {
		return write()
	}
	const block = 4096
	var size int64
	for _, it := range items {
		size += min(it.size, limiter.DiskLimit()) + block
	}
	if size < limiter.DiskLimit()/2 {
		return write()
	}
	return limiter.Overfill(ctx, write)
}

// admit applies the limit on bytes, and asks about all that the plan must leave out.
func admit(p *plan, o Options) error {
	if err := p.limitBytes(); err != nil {
		return err
	}
	return o.ask(p.omitted)
}

// fetch reads some of a plan's items within the limits, and adds to the plan's omissions.
func fetch(ctx context.Context, p *plan, items tree, src source, o Options, store visitor) (result Result, err error) {
	var progress Progress
	for _, it := range items {
		if it.hasContent() {
			progress.TotalBytes += it.size
		}
	}
	omitted, err := src.read(ctx, items, func(it item, content io.Reader) error {
		if it.mode.IsRegular() {
			result.Files++
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case !it.hasContent():
			return store(it, nil)
		case it.size > o.Limits.Bytes-result.Bytes:
			return fmt.Errorf("%w: more than %d bytes, at %q", ErrLimit, o.Limits.Bytes, it.name)
		}
		result.Bytes = result.Bytes + it.size
		progress.Path = it.name
		return store(it, providerkit.ReaderFunc(func(buf []byte) (int, error) {
			n, err := content.Read(buf)
			progress.Bytes += int64(n)
			if n > 0 && o.Progress != nil {
				o.Progress(progress)
			}
			return n, cmp.Or(err, ctx.Err())
		}))
	})
	if err != nil {
		return result, err
	}
	p.omitted = append(p.omitted, omitted...)
	return result, o.ask(omitted)
}

// renamed is a source of one file, which has another name there.
type renamed struct {
	source
	origin string
}

func (r renamed) atOrigin(files tree) tree {
	file := files[0]
	file.name = r.origin
	return tree{file}
}

func (r renamed) checksums(ctx context.Context, files tree) (map[string]checksum, error) {
	sums, err := r.source.checksums(ctx, r.atOrigin(files))
	if sum, ok := sums[r.origin]; ok {
		return map[string]checksum{files[0].name: sum}, err
	}
	return nil, err
}

func (r renamed) read(ctx context.Context, files tree, visit visitor) ([]Omission, error) {
	if len(files) == 0 {
		return nil, nil
	}
	found := false
	omitted, err := r.source.read(ctx, r.atOrigin(files), func(it item, content io.Reader) error {
		it.name = files[0].name
		found = true
		return visit(it, content)
	})
	if err == nil && !found && len(omitted) == 0 {
		err = fmt.Errorf("%q: %w", r.origin, fs.ErrNotExist)
	}
	return omitted, err
}

func sumOf(content io.Reader, buf []byte) (checksum, error) {
	hash := sha256.New()
	_, err := io.CopyBuffer(hash, struct{ io.Reader }{content}, buf)
	return checksum(hash.Sum(nil)), err
}

// sumEach returns the checksums of the files that can be opened and read.
func sumEach(ctx context.Context, files tree, open func(name string) (io.ReadCloser, error)) (map[string]checksum, error) {
	sums := map[string]checksum{}
	buf := make([]byte, bufferSize)
	for _, it := range files {
		if f, err := open(it.name); err == nil {
			if sum, err := sumOf(f, buf); err == nil {
				sums[it.name] = sum
			}
			_ = f.Close()
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	return sums, nil
}

const bufferSize = 256 << 10

// eachExtent reads a file of a known size in blocks of len(buf), and passes on those that are not all zeros.
func eachExtent(it item, content io.Reader, buf []byte, take func(offset int64, data []byte) error) error {
	for offset := int64(0); offset < it.size; offset += int64(len(buf)) {
		block := buf[:min(int64(len(buf)), it.size-offset)]
		if _, err := io.ReadFull(content, block); err != nil {
			return fmt.Errorf("reading %q: %w", it.name, err)
		}
		if packs.AllZeros(block) {
			continue
		}
		if err := take(offset, block); err != nil {
			return err
		}
	}
	return nil
}
