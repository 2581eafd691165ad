package lifecycle

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/sandbind/sandbind/providers"
)

// The limits of the calls that hold their result in memory. Exec and Open have none.
const (
	MaxOutput   = 1 << 20  // bytes that [Lease.Run] keeps of each stream
	MaxReadFile = 64 << 20 // bytes in a file for [Lease.ReadFile]
)

// Output is what a command printed, and how it ended.
type Output struct {
	ExitCode       int
	Stdout, Stderr string
	// Truncated means that a stream went past [MaxOutput], and the rest of it was dropped.
	Truncated bool
}

// Run runs a program with arguments that no shell interprets, and waits for it. A non-zero exit is not
// an error. With an error, the Output holds what had arrived.
func (l *Lease) Run(ctx context.Context, program string, args ...string) (Output, error) {
	var stdout, stderr cappedBuffer
	result, err := l.Exec(ctx, providers.Command{Args: append([]string{program}, args...), Stdout: &stdout, Stderr: &stderr})
	return Output{
		ExitCode: result.ExitCode, Stdout: string(stdout.data), Stderr: string(stderr.data),
		Truncated: stdout.truncated || stderr.truncated,
	}, err
}

type cappedBuffer struct {
	data      []byte
	truncated bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	room := min(len(p), MaxOutput-len(b.data))
	b.data = append(b.data, p[:room]...)
	b.truncated = b.truncated || room < len(p)
	return len(p), nil
}

// ReadFile returns a file of up to [MaxReadFile] bytes.
func (l *Lease) ReadFile(ctx context.Context, path string) ([]byte, error) {
	f, err := l.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxReadFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxReadFile {
		return nil, fmt.Errorf("%w: %q is over the %d bytes that ReadFile takes: use Open", providers.ErrInvalid, path, MaxReadFile)
	}
	return data, nil
}

// WriteFile stores data in a file, as [Lease.Write] does.
func (l *Lease) WriteFile(ctx context.Context, path string, data []byte, mode fs.FileMode) error {
	return l.Write(ctx, path, bytes.NewReader(data), mode)
}

// Exec implements [providers.Sandbox]. The end of the lease kills the command.
func (l *Lease) Exec(ctx context.Context, cmd providers.Command) (result providers.Result, err error) {
	err = l.do(ctx, cmd.Stdin, func(ctx context.Context, s providers.Sandbox, stdin io.Reader) (err error) {
		cmd.Stdin = stdin
		result, err = s.Exec(ctx, cmd)
		return err
	})
	return result, err
}

// Write implements [providers.Sandbox].
func (l *Lease) Write(ctx context.Context, path string, r io.Reader, mode fs.FileMode) error {
	if r == nil {
		return fmt.Errorf("%w: the reader for %q is nil", providers.ErrInvalid, path)
	}
	return l.do(ctx, r, func(ctx context.Context, s providers.Sandbox, r io.Reader) error { return s.Write(ctx, path, r, mode) })
}

// Open implements [providers.Sandbox]. Once the lease ends, reading fails with [ErrLeaseEnded].
func (l *Lease) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	l = l.orNone()
	d := &download{lease: l}
	ctx, d.stop = endingWith(ctx, l.ctx)
	err := l.attempt(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) (err error) {
		d.file, err = s.Open(ctx, path)
		return err
	})
	if err != nil {
		d.stop()
		return nil, err
	}
	return d, nil
}

type download struct {
	lease *Lease
	file  io.ReadCloser
	stop  func()
}

// Read checks the lease after reading, so that a stream cut by a teardown never ends cleanly.
func (d *download) Read(p []byte) (int, error) {
	n, err := d.file.Read(p)
	if cause := context.Cause(d.lease.ctx); cause != nil {
		return 0, cause
	}
	return n, err
}

func (d *download) Close() error {
	defer d.stop()
	return d.file.Close()
}

