package process

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/internal/untrusted"
)

// declaration is a service as the workspace has it.
type declaration struct {
	name    string
	spec    Spec
	problem error
}

// parseDeclaration takes the file in base64, or the word "large".
func parseDeclaration(name, encoded string) declaration {
	d := declaration{name: name, spec: Spec{Service: true}}
	err := untrusted.Unmarshal(decode(encoded), &d.spec, maxSpecSize)
	if encoded == "large" {
		err = errors.New("it is too large")
	}
	if err == nil {
		err = d.spec.validate()
	}
	if err != nil {
		d.spec = Spec{Service: true}
		d.problem = fmt.Errorf("%s/%s.json is not a service's declaration: %.200s", servicesFolder, name, err.Error())
	}
	return d
}

// status is that of a service which this sandbox has not run.
func (d declaration) status() Status {
	s := Status{
		Name:     d.name,
		State:    Lost,
		ExitCode: -1,
		Command:  d.spec.summary(),
		Service:  true,
		Port:     d.spec.Port,
		digest:   d.spec.digest(),
	}
	if d.problem != nil {
		s.Problem = d.problem.Error()
	}
	return s
}

// StartServices starts the workspace's services that are not running, as after a wake, a restore or a move,
// and returns the status of each. They get this lease's variables. Call it at the start of each turn: it
// costs one command if all are up.
//
// One that cannot be started, because its declaration is damaged or its folder is gone, has a
// [Status.Problem], and is no error.
func StartServices(ctx context.Context, s providers.Sandbox) ([]Status, error) {
	a, err := askTable(ctx, s, call{function: "list"})
	if err != nil {
		return nil, fmt.Errorf("listing services: %w", err)
	}
	all := a.statuses()
	services := []Status(nil)
	for _, d := range a.services {
		status := all[slices.IndexFunc(all, func(s Status) bool { return s.Name == d.name })]
		if status.State.Ended() && d.problem == nil {
			switch started, err := launch(ctx, s, d.name, d.spec, "restart"); {
			case errors.Is(err, ErrNoProcess):
				continue // it has just been stopped
			case errors.Is(err, providers.ErrInvalid):
				status.Problem = err.Error()
			case err != nil:
				return services, err
			default:
				status = started
			}
		}
		services = append(services, status)
	}
	return services, nil
}

// checkPortIsFree keeps a service from seeming to be up because another answers on its port.
func checkPortIsFree(ctx context.Context, s providers.Sandbox, name string, port int) error {
	if port == 0 {
		return nil
	}
	a, err := askTable(ctx, s, call{function: "list"})
	for _, d := range a.services {
		if d.spec.Port == port && d.name != name {
			return invalid("port %d is that of the service %q: stop that first", port, d.name)
		}
	}
	return err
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

// WaitForPort returns once something in the sandbox listens on a TCP port, and starts nothing. It gives up with a
// [*CrashError] if the port's service has crashed twice in a row. If ctx ends first, the error is also
// [providers.ErrPortClosed].
func WaitForPort(ctx context.Context, s providers.Sandbox, port int) error {
	if err := providerkit.CheckPort(port); err != nil {
		return err
	}
	for tries := 1; ; tries++ {
		open, processes, err := checkPort(ctx, s, port)
		if open {
			return nil
		}
		if i := slices.IndexFunc(processes, func(p Status) bool {
			return p.Port == port && p.State == Restarting && p.Crashes > 1
		}); i >= 0 {
			return &CrashError{processes[i]}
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

// checkPort lists the processes if the port is closed.
func checkPort(ctx context.Context, s providers.Sandbox, port int) (open bool, _ []Status, _ error) {
	check := call{function: "listening", args: []string{fmt.Sprintf("%04X", port)}}
	if dialer := providers.PortDialer(nil); s.As(&dialer) {
		conn, err := dialer.DialPort(ctx, port)
		if err == nil {
			_ = conn.Close() // it has shown what it was for
		}
		if !errors.Is(err, providers.ErrPortClosed) {
			return err == nil, nil, err
		}
		check = call{function: "list"}
	}
	a, err := askTable(ctx, s, check)
	return a.listening, a.processes, err
}
