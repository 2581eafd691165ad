package providers

import (
	"context"
	"io"
	"io/fs"
	"net"
	"net/http"
	"time"
)

// Sandbox is a handle on one sandbox. It is safe for concurrent use, and needs no closing.
//
// A handle never wakes its sandbox: calls on a suspended one fail with [ErrNotRunning], and on a
// deleted one with [ErrNotFound]. Neither is ever reported as [fs.ErrNotExist], which is for files.
//
// Paths use slashes, and are absolute or relative to Workdir. They may hold any UTF-8 but NUL. An
// empty path is [ErrInvalid], and so may be one outside Workdir.
//
// A call that its own context ends returns an error that matches both the context's error and its
// [context.Cause]. Neither that nor an error from the caller's own reader or writer is [ErrUnavailable].
// A change that a full disk prevents is [ErrCapacity], and one that the system forbids [fs.ErrPermission].
type Sandbox interface {
	// ID returns the provider's name for the sandbox.
	ID() string

	// Workdir returns the absolute path of the workspace, where commands start.
	Workdir() string

	// KeepAlive restarts the provider's idle timer. Success does not prove that the sandbox is running.
	KeepAlive(ctx context.Context) error

	// Exec runs a command and waits for it. A non-zero exit is a result, not an error. A command is never
	// sent twice: unless the error satisfies [NoEffect], it may have run.
	//
	// Exec returns when the command's own process ends, with all that was written until then, however it was
	// written: /dev/stdin, /dev/stdout and /dev/stderr can be opened. It gives children half a second to finish.
	// What they write later is dropped, and a provider may end them.
	// The command has a process group of its own, and may empty /tmp.
	//
	// Cancelling ctx kills the command and every descendant, even one that has left its session or cleared its
	// variables; see [Command.GracePeriod]. So does an error from one of its streams. Either is returned.
	Exec(ctx context.Context, cmd Command) (Result, error)

	// Open streams a file, for as long as ctx lasts. A stream that is cut ends in an error, never in
	// [io.EOF]. A directory is ErrInvalid.
	Open(ctx context.Context, path string) (io.ReadCloser, error)

	// Write stores r in a file with exactly the permission bits of mode, and makes missing parents.
	// It is atomic: if r or the transfer fails, path holds what it held before, or all of r.
	// It leaves no temporary file. It writes the target of a symbolic link, even a missing one, and keeps the link.
	// A directory, a pipe or a device is ErrInvalid.
	Write(ctx context.Context, path string, r io.Reader, mode fs.FileMode) error

	// Stat describes a file, and follows symbolic links.
	Stat(ctx context.Context, path string) (FileInfo, error)

	// ReadDir lists a directory, sorted by name. A symbolic link may be described as itself or as its
	// target, and a dangling one may be left out. In a name that is not UTF-8, U+FFFD stands for each bad byte.
	ReadDir(ctx context.Context, path string) ([]FileInfo, error)

	// MkdirAll makes a directory and its parents. It succeeds if the directory exists.
	MkdirAll(ctx context.Context, path string) error

	// RemoveAll removes a file or a tree, read-only folders in it included. It succeeds if there is none.
	// Workdir itself, and anything above it, is ErrInvalid.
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

// Endpoint is the address of a port in a sandbox. Its URL or its Header may hold an access token: treat both
// as secrets.
type Endpoint struct {
	URL    string
	Header map[string]string
	// ExpiresAt is when it stops working, or zero if no time is set for that.
	ExpiresAt time.Time
	// Transport, if set, is what to send requests to URL through. It has the provider's own settings, such as
	// a gateway.
	Transport http.RoundTripper
}

// PortDialer is the ability to connect to a server in a sandbox that has no address of its own. Get it through
// [Sandbox.As].
type PortDialer interface {
	// DialPort connects to a TCP port on the sandbox's loopback. ctx bounds the connecting alone. If nothing
	// listens there, the error is [ErrPortClosed]. The connection cannot be closed in one direction only.
	DialPort(ctx context.Context, port int) (net.Conn, error)
}

// Duplex is the ability of a sandbox whose Exec streams both ways: a command can answer some of its input before the
// rest has been written, for as long as it runs. Get it through [Sandbox.As]. The tools then send all of a lease's
// calls through one command. Without it, each call is a command.
type Duplex interface {
	// OwnLoopback reports whether the sandbox's localhost is its alone. If so, previews connect from inside it.
	OwnLoopback() bool
}

// Detacher is the ability to start lasting processes, for a provider whose Exec ends a command's children with it.
// Get it through [Sandbox.As]. The tools use it, and without it rely on a new session and on /var/tmp.
type Detacher interface {
	// Detach starts a command that has no streams, and returns once it runs. It outlasts ctx and the calling process,
	// and ends with its descendants when the sandbox is suspended or deleted. Other commands may be unable to see it.
	Detach(ctx context.Context, cmd Command) error
	// StateDir returns the absolute path of a folder outside the workspace that all of the sandbox's commands
	// share, and no other's. It lasts for as long as the sandbox does. File calls need not reach it.
	StateDir() string
}

// NetworkCloser is the ability to take the direct network from a sandbox that was made with one. Get it through
// [Sandbox.As]. A provider has it if its zero [Network] gives no direct network.
type NetworkCloser interface {
	// CloseNetwork leaves a running sandbox with the network that the zero [Network] gives, for good: a suspend does
	// not undo it. All files are kept. Connections to the outside end, and so may the sandbox's processes.
	// If there is nothing to close, it succeeds, changes nothing, and costs little. It leaves alone a network
	// that the provider's own options chose, such as a named Docker network.
	CloseNetwork(ctx context.Context) error
}

// DiskLimiter is the ability of a sandbox that is stopped when its files grow past a limit. Get it through
// [Sandbox.As].
type DiskLimiter interface {
	// DiskLimit is in bytes.
	DiskLimit() int64
	// Overfill runs fill with that limit lifted, and lets what it wrote stay. It is for the host's own work, such as
	// a restore, before any user's code runs.
	Overfill(ctx context.Context, fill func() error) error
}

// Reserved is the ability of a sandbox whose provider keeps files of its own where the user's may be. Get it
// through [Sandbox.As]. Package workspace neither copies nor overwrites them.
type Reserved interface {
	// ReservedPaths returns the clean absolute paths of the provider's own files and folders.
	ReservedPaths() []string
}

// FileInfo describes a file in a sandbox.
type FileInfo struct {
	Name    string
	Size    int64
	Mode    fs.FileMode // the type and the permission bits
	ModTime time.Time
}
