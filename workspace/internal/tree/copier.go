package tree

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// Copier transfers trees. Call [Copier.WithDefaults] before any other method.
type Copier struct {
	Scope  Scope
	Limits Limits
	// Mirror makes the destination the same as the source, where otherwise nothing is removed.
	Mirror bool
	// NewSandbox means that the destination has nothing of a user's, and must be filled whatever it holds.
	NewSandbox bool
	// Progress, if set, is called as contents are sent.
	Progress func(Progress)
	// LeaveOut is asked about files that cannot be copied whole: see [Copier.Approve].
	LeaveOut func([]Omission) error
}

// Progress tells how far a transfer has come.
type Progress struct {
	Path              string // the file being sent
	Bytes, TotalBytes int64
}

// Result tells what a transfer did.
type Result struct {
	// Files and Bytes count the regular files that were sent, and Unchanged those that did not need to be.
	Files     int
	Bytes     int64
	Unchanged int
	// Skipped lists pipes, sockets and devices, and what the destination cannot safely take.
	Skipped []string
	// Omitted lists what LeaveOut agreed to.
	Omitted []Omission
	// Removed counts the files, folders and links that a mirror removed.
	Removed int
}

// WithDefaults checks the limits and the patterns, and returns a copier whose zero limits are filled in.
func (c Copier) WithDefaults() (Copier, error) {
	limits, err := c.Limits.withDefaults()
	if err != nil {
		return c, err
	}
	c.Limits = limits
	return c, c.Scope.validate()
}

// NewPlan returns an empty plan with the copier's scope and limits.
func (c Copier) NewPlan() *Plan { return NewPlan(c.Scope, c.Limits) }

// Admit applies the limit on bytes to a finished plan, and asks for approval of all that it omits.
func (c Copier) Admit(p *Plan) error {
	if err := p.LimitBytes(); err != nil {
		return err
	}
	return c.Approve(p.Omitted)
}

// sync sends what differs between a finished plan and the destination. Afterwards p.Omitted has all that was left out.
func (c Copier) sync(ctx context.Context, p *Plan, src Source, dst destination) (Result, error) {
	skippedBefore := len(p.Skipped)
	dst.adapt(p)
	if c.NewSandbox {
		p.Omitted = append(p.Omitted, Omissions(OmitRefused, p.Skipped[skippedBefore:])...)
		p.Skipped = p.Skipped[:skippedBefore]
	}
	if err := c.Admit(p); err != nil {
		return Result{}, err
	}

	d, err := c.compare(ctx, p, src, dst)
	if err != nil {
		return Result{}, err
	}
	refused := Omissions(OmitRefused, d.refused)
	if err := c.Approve(refused); err != nil {
		return Result{}, err
	}
	p.Omitted = append(p.Omitted, refused...)

	var result Result
	// An empty tree is written too, which makes the destination.
	if len(d.items)+len(d.removals) > 0 || len(p.Items) == 0 {
		result, err = c.send(ctx, p, d, src, dst)
	}
	result.Unchanged = p.Items.countFiles() - d.items.countFiles()
	result.Removed = d.removedCount
	result.Skipped = p.Skipped
	result.Omitted = p.Omitted
	return result, err
}

// send applies a diff to the destination.
func (c Copier) send(ctx context.Context, p *Plan, d diff, src Source, dst destination) (Result, error) {
	var result Result
	feed := func(store Visitor) (err error) {
		result, err = c.Fetch(ctx, p, ReadOrder(src, d.items), src, store)
		return err
	}
	write := func() error { return dst.write(ctx, d, feed) }

	var err error
	if limiter := diskLimiterOf(dst); c.NewSandbox && limiter != nil && mayExceedDisk(p.Items, limiter) {
		// A new sandbox is filled even beyond its disk limit, since its user can delete nothing until then.
		err = limiter.Overfill(ctx, write)
	} else {
		err = write()
	}
	return result, err
}

// diskLimiterOf returns nil unless dst is in a sandbox with a disk limit.
func diskLimiterOf(dst destination) providers.DiskLimiter {
	var limiter providers.DiskLimiter
	if folder, ok := dst.(*shellFolder); ok && folder.Sandbox.As(&limiter) {
		return limiter
	}
	return nil
}

// mayExceedDisk reports whether the items take half of the disk limit or more.
func mayExceedDisk(items Items, limiter providers.DiskLimiter) bool {
	const blockSize = 4096
	var size int64
	for _, it := range items {
		size += min(it.Size, limiter.DiskLimit()) + blockSize
	}
	return size >= limiter.DiskLimit()/2
}

// Fetch reads some of a plan's items from src, within the limit on bytes, and passes them to store. It adds what
// could not be read whole to the plan's omissions, and asks for approval of that.
func (c Copier) Fetch(ctx context.Context, p *Plan, items Items, src Source, store Visitor) (Result, error) {
	var result Result
	var progress Progress
	for _, it := range items {
		if it.HasContent() {
			progress.TotalBytes += it.Size
		}
	}
	omitted, err := src.Read(ctx, items, func(it Item, content io.Reader) error {
		if it.Mode.IsRegular() {
			result.Files++
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case !it.HasContent():
			return store(it, nil)
		case it.Size > c.Limits.Bytes-result.Bytes:
			return fmt.Errorf("%w: more than %d bytes, at %q", ErrLimit, c.Limits.Bytes, it.Name)
		}
		result.Bytes += it.Size
		progress.Path = it.Name
		return store(it, c.withProgress(ctx, content, &progress))
	})
	if err != nil {
		return result, err
	}
	p.Omitted = append(p.Omitted, omitted...)
	return result, c.Approve(omitted)
}

// withProgress returns a reader that reports each read of content, and fails once ctx has ended.
func (c Copier) withProgress(ctx context.Context, content io.Reader, progress *Progress) io.Reader {
	return providerkit.ReaderFunc(func(buf []byte) (int, error) {
		n, err := content.Read(buf)
		progress.Bytes += int64(n)
		if n > 0 && c.Progress != nil {
			c.Progress(*progress)
		}
		return n, cmp.Or(err, ctx.Err())
	})
}
