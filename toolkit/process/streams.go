package process

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"math"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/providers"
)

const (
	// maxRead is the most that one [Output] holds, and maxFeed the most input that one request does.
	maxRead   = 1 << 20
	maxFeed   = 512 << 10
	maxOffset = 1 << 60
	// longestWait is how long one request waits for something to happen.
	longestWait = 20 * time.Second
)

// Output is a stretch of what a process wrote. Its stdout and stderr are one stream, in order. It may begin or end
// within a character.
type Output struct {
	// Dropped is how many bytes before Data, from the offset that was asked for, are no longer kept.
	Dropped int64
	Data    []byte
	// Next is the offset to read from next.
	Next int64
	// Status is from just before Data was read.
	Status Status
}

// Done reports whether the process has ended, and no output is left after this.
func (o Output) Done() bool { return o.Status.State.Ended() && o.Next >= o.Status.OutputSize }

// Read returns up to 1 MiB of a process's output from an offset, and does not wait for more.
func Read(ctx context.Context, s providers.Sandbox, name string, offset int64) (Output, error) {
	return read(ctx, s, name, wire.Read{Offset: offset, Limit: maxRead})
}

// Follow yields a process's output from an offset as it is written, until one that is [Output.Done] or an error.
// Breaking off, or the end of ctx, leaves the process running.
func Follow(ctx context.Context, s providers.Sandbox, name string, offset int64) iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		for name, offset := name, offset; ; {
			out, err := read(ctx, s, name, wire.Read{Offset: offset, Limit: maxRead, Wait: longestWait})
			if err == nil && out.Next == offset && out.Status.OutputSize > offset {
				// Something has removed the rest.
				out.Dropped = out.Status.OutputSize - offset
				out.Next = out.Status.OutputSize
			}
			if err != nil || out.Done() {
				yield(out, err)
				return
			}
			if out.Next > offset && !yield(out, nil) {
				return
			}
			name, offset = cmp.Or(out.Status.Ref, name), out.Next
		}
	}
}

func read(ctx context.Context, s providers.Sandbox, name string, request wire.Read) (Output, error) {
	out := Output{Next: request.Offset}
	if request.Offset < 0 || request.Offset > maxOffset {
		return out, invalid("%d is not an offset", request.Offset)
	}
	p, err := find(s, name)
	if err != nil {
		return out, err
	}
	if p.isElsewhere {
		out.Status = p.lost()
		return out, nil
	}
	request.Ref = p.Ref
	take := func(offset int64, data []byte) error {
		if out.Data == nil && offset > out.Next {
			out.Dropped = offset - out.Next
			out.Next = offset
		}
		if offset == out.Next {
			out.Data = append(out.Data, data...)
			out.Next += int64(len(data))
		}
		return nil
	}
	opts := guest.Options{Output: take, MaxOutput: 2 * int64(request.Limit)} // A second try may send more.
	said, err := guest.Do(ctx, s, wire.ReadProcess, request, opts)
	if err != nil {
		return Output{Next: request.Offset}, p.explain(err)
	}
	out.Status, err = p.status(s, said, nil)
	return out, err
}

// Write sends r to the stdin of a process that was started with [Spec.Input]. It waits while over 64 KiB of
// that is unread.
func Write(ctx context.Context, s providers.Sandbox, name string, r io.Reader) error {
	if r == nil {
		return invalid("the reader is nil")
	}
	p, err := find(s, name)
	if err != nil {
		return err
	}
	if p.isElsewhere {
		return p.explain(ErrInputClosed)
	}
	// A read of the caller's that blocks is abandoned when ctx ends.
	input, copied := io.Pipe()
	defer input.Close()
	defer context.AfterFunc(ctx, func() { _ = copied.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := io.CopyBuffer(copied, r, make([]byte, maxFeed))
		_ = copied.CloseWithError(err) // It never fails.
	}()

	const forEver = 1000 * time.Hour
	buffer := make([]byte, maxFeed)
	for isFirst := true; ; isFirst = false {
		n, readErr := input.Read(buffer)
		if n > 0 || isFirst && errors.Is(readErr, io.EOF) {
			feed := wire.Feed{Ref: p.Ref, Data: buffer[:n]}
			if _, err := guest.Do(ctx, s, wire.FeedProcess, feed, guest.Options{Wait: forEver}); err != nil {
				return p.explain(err)
			}
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if readErr != nil {
			return p.explain(readErr)
		}
	}
}

// CloseInput ends a process's stdin, once it has read what was written.
func CloseInput(ctx context.Context, s providers.Sandbox, name string) error {
	p, err := find(s, name)
	if err != nil || p.isElsewhere {
		return err
	}
	_, err = ask(ctx, s, wire.FeedProcess, wire.Feed{Ref: p.Ref, Close: true})
	return p.explain(err)
}

// Resize changes the size of the terminal of a process that was started with [Spec.Terminal].
func Resize(ctx context.Context, s providers.Sandbox, name string, rows, columns int) error {
	if min(rows, columns) < 1 || max(rows, columns) > math.MaxUint16 {
		return invalid("a terminal has 1 to 65,535 rows and columns")
	}
	p, err := find(s, name)
	if err != nil || p.isElsewhere {
		return err
	}
	_, err = ask(ctx, s, wire.ResizeProcess, wire.Resize{Ref: p.Ref, Rows: uint16(rows), Columns: uint16(columns)})
	return p.explain(err)
}
