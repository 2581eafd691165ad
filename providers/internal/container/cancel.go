package container

import (
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

const (
	// killTimeout bounds the tries to end a cancelled command, however slow the runtime or the host is.
	killTimeout = 10 * time.Minute
	// survivalTimeout is how long its processes may outlast being killed, as they do while they wait for a disk.
	survivalTimeout = time.Minute
)

// stop ends the command's processes. If ctx ends first it returns, and the work goes on in the background.
func (x *execution) stop(ctx context.Context, grace time.Duration) {
	done := make(chan struct{})
	x.stopping.Go(func() {
		defer close(done)
		x.killOrHalt(ctx, grace)
	})
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// killOrHalt ends the command's processes, and stops the whole container if that is the only way.
func (x *execution) killOrHalt(ctx context.Context, grace time.Duration) {
	killCtx, cancelKill := wait.CleanupContext(ctx, grace+killTimeout)
	defer cancelKill()
	reason, mustHalt := x.kill(killCtx, grace)
	if !mustHalt {
		return
	}
	haltCtx, cancelHalt := wait.CleanupContext(ctx, time.Minute)
	defer cancelHalt()
	halt, _ := x.process.sandbox.Runtime.Halt(
		haltCtx,
		reason,
	) // if the runtime does not answer, nothing more can be done
	x.halt.Store(halt)
}

// kill runs the script that ends the command until that succeeds. It reports whether the container must be stopped
// instead. Only the sandbox's own behaviour leads to that; a slow runtime never does.
func (x *execution) kill(ctx context.Context, grace time.Duration) (_ HaltReason, mustHalt bool) {
	s := x.process.sandbox
	var failingSince time.Time
	for tries := 1; ; tries++ {
		p, err := s.tryStart(ctx, Task{Program: x.Tag.Stop(grace, false), User: x.user, Dir: "/"})
		started := err == nil
		if started {
			err = x.awaitKill(ctx, p)
		}
		switch {
		case err == nil:
			x.endInput()
			return "", false
		case errors.Is(err, ErrProcessLimit):
			return AtProcessLimit, true
		case errors.Is(err, providers.ErrNotRunning), errors.Is(err, providers.ErrNotFound):
			return "", false
		case !started: // the runtime is slow or unreachable, so try again
		case failingSince.IsZero() && ctx.Err() == nil:
			failingSince = time.Now()
		case time.Since(failingSince) > survivalTimeout:
			return Unkillable, true
		}
		if wait.Sleep(ctx, wait.BackOff(200*time.Millisecond, 10*time.Second, tries)) != nil {
			return "", false
		}
	}
}

func (x *execution) awaitKill(ctx context.Context, p *process) error {
	code, _, err := p.finish(ctx, nil)
	if err == nil && code != 0 {
		return p.sandbox.Runtime.Explain(ctx, errors.New("some of the command's processes are left"))
	}
	return err
}

// close ends the connection once every stop has finished. Closing it sooner would end the input of a cancelled
// command, which could then act on partial input.
func (x *execution) close() {
	go func() {
		x.stopping.Wait()
		x.process.conn.Close()
	}()
}
