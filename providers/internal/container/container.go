// Package container runs commands, moves files and reaches ports in a container, through nothing but its runtime's
// exec. The providers for Docker and Kubernetes share it.
package container

import (
	"context"
	_ "embed"
	"errors"
	"io"

	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/providers"
)

const (
	// Workdir is the workspace.
	Workdir = "/workspace"
	// StateDir is where the toolkit keeps what must outlast a suspend, and need not be backed up.
	StateDir = "/var/tmp"
)

//go:embed process.sh
var processSource string

// Script returns the shell program that runs a [Task], between a provider's own lines. Runtimes drop the output that a
// slow reader has yet to take when a process exits, so the lines after it must keep that from happening.
func Script(before, after string) string { return shell.Script(before, processSource, after) }

// Sandbox has the methods of a [providers.Sandbox] that act inside the container. A provider's handle embeds it.
type Sandbox struct {
	Runtime Runtime
	// Kind starts the names of calls in errors.
	Kind string
	// User runs the provider's own programs, and commands that name no other.
	User string
	// Env is the spec's.
	Env map[string]string
	// SystemPath is the image's PATH without the folders of the workspace, or empty if that is not known.
	SystemPath string
}

// Runtime is a provider's handle, with what [Sandbox] needs from it.
type Runtime interface {
	providers.Sandbox
	// CheckUser refuses a [providers.Command.User] that commands may not run as.
	CheckUser(user string) error
	// Attach starts a [Script], with the task's Argv as its arguments. ctx bounds the starting alone.
	Attach(ctx context.Context, t Task) (Conn, error)
	// StartError explains what was written in place of the script's greeting.
	StartError(t Task, output string) error
	// Explain returns the reason why a program did not start or finish, if the container's state gives one, and
	// otherwise cause. Its error does not have NoEffect set.
	Explain(ctx context.Context, cause error) error
	// ExplainCut is Explain for a connection that has just ended early.
	ExplainCut(ctx context.Context) error
	// Halt stops the container, and keeps its files.
	Halt(ctx context.Context, reason HaltReason) (*providers.Halt, error)
}

// Task is a program to run in a sandbox.
type Task struct {
	shell.Program
	User, Dir string
	// Unmarked leaves out the marks that end the streams, for a program that tells its own end.
	Unmarked bool
	// HasInput means that its input may be closed while it has much left to write.
	HasInput bool
}

// Conn has the streams of a process. Writes are its input.
type Conn interface {
	io.Writer
	// CloseWrite ends the input.
	CloseWrite() error
	// Copy passes output on until it ends, or a writer fails. It returns that writer's error unchanged.
	Copy(stdout, stderr io.Writer) error
	// Close kills nothing, and ends the input.
	Close()
}

// HaltReason is why the host stops a container. It serves as a [providers.Halt.Cause].
type HaltReason string

// The reasons for [Runtime.Halt].
const (
	AtProcessLimit HaltReason = "it stayed at its process limit, so that no command could start"
	Unkillable     HaltReason = "a command that was cancelled could not be ended in any other way"
)

// ErrProcessLimit is what a [Runtime]'s errors wrap if the container has no room for another process.
var ErrProcessLimit = errors.New("the sandbox is at its process limit")
