// Package providerkit holds what the bundled providers have in common.
package providerkit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/sandbind/sandbind/providers"
)

// Refuse returns an error of the given kind for a call that had no effect.
func Refuse(kind error, format string, args ...any) error {
	return &providers.Error{Kind: kind, NoEffect: true, Err: fmt.Errorf(format, args...)}
}

// Live returns nil while ctx lasts, and then the error for a call that was never made.
func Live(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return &providers.Error{NoEffect: true, Err: err}
	}
	return nil
}

// Describe names the call in *err, and makes it a *providers.Error if it is not one. Defer it.
func Describe(err *error, op, id string) {
	if *err == nil {
		return
	}
	described := providers.Error{Err: *err}
	if e, ok := (*err).(*providers.Error); ok { //nolint:errorlint // only the outermost error is renamed
		described = *e
	}
	described.Op, described.ID = op, id
	*err = &described
}

// Resolve returns the clean absolute form of a path given to a sandbox.
func Resolve(workdir, name string) (string, error) {
	switch {
	case name == "":
		return "", Refuse(providers.ErrInvalid, "the path is empty")
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return "", Refuse(providers.ErrInvalid, "the path %.200q is not UTF-8 without NUL", name)
	case path.IsAbs(name):
		return path.Clean(name), nil
	}
	return path.Join(workdir, name), nil
}

// OnPath calls do with the resolved path, and names the call in any error.
func OnPath(op string, s providers.Sandbox, name string, do func(abs string) error) (err error) {
	defer Describe(&err, op, s.ID())
	abs, err := Resolve(s.Workdir(), name)
	if err != nil {
		return err
	}
	return do(abs)
}

// ResolveRemovable is Resolve for RemoveAll, which must not take the workspace itself.
func ResolveRemovable(workdir, name string) (string, error) {
	abs, err := Resolve(workdir, name)
	if _, above := Below(abs, workdir); err == nil && above {
		return "", Refuse(providers.ErrInvalid, "%q holds the whole workspace", name)
	}
	return abs, err
}

// Below returns name relative to dir, and whether it is dir or inside it. Both are clean and absolute.
func Below(dir, name string) (string, bool) {
	if name == dir {
		return ".", true
	}
	return strings.CutPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}

// HasLabels reports whether have holds every pair in want.
func HasLabels(have, want map[string]string) bool {
	for name, value := range want {
		if got, ok := have[name]; !ok || got != value {
			return false
		}
	}
	return true
}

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
		if errors.Is(err, io.EOF) {
			return true, nil
		}
		if err != nil {
			return false, fmt.Errorf("reading the input: %w", err)
		}
	}
}
