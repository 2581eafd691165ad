package lifecycle

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"sync/atomic"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

// MaxOutput is how many bytes [Lease.Run] keeps of each stream. [Lease.Exec] has no limit.
const MaxOutput = 1 << 20

const maxReadFile = 64 << 20

// Output is what a command printed, and how it ended.
type Output struct {
	ExitCode       int
	Stdout, Stderr string
	// Truncated means that a stream went past [MaxOutput], and the rest of it was dropped. The cut is
	// between UTF-8 characters.
	Truncated bool
	// OutOfMemory is as in [providers.Result].
	OutOfMemory bool
}

// Run runs a program with arguments that no shell interprets, and waits for it. A non-zero exit is not
// an error. With an error, the Output holds what had arrived.
func (l *Lease) Run(ctx context.Context, program string, args ...string) (Output, error) {
	stdout := providers.NewOutputBuffer(MaxOutput, 0)
	stderr := providers.NewOutputBuffer(MaxOutput, 0)
	cmd := providers.Command{Args: append([]string{program}, args...), Stdout: stdout, Stderr: stderr}
	result, err := l.Exec(ctx, cmd)
	keptStdout, _, droppedStdout := stdout.Parts()
	keptStderr, _, droppedStderr := stderr.Parts()
	return Output{
		ExitCode:    result.ExitCode,
		Stdout:      keptStdout,
		Stderr:      keptStderr,
		Truncated:   droppedStdout > 0 || droppedStderr > 0,
		OutOfMemory: result.OutOfMemory,
	}, err
}

// ReadFile returns a file of up to 64 MiB.
func (l *Lease) ReadFile(ctx context.Context, path string) ([]byte, error) {
	f, err := l.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxReadFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxReadFile {
		return nil, fmt.Errorf(
			"%w: %q is over the %d bytes that ReadFile takes: use Open",
			providers.ErrInvalid,
			path,
			maxReadFile,
		)
	}
	return data, nil
}

// WriteFile stores data in a file, as [Lease.Write] does.
func (l *Lease) WriteFile(ctx context.Context, path string, data []byte, mode fs.FileMode) error {
	return l.Write(ctx, path, bytes.NewReader(data), mode)
}

// Exec implements [providers.Sandbox]. The end of the lease kills the command.
func (l *Lease) Exec(ctx context.Context, cmd providers.Command) (result providers.Result, err error) {
	cmd = l.withVariables(cmd)
	var printed atomic.Bool
	cmd.Stdout = watchWriter(cmd.Stdout, &printed)
	cmd.Stderr = watchWriter(cmd.Stderr, &printed)
	err = l.do(ctx, cmd.Stdin, func(ctx context.Context, s providers.Sandbox, stdin io.Reader) (err error) {
		cmd.Stdin = stdin
		result, err = s.Exec(ctx, cmd)
		if printed.Load() && providers.NoEffect(err) {
			// The command ran, so this refusal came from one of its writers, and it must not be repeated.
			return &providers.Error{Err: err}
		}
		return err
	})
	return result, err
}

func (l *Lease) withVariables(cmd providers.Command) providers.Command {
	if l == nil {
		return cmd
	}
	insides := leaseInsides{l}
	if variables, settings := insides.Variables(), insides.Settings(); len(variables)+len(settings) > 0 {
		env := map[string]string{}
		maps.Copy(env, variables)
		maps.Copy(env, settings)
		maps.Copy(env, cmd.Env)
		cmd.Env = env
	}
	return cmd
}

// watchedWriter notes that it was written to. Two are equal if their writers are.
type watchedWriter struct {
	io.Writer
	written *atomic.Bool
}

func watchWriter(w io.Writer, written *atomic.Bool) io.Writer {
	if w == nil {
		return nil
	}
	return watchedWriter{w, written}
}

func (w watchedWriter) Write(p []byte) (int, error) {
	w.written.Store(true)
	return w.Writer.Write(p)
}

// Write implements [providers.Sandbox].
func (l *Lease) Write(ctx context.Context, path string, r io.Reader, mode fs.FileMode) error {
	if r == nil {
		return fmt.Errorf("%w: the reader for %q is nil", providers.ErrInvalid, path)
	}
	return l.do(ctx, r, func(ctx context.Context, s providers.Sandbox, r io.Reader) error {
		return s.Write(ctx, path, r, mode)
	})
}

// Open implements [providers.Sandbox]. Once the lease ends, reading fails with [ErrLeaseEnded].
func (l *Lease) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	d := &download{lease: l.workContext()}
	ctx, d.stop = wait.EndingWith(ctx, d.lease)
	err := l.call(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) (err error) {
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
	lease context.Context
	file  io.ReadCloser
	stop  func()
}

// Read checks the lease after reading, so that a stream cut by a teardown never ends cleanly.
func (d *download) Read(p []byte) (int, error) {
	n, err := d.file.Read(p)
	if cause := context.Cause(d.lease); cause != nil {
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
	return l.do(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) error {
		return s.MkdirAll(ctx, path)
	})
}

// RemoveAll implements [providers.Sandbox].
func (l *Lease) RemoveAll(ctx context.Context, path string) error {
	return l.do(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) error {
		return s.RemoveAll(ctx, path)
	})
}

// KeepAlive implements [providers.Sandbox]. There is no need to call it: a lease does so itself.
func (l *Lease) KeepAlive(ctx context.Context) error {
	return l.do(ctx, nil, func(ctx context.Context, s providers.Sandbox, _ io.Reader) error { return s.KeepAlive(ctx) })
}

// As implements [providers.Sandbox]. It is false once the lease has ended, which also closes the connections
// of a [providers.PortDialer].
func (l *Lease) As(target any) bool {
	if l.workContext().Err() != nil {
		return false
	}
	if providerkit.As[providerkit.Lease](target, leaseInsides{l}) {
		return true
	}
	if !l.held.Handle().Sandbox.As(target) {
		return false
	}
	switch ability := target.(type) {
	case *providers.PortDialer:
		*ability = leaseDialer{l}
	case *providers.Detacher:
		*ability = leaseDetacher{l, *ability}
	}
	return true
}
