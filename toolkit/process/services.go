package process

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

// StartServices starts the workspace's services that are not running, as after a wake, a restore or a move,
// and returns the status of each. They get this lease's variables. Call it at the start of each turn, unless the
// toolkit's calls do that for you.
//
// One that cannot be started, because its declaration is damaged or its folder is gone, has a
// [Status.Problem], and is no error.
func StartServices(ctx context.Context, s providers.Sandbox) ([]Status, error) {
	said, err := ask(ctx, s, wire.StartServices, wire.None{})
	if err != nil {
		return nil, fmt.Errorf("starting services: %w", err)
	}
	return statusesOf(s, said), nil
}

// CrashError means that the service which should listen on a port keeps ending instead.
type CrashError struct{ Status Status }

func (e *CrashError) Error() string {
	s := e.Status
	return fmt.Sprintf("service %q has ended %d times in a row, last with the exit code %d, after printing %q",
		s.Name, s.Crashes, s.ExitCode, s.LastOutput[max(0, len(s.LastOutput)-500):])
}

// Unwrap returns [providers.ErrPortClosed].
func (e *CrashError) Unwrap() error { return providers.ErrPortClosed }

// WaitForPort returns once something in the sandbox listens on a TCP port of its loopback, and starts nothing. It gives
// up with a [*CrashError] if the port's service has crashed twice in a row. If ctx ends first, the error is also
// [providers.ErrPortClosed].
func WaitForPort(ctx context.Context, s providers.Sandbox, port int) error {
	if err := providerkit.CheckPort(port); err != nil {
		return err
	}
	for tries := 1; ; tries++ {
		state, err := checkPort(ctx, s, port)
		if err == nil && state.Open {
			return nil
		}
		if err == nil && state.Crashing != nil && wire.IsName(state.Crashing.Name) {
			return &CrashError{statusOf(s, *state.Crashing)}
		}
		if err == nil {
			err = wait.Sleep(ctx, wait.BackOff(25*time.Millisecond, 500*time.Millisecond, tries))
		}
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("%w: port %d: %w", providers.ErrPortClosed, port, ctx.Err())
		case err != nil:
			return fmt.Errorf("waiting for port %d: %w", port, err)
		}
	}
}

func checkPort(ctx context.Context, s providers.Sandbox, port int) (wire.PortState, error) {
	var dialer providers.PortDialer
	if guest.HasOwnLoopback(s) || !s.As(&dialer) {
		return guest.Do(ctx, s, wire.AwaitPort, wire.Port{Number: port, Wait: longestWait}, guest.Options{})
	}
	// On a loopback that is shared, only the provider knows whose server answers.
	conn, err := dialer.DialPort(ctx, port)
	if err == nil {
		_ = conn.Close() // It has shown what it was for.
	}
	if !errors.Is(err, providers.ErrPortClosed) {
		return wire.PortState{Open: err == nil}, err
	}
	state, err := ask(ctx, s, wire.AwaitPort, wire.Port{Number: port, OnlyCrashes: true})
	return wire.PortState{Crashing: state.Crashing}, err
}
