package providers

import (
	"context"
	"io"
	"io/fs"
	"time"
)

// Sandbox is a handle on one sandbox. It is safe for concurrent use, and needs no closing.
//
// A handle never wakes its sandbox: calls on a suspended one fail with [ErrNotRunning], and on a
// deleted one with [ErrNotFound]. Neither is ever reported as [fs.ErrNotExist], which is for files.
//
// Paths use slashes, and are absolute or relative to Workdir. They may hold any UTF-8 but NUL. An
// empty path is [ErrInvalid], and so may be one outside Workdir.
type Sandbox interface {
	// ID returns the provider's name for the sandbox.
	ID() string

	// Workdir returns the absolute path of the workspace, where commands start.
	Workdir() string

	// KeepAlive restarts the provider's idle timer. Success does not prove that the sandbox is running.
	KeepAlive(ctx context.Context) error

	// Exec runs a command and waits for it. A non-zero exit is a result, not an error. Cancelling ctx
	// kills the command and its children, and so does an error from one of its streams; either is
	// returned. A command is never sent twice: unless the error satisfies [NoEffect], it may have run.
	Exec(ctx context.Context, cmd Command) (Result, error)

	// Open streams a file, for as long as ctx lasts. A stream that is cut ends in an error, never in
	// [io.EOF]. A directory is ErrInvalid.
	Open(ctx context.Context, path string) (io.ReadCloser, error)

	// Write stores r in a file with exactly the permission bits of mode, and makes missing parents.
	// It is atomic: if r or the transfer fails, path holds what it held before, or all of r.
	// A directory is ErrInvalid.
	Write(ctx context.Context, path string, r io.Reader, mode fs.FileMode) error

	// Stat describes a file, and follows symbolic links.
	Stat(ctx context.Context, path string) (FileInfo, error)

	// ReadDir lists a directory, sorted by name. A symbolic link may be described as itself or as its
	// target, and a dangling one may be left out.
	ReadDir(ctx context.Context, path string) ([]FileInfo, error)

	// MkdirAll makes a directory and its parents. It succeeds if the directory exists.
	MkdirAll(ctx context.Context, path string) error

	// RemoveAll removes a file or a tree. It succeeds if there is none. Workdir itself, and anything
	// above it, is ErrInvalid.
	RemoveAll(ctx context.Context, path string) error

	// As reaches an ability that only some providers have. If the sandbox has the one that target
	// points to, such as a [Ports], As sets *target and returns true.
	As(target any) bool
}

// Ports is the ability to reach a server that runs in a sandbox. Get it through [Sandbox.As].
type Ports interface {
	// PortURL returns the address of a port, and any headers that a request to it must carry.
	PortURL(ctx context.Context, port int) (Endpoint, error)
}

// Endpoint is the address of a port in a sandbox.
type Endpoint struct {
	URL string
	// Header may hold an access token: treat it as a secret.
	Header map[string]string
}

// MaxCommandSize is the most that a command's Args, Shell and Env may hold together, in bytes.
// Send more than that on Stdin or in a file.
const MaxCommandSize = 100 << 10

// Command describes a process to run. Exactly one of Args and Shell is set. All its text is UTF-8
// without NUL; its streams carry any bytes.
type Command struct {
	// Args is the program and its arguments, which no shell interprets.
	Args []string
	// Shell is a line for /bin/sh.
	Shell string
	// Env adds to the sandbox's variables, and overrides them.
	Env map[string]string
	// Dir is where the command starts; the default is Workdir. One that does not exist is [ErrInvalid].
	Dir string
	// User runs the command as another user. A provider that cannot do so refuses with ErrInvalid.
	User string
	// Stdin is read until EOF or until the command exits; nil is empty. Some providers read all of it
	// before they start the command. A Read that is blocked when Exec returns is abandoned.
	Stdin io.Reader
	// Stdout and Stderr receive output as it is produced; nil discards it. They are written one at a
	// time, and never after Exec returns.
	Stdout, Stderr io.Writer
}

// Argv returns the program and arguments that c stands for.
func (c Command) Argv() []string {
	if c.Shell != "" {
		return []string{"/bin/sh", "-c", c.Shell}
	}
	return c.Args
}

// Validate returns an [ErrInvalid] that names the cause, if c breaks a rule given on [Command].
func (c Command) Validate() error {
	if (len(c.Args) == 0) == (c.Shell == "") {
		return invalid("a command needs exactly one of Args and Shell")
	}
	if c.Argv()[0] == "" {
		return invalid("the program's name is empty")
	}
	size := 0
	for _, text := range append([]string{c.Shell, c.Dir, c.User}, c.Args...) {
		if size += len(text) + 1; !isText(text) {
			return invalid("the command's text is not UTF-8 without NUL")
		}
	}
	for name, value := range c.Env {
		size += len(name) + len(value)
	}
	if size > MaxCommandSize {
		return invalid("the command is %d bytes long, over the limit of %d", size, MaxCommandSize)
	}
	return validateEnv(c.Env)
}

// Result is how a command ended.
type Result struct {
	// ExitCode is as a shell reports it: 127 for a missing program, and 128+n for death by signal n.
	ExitCode int
}

// FileInfo describes a file in a sandbox.
type FileInfo struct {
	Name    string
	Size    int64
	Mode    fs.FileMode // the type and the permission bits
	ModTime time.Time
}
