package docker

import (
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

const (
	// killPatience is how long the ending of a cancelled command is kept at, however slow the engine or the host.
	killPatience = 10 * time.Minute
	// survivalPatience is how long its processes may outlast being killed, as they do while they wait for a disk.
	survivalPatience = time.Minute
)

// stop ends the command's processes. If ctx ends first it returns, and that work goes on.
func (x *execution) stop(ctx context.Context, grace time.Duration) {
	done := make(chan struct{})
	x.stopping = append(x.stopping, done)
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace+killPatience)
		defer cancel()
		if reason, must := x.kill(ctx, grace); must {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
			defer cancel()
			halt, _ := x.process.sandbox.halt(ctx, reason) // if the engine does not answer, nothing more can be done
			x.halt.Store(halt)
		}
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// kill runs the script that ends the command until that succeeds. It reports whether the container must be stopped
// instead, which only what the sandbox does can make so.
func (x *execution) kill(ctx context.Context, grace time.Duration) (_ haltReason, mustHalt bool) {
	s := x.process.sandbox
	var failingSince time.Time
	for tries := 1; ; tries++ {
		p, err := s.tryStart(ctx, task{Program: x.Tag.Stop(grace, false), user: x.user, dir: "/"})
		began := err == nil
		if began {
			err = x.awaitKill(ctx, p)
		}
		switch {
		case err == nil:
			x.endInput()
			return haltReason{}, false
		case errors.Is(err, errProcessLimit):
			return atProcessLimit, true
		case errors.Is(err, providers.ErrNotRunning), errors.Is(err, providers.ErrNotFound):
			return haltReason{}, false
		case !began: // the engine is slow, or away
		case failingSince.IsZero() && ctx.Err() == nil:
			failingSince = time.Now()
		case time.Since(failingSince) > survivalPatience:
			return unkillable, true
		}
		if wait.Sleep(ctx, wait.BackOff(200*time.Millisecond, 10*time.Second, tries)) != nil {
			return haltReason{}, false
		}
	}
}

func (x *execution) awaitKill(ctx context.Context, p *process) error {
	code, _, err := p.finish(ctx, nil)
	if err == nil && code != 0 {
		return p.sandbox.explain(ctx, errors.New("some of the command's processes are left"))
	}
	return err
}

// close ends the connection, but not before a cancelled command is dead, or that could take its input for complete.
func (x *execution) close() {
	if len(x.stopping) == 0 {
		x.process.conn.Close()
		return
	}
	go func() {
		for _, done := range x.stopping {
			<-done
		}
		x.process.conn.Close()
	}()
}
