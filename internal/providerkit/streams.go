package providerkit

import (
	"context"
	"io"
	"reflect"

	"github.com/sandbind/sandbind/providers"
)

// Reader returns a reader that fails once ctx is done.
func Reader(ctx context.Context, r io.Reader) io.Reader {
	return ReaderFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		return r.Read(p)
	})
}

// ReaderFunc makes a function an io.Reader.
type ReaderFunc func(p []byte) (int, error)

func (f ReaderFunc) Read(p []byte) (int, error) { return f(p) }

// WriterFunc makes a function an io.Writer.
type WriterFunc func(p []byte) (int, error)

func (f WriterFunc) Write(p []byte) (int, error) { return f(p) }

// ReadCloser joins a reader to the closer of what it reads from.
type ReadCloser struct {
	io.Reader
	io.Closer
}

// OrDiscard returns w, or io.Discard if it is nil.
func OrDiscard(w io.Writer) io.Writer {
	if w == nil {
		return io.Discard
	}
	return w
}

// Feed copies r to w in pieces of up to size bytes. It returns only r's error, since a command is
// free to stop reading its input, and whether all of r was written.
func Feed(w io.Writer, r io.Reader, size int) (complete bool, err error) {
	buf := make([]byte, size)
	for {
		n, err := r.Read(buf)
		if n > 0 {
			if _, err := w.Write(buf[:n]); err != nil {
				return false, nil //nolint:nilerr // see the doc comment
			}
		}
		if err == io.EOF { // an error that only wraps it is a cut connection's
			return true, nil
		}
		if err != nil {
			return false, inputError(err)
		}
	}
}

// Input is [Reader] for the caller's own reader, whose errors it marks.
func Input(ctx context.Context, r io.Reader) io.Reader {
	return Reader(ctx, ReaderFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		if err != nil && err != io.EOF { //nolint:errorlint // an error that only wraps it is a cut connection
			err = inputError(err)
		}
		return n, err
	}))
}

// Download returns a file whose reads fail once ctx is done, with both its error and its cause.
func Download(ctx context.Context, file io.ReadCloser) io.ReadCloser {
	r := Reader(ctx, file)
	return ReadCloser{Closer: file, Reader: ReaderFunc(func(p []byte) (int, error) {
		n, err := r.Read(p)
		if err != nil && ctx.Err() != nil {
			err = BlameCaller(ctx, CheckContext(ctx))
		}
		return n, err
	})}
}

// OneStream reports whether a command's Stdout and Stderr are the same writer.
func OneStream(cmd providers.Command) bool {
	if cmd.Stdout == nil {
		return cmd.Stderr == nil
	}
	return reflect.ValueOf(cmd.Stdout).Comparable() && cmd.Stdout == cmd.Stderr
}

// LimitWriter returns a writer that passes up to limit bytes on to w. A write that would go past that fails with
// tooLong, and passes nothing on.
func LimitWriter(w io.Writer, limit int, tooLong error) io.Writer {
	return WriterFunc(func(p []byte) (int, error) {
		if len(p) > limit {
			return 0, tooLong
		}
		limit -= len(p)
		return w.Write(p)
	})
}
