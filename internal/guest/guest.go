// Package guest is the host's side of the program that runs inside a sandbox: it installs that, reaches it, and
// bounds what it says.
//
// The guest outlives any command. A relay, which is one command, joins its input and output to the guest. On a lease
// whose provider is [providers.Duplex], one relay carries all exchanges. Otherwise each has its own.
package guest

import (
	"context"
	"time"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

// stopTime covers a stop's grace period, or Python's interrupts, and the kill.
const stopTime = 15 * time.Second

// Options is what an exchange needs besides its input.
type Options struct {
	// Output gets up to MaxOutput bytes, in order and each once. A gap between offsets is output that was dropped.
	Output    func(offset int64, data []byte) error
	MaxOutput int64
	// Body is sent after the input, for an operation that takes one.
	Body []byte
	// Wait is how long the operation itself may wait, as for a command.
	Wait time.Duration
	// Stop, if it has a name, is sent with StopName once ctx ends or the lease is interrupted. [Do] then waits a little
	// for the result, and returns it beside the error. Without it, the work goes on.
	Stop     wire.Op[string, wire.None]
	StopName string
	// DespiteHalt wakes a sandbox that its provider has halted in the middle, and asks what became of the work.
	DespiteHalt bool
}

// Do has one exchange with a sandbox's guest, and installs or starts that if need be. If the guest or its relay is
// killed meanwhile, Do takes the exchange up again. The result is bounded in size, and is otherwise not to be trusted.
func Do[In, Out any](
	ctx context.Context, s providers.Sandbox, op wire.Op[In, Out], in In, opts Options,
) (out Out, err error) {
	t := newTarget(s)
	asked, release := wait.EndingWith(ctx, t.workContext())
	defer release()
	if err := providerkit.CheckContext(ctx); err != nil {
		return out, providerkit.BlameCaller(ctx, err)
	}
	x := newExchange(t, op, in, &out, opts)
	if opts.Stop.Name == "" {
		err = x.run(asked)
		return out, endedBy(asked, err)
	}

	running, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	stopped := make(chan struct{})
	unwatch := context.AfterFunc(asked, func() {
		defer close(stopped)
		time.AfterFunc(stopTime, abandon)
		if err := cleanUp(ctx, t, opts.Stop, opts.StopName); err != nil {
			abandon() // On a lease that has ended, the work goes on.
		}
	})
	err = x.run(running)
	if unwatch() {
		return out, err
	}
	<-stopped
	return out, endedBy(asked, asked.Err())
}

// endedBy returns an error that matches a context's error and its cause, if that has ended and there is an error.
func endedBy(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil {
		return err
	}
	return providerkit.BlameCaller(ctx, ctx.Err())
}

// CleanUp is [Do] for a short step that must be tried even if ctx has ended, or the lease has been interrupted.
func CleanUp[In any](ctx context.Context, s providers.Sandbox, op wire.Op[In, wire.None], in In) error {
	return cleanUp(ctx, newTarget(s), op, in)
}

func cleanUp[In any](ctx context.Context, t target, op wire.Op[In, wire.None], in In) error {
	ctx, cancel := wait.CleanupContext(ctx, stopTime)
	defer cancel()
	return newExchange(t, op, in, new(wire.None), Options{}).run(ctx)
}

// Warm installs and starts a sandbox's guest.
func Warm(ctx context.Context, s providers.Sandbox) error {
	_, err := Do(ctx, s, wire.Ping, wire.None{}, Options{})
	return err
}

// CellRunner is an ability of a sandbox that runs a cell as part of a larger exchange.
type CellRunner interface {
	RunCell(ctx context.Context, cell wire.Cell, opts Options) (wire.CellResult, error)
}
