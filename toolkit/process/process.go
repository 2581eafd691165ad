// Package process runs named processes that outlive the turn which started them.
//
// The sandbox itself is the process table, so any replica can come back to a process by its name: for its status,
// its output from an offset, its input, or to stop it. Each function takes a sandbox, which is usually a lease, and
// costs one command there at most, once the sandbox has the program that this package uploads.
// A process goes on after the lease is released, until the sandbox is suspended; see lifecycle.Lease.KeepAwake.
//
// The sandbox needs Linux on amd64 or arm64, a POSIX shell, the basic file tools, and a writable /var/tmp unless it is
// a [providers.Detacher]. Its own code can forge or remove the table, so trust a status no more than output.
//
// A service's declaration is a file in the workspace's .sandbind/services, which git ignores and every backup covers.
// On E2B a suspend keeps memory by default, so a process goes on after a wake, with the variables that it started with.
package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/providers"
)

var (
	// ErrNoProcess means that the sandbox has no such process: it was never started there, or its result was cleared.
	ErrNoProcess = errors.New("no such process")
	// ErrNameTaken means that the name is another command's. [Remove] that one first.
	ErrNameTaken = errors.New("the name is taken by another command")
	// ErrRunning means that the process has not ended.
	ErrRunning = errors.New("the process is running")
	// ErrInputClosed means that the process takes no input: it was started without any, has ended, or was told its end.
	ErrInputClosed = errors.New("the process takes no input")
)

// State is where a process stands. Later releases may add states.
type State string

// The states.
const (
	Running    State = "running"
	Restarting State = "restarting" // a service has ended, and waits to be started again
	Exited     State = "exited"     // it ended by itself
	Stopped    State = "stopped"    // [Stop] ended it
	// Lost means that it ended unseen: its sandbox was suspended or replaced, or something there killed its
	// supervisor. A service in this state is one for [StartServices] to start.
	Lost State = "lost"
)

// Ended reports whether a process in this state will do nothing more.
func (s State) Ended() bool { return s != Running && s != Restarting }

// Status describes a process.
type Status struct {
	Name string
	// Ref names this run in this sandbox, and every function takes it in place of the name. By its Ref, a process of
	// a sandbox that the session no longer has is [Lost], where by its name it would be [ErrNoProcess].
	Ref   string
	State State
	// ExitCode is as in [providers.Result], or -1 if there is none. A service that has crashed has its last.
	ExitCode int
	// Command is the start of its command line, or of its [Spec.Description], for people to read.
	Command            string
	StartedAt, EndedAt time.Time
	// OutputSize is how many bytes it has written, those that were dropped included.
	OutputSize int64

	Service bool
	Port    int
	// Crashes is how many times in a row a service has ended soon after it began, and LastOutput its last 2
	// KiB if it has. Both are cleared once it has stayed up for 30 s.
	Crashes    int
	LastOutput string
	// Problem says why a service's declaration cannot be used, if it cannot.
	Problem string

	// StartedNow is true only in the result of the call that started it.
	StartedNow bool
}

// Get returns a process's status.
func Get(ctx context.Context, s providers.Sandbox, name string) (Status, error) {
	out, err := read(ctx, s, name, wire.Read{})
	return out.Status, err
}

// List returns the sandbox's processes and services, by name. Each start clears the results that are over a day old,
// not among the latest 128, or behind 256 MiB of later output.
func List(ctx context.Context, s providers.Sandbox) ([]Status, error) {
	said, err := ask(ctx, s, wire.ListProcesses, wire.None{})
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	return statusesOf(s, said), nil
}

// Wait returns a process's status once it has ended. If ctx ends first the process goes on.
func Wait(ctx context.Context, s providers.Sandbox, name string) (Status, error) {
	for {
		out, err := read(ctx, s, name, wire.Read{Offset: maxOffset, Wait: longestWait})
		if err != nil || out.Status.State.Ended() {
			return out.Status, err
		}
		name = cmp.Or(out.Status.Ref, name)
	}
}

// Stop ends a process and all its descendants: with SIGTERM, and after the grace period with SIGKILL. With none, it
// sends SIGKILL at once. A service is no longer declared afterwards. Stopping one that has ended changes nothing.
func Stop(ctx context.Context, s providers.Sandbox, name string, grace time.Duration) (Status, error) {
	if grace < 0 || grace > providers.MaxGracePeriod {
		return Status{}, invalid("the grace period is negative, or over %v", providers.MaxGracePeriod)
	}
	p, err := find(s, name)
	if err != nil {
		return Status{}, err
	}
	if p.isElsewhere {
		return p.lost(), nil
	}
	said, err := guest.Do(ctx, s, wire.StopProcess, wire.Stop{Ref: p.Ref, Grace: grace}, guest.Options{Wait: grace})
	status, err := p.status(s, said, err)
	if err == nil && !status.State.Ended() {
		err = p.explain(fmt.Errorf("%w: some of it could not be killed", ErrRunning))
	}
	return status, err
}

// Remove clears a process that has ended, with its output and any declaration, so that its name can be used again.
func Remove(ctx context.Context, s providers.Sandbox, name string) error {
	p, err := find(s, name)
	if err != nil || p.isElsewhere {
		return err
	}
	_, err = ask(ctx, s, wire.RemoveProcess, p.Ref)
	return p.explain(err)
}