// Stat implements [providers.Sandbox].
func (l *Lease) Stat(ctx context.Context, path string) (info providers.FileInfo, err error) {
	err = l.do(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) (err error) {
		info, err = s.Stat(ctx, path)
		return err
	})
	return info, err
}

// ReadDir implements [providers.Sandbox].
func (l *Lease) ReadDir(ctx context.Context, path string) (infos []providers.FileInfo, err error) {
	err = l.do(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) (err error) {
		infos, err = s.ReadDir(ctx, path)
		return err
	})
	return infos, err
}

// MkdirAll implements [providers.Sandbox].
func (l *Lease) MkdirAll(ctx context.Context, path string) error {
	return l.do(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) error { return s.MkdirAll(ctx, path) })
}

// RemoveAll implements [providers.Sandbox].
func (l *Lease) RemoveAll(ctx context.Context, path string) error {
	return l.do(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) error { return s.RemoveAll(ctx, path) })
}

// KeepAlive implements [providers.Sandbox]. There is no need to call it: a lease does so itself.
func (l *Lease) KeepAlive(ctx context.Context) error {
	return l.do(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) error { return s.KeepAlive(ctx) })
}

// As implements [providers.Sandbox]. It is false once the lease has ended.
func (l *Lease) As(target any) bool {
	l = l.orNone()
	return l.ctx.Err() == nil && l.handle().sandbox.As(target)
}

func (l *Lease) handle() *handle {
	l.hold.m.mu.Lock()
	defer l.hold.m.mu.Unlock()
	return l.hold.handle
}

type work func(ctx context.Context, s providers.Sandbox, input io.Reader) error

func (l *Lease) do(ctx context.Context, input io.Reader, w work) error {
	l = l.orNone()
	ctx, stop := endingWith(ctx, l.ctx)
	defer stop()
	return l.attempt(ctx, input, w)
}

// attempt runs w. If the provider had stopped the sandbox behind the manager's back, and so certainly
// did nothing, it wakes the sandbox and runs w once more. Nothing else is ever repeated.
func (l *Lease) attempt(ctx context.Context, input io.Reader, w work) error {
	if cause := context.Cause(l.ctx); cause != nil {
		return &providers.Error{Kind: cause, NoEffect: true}
	}
	opened, lent := l.handle(), lend(input)
	err := w(ctx, opened.sandbox, lent.reader())
	opened.notice(err)
	if errors.Is(err, providers.ErrNotRunning) && providers.NoEffect(err) && lent.takeBack() {
		ref := l.hold.ref
		var woken *Lease
		if woken, err = l.hold.m.acquire(ctx, request{key: ref.key, token: ref.token, existingOnly: true}); err != nil {
			return withCause(l.ctx, &providers.Error{Kind: providers.ErrNotRunning, NoEffect: true, Err: err})
		}
		opened = woken.handle()
		defer woken.Release()
		err = w(ctx, opened.sandbox, input)
		opened.notice(err)
	}
	return withCause(l.ctx, err)
}

// loan is an input that can be taken back from a provider, if it is unread or can be rewound.
type loan struct {
	mu       sync.Mutex
	input    io.Reader
	consumed int64
	recalled bool
}

func lend(input io.Reader) *loan {
	if input == nil {
		return nil
	}
	return &loan{input: input}
}

func (l *loan) reader() io.Reader {
	if l == nil {
		return nil
	}
	return l
}

func (l *loan) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.recalled {
		return 0, io.ErrClosedPipe
	}
	n, err := l.input.Read(p)
	l.consumed += int64(n)
	return n, err
}

func (l *loan) takeBack() bool {
	if l == nil {
		return true
	}
	if !l.mu.TryLock() {
		return false // a Read is blocked, and may yet consume something
	}
	defer l.mu.Unlock()
	if l.recalled = true; l.consumed == 0 {
		return true
	}
	seeker, ok := l.input.(io.Seeker)
	if !ok {
		return false
	}
	_, err := seeker.Seek(-l.consumed, io.SeekCurrent)
	return err == nil
}
