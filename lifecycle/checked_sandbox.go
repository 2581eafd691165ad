package lifecycle

import (
	"context"
	"io"

	"github.com/sandbind/sandbind/providers"
)

// checkedSandbox is the sandbox that a Save hook gets. Each call that reads ends with a check that no user
// has returned. A user takes the claim off the record before getting a lease, so whatever passed the check
// is from before the next turn, whichever manager serves that.
type checkedSandbox struct {
	providers.Sandbox
	check func(context.Context) error
}

func checked[T any](ctx context.Context, s checkedSandbox, value T, err error) (T, error) {
	if err == nil {
		err = s.check(ctx)
	}
	return value, err
}

func (s checkedSandbox) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	result, err := s.Sandbox.Exec(ctx, cmd)
	return checked(ctx, s, result, err)
}

func (s checkedSandbox) Stat(ctx context.Context, path string) (providers.FileInfo, error) {
	info, err := s.Sandbox.Stat(ctx, path)
	return checked(ctx, s, info, err)
}

func (s checkedSandbox) ReadDir(ctx context.Context, path string) ([]providers.FileInfo, error) {
	infos, err := s.Sandbox.ReadDir(ctx, path)
	return checked(ctx, s, infos, err)
}

func (s checkedSandbox) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	file, err := s.Sandbox.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	return &checkedFile{ReadCloser: file, check: func() error { return s.check(ctx) }}, nil
}

// checkedFile checks at the end of the file, or on Close if the reader stopped short of it.
type checkedFile struct {
	io.ReadCloser
	check  func() error
	passed bool
}

func (f *checkedFile) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	if err == io.EOF && !f.passed {
		if err := f.check(); err != nil {
			return 0, err
		}
		f.passed = true
	}
	return n, err
}

func (f *checkedFile) Close() error {
	if err := f.ReadCloser.Close(); err != nil || f.passed {
		return err
	}
	return f.check()
}
