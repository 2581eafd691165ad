package inputs

import (
	"cmp"
	"context"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// update brings one copy up to date.
type update struct {
	Input
	lease *lifecycle.Lease
	// theirs is nil if the sandbox has no copy.
	theirs *wire.Sums
	// isTouched means that code has changed the copy.
	isTouched bool

	// mended has the paths that the sandbox's code has touched.
	added, changed, removed, mended []string
	skipped                         []error
}

func (u *update) run(ctx context.Context) error {
	files, err := u.list(ctx)
	if err != nil {
		return err
	}
	commit := wire.Commit{Name: u.Name, Version: u.versionDigest(), Stage: random.Hex(8)}
	if u.theirs == nil {
		for _, f := range files {
			u.added = append(u.added, f.path)
		}
	} else {
		files, commit.Remove, err = u.compare(ctx, files)
		if isSame := len(files)+len(commit.Remove) == 0; err != nil || isSame && commit.Version == "" {
			return err
		}
	}
	commit.Staged, err = u.stage(ctx, commit.Stage, files)
	if err != nil {
		_ = guest.CleanUp(ctx, u.lease, wire.DropStage, commit.Stage) // Otherwise the next turn drops it.
		return err
	}
	_, err = guest.Do(ctx, u.lease, wire.CommitInput, commit, guest.Options{})
	return err
}

// compare returns the files to send, and the paths to remove.
func (u *update) compare(ctx context.Context, files []file) (send []file, remove []string, _ error) {
	ours := make(map[string]string, len(files))
	source := newReader(u.FS)
	for _, f := range files {
		digest, err := source.copy(ctx, io.Discard, f)
		if err != nil {
			return nil, nil, err
		}
		ours[f.path] = digest
	}
	differing := wire.InputBuckets{Name: u.Name}
	for bucket, sum := range wire.SumsOf(ours) {
		if sum != u.theirs[bucket] {
			differing.Buckets = append(differing.Buckets, bucket)
		}
	}
	if len(differing.Buckets) == 0 {
		return nil, nil, nil
	}
	theirs, err := guest.Do(ctx, u.lease, wire.ListInput, differing, guest.Options{})
	if err != nil {
		return nil, nil, err
	}

	for _, f := range files {
		digest, isThere := theirs[f.path]
		delete(theirs, f.path)
		switch {
		case digest == ours[f.path] || !slices.Contains(differing.Buckets, wire.BucketOf(f.path)):
			continue
		case !isThere:
			u.added = append(u.added, f.path)
		case digest == "":
			u.mended = append(u.mended, f.path)
		default:
			u.changed = append(u.changed, f.path)
		}
		send = append(send, f)
	}
	for name, digest := range theirs {
		remove = append(remove, name)
		if digest == "" {
			u.mended = append(u.mended, name)
		} else {
			u.removed = append(u.removed, name)
		}
	}
	return send, remove, nil
}

// stage sends files, and returns the digests of what it has read.
func (u *update) stage(ctx context.Context, stage string, files []file) (map[string]string, error) {
	sending, ctx := errgroup.WithContext(ctx)
	sending.SetLimit(2)
	b := &batcher{size: 8 << 20} // Where each batch is a command, they are few.
	if u.lease.As(new(providers.Duplex)) {
		b.size = 512 << 10
	}
	b.send = func(parts []wire.Part, body []byte) {
		sending.Go(func() error {
			_, err := guest.Do(
				ctx,
				u.lease,
				wire.StageInput,
				wire.Parts{Stage: stage, Parts: parts},
				guest.Options{Body: body},
			)
			return err
		})
	}

	digests := make(map[string]string, len(files))
	source := newReader(u.FS)
	for _, f := range files {
		b.begin(wire.Part{Path: f.path})
		digest, err := source.copy(ctx, b, f)
		if err != nil {
			return nil, cmp.Or(sending.Wait(), err)
		}
		digests[f.path] = digest
	}
	b.flush()
	return digests, sending.Wait()
}

// maxParts keeps a batch of small files within the limit on a request.
const maxParts = 1000

// batcher cuts files into batches of about one size.
type batcher struct {
	size  int
	send  func(parts []wire.Part, body []byte)
	parts []wire.Part
	body  []byte
}

// begin has later writes go to a part.
func (b *batcher) begin(part wire.Part) {
	if len(b.body) >= b.size || len(b.parts) == maxParts {
		b.flush()
	}
	b.parts = append(b.parts, part)
}

func (b *batcher) Write(data []byte) (int, error) {
	if len(b.body) >= b.size {
		last := b.parts[len(b.parts)-1]
		b.begin(wire.Part{Path: last.Path, Offset: last.Offset + int64(last.Size)})
	}
	b.parts[len(b.parts)-1].Size += len(data)
	b.body = append(b.body, data...)
	return len(data), nil
}

func (b *batcher) flush() {
	if len(b.parts) > 0 {
		b.send(b.parts, b.body)
	}
	b.parts = nil
	b.body = make([]byte, 0, len(b.body))
}
