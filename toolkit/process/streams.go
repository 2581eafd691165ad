package process

import (
	"context"
	"io"
	"iter"
	"strconv"

	"github.com/sandbind/sandbind/providers"
)

// maxRead is the most that one [Output] holds.
const maxRead = 1 << 20

// Output is a stretch of what a process wrote. Its stdout and stderr are one stream, in order. It may begin or end
// within a character.
type Output struct {
	// Dropped is how many bytes before Data, from the offset that was asked for, are no longer kept. If the disk
	// was full it is an estimate.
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
	return read(ctx, s, name, offset, false)
}

// Follow yields a process's output from an offset as it is written, within a quarter of a second, until one that is
// [Output.Done] or an error. Breaking off, or the end of ctx, leaves the process running.
func Follow(ctx context.Context, s providers.Sandbox, name string, offset int64) iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		for name, offset := name, offset; ; {
			out, err := read(ctx, s, name, offset, true)
			if err == nil && out.Next == offset && out.Status.State.Ended() && !out.Done() {
				// something has removed the rest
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
			name, offset = out.Status.Ref, out.Next
		}
	}
}

func readCall(offset int64, limit int, wait bool) call {
	pauses := "0"
	if wait {
		pauses = "100" // about 20 s
	}
	return call{function: "read_output", args: []string{strconv.FormatInt(offset, 10), strconv.Itoa(limit), pauses}}
}

func read(ctx context.Context, s providers.Sandbox, name string, offset int64, wait bool) (out Output, _ error) {
	if offset < 0 || offset > 1<<60 {
		return out, invalid("%d is not an offset", offset)
	}
	a, err := ask(ctx, s, name, readCall(offset, maxRead, wait))
	out.Next = offset
	out.Status, err = a.status(err)
	if err == nil && a.hasOutput && a.offset >= offset {
		out.Dropped = a.offset - offset
		out.Data = a.output
		out.Next = a.offset + int64(len(a.output))
	}
	return out, err
}

// Write sends r to the stdin of a process that was started with [Spec.Input]. It waits while over 64 KiB of
// that is unread.
func Write(ctx context.Context, s providers.Sandbox, name string, r io.Reader) error {
	if r == nil {
		return invalid("the reader is nil")
	}
	_, err := ask(ctx, s, name, call{function: "write_input", stdin: r})
	return err
}

// CloseInput ends a process's stdin, once it has read what was written.
func CloseInput(ctx context.Context, s providers.Sandbox, name string) error {
	_, err := ask(ctx, s, name, call{function: "close_input"})
	return err
}
