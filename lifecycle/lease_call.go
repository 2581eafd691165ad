package lifecycle

import (
	"context"
	"errors"
	"io"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// sandboxCall is one call on a sandbox. It reads input, if that is not nil, in place of the caller's own reader.
type sandboxCall func(ctx context.Context, s providers.Sandbox, input io.Reader) error

// do is call under a context that ends with the lease.
func (l *Lease) do(ctx context.Context, input io.Reader, call sandboxCall) error {
	ctx, stop := wait.EndingWith(ctx, l.workContext())
	defer stop()
	return l.call(ctx, input, call)
}

// call makes a call on the sandbox, unless the lease has ended. ctx must end with the lease.
func (l *Lease) call(ctx context.Context, input io.Reader, call sandboxCall) error {
	if cause := context.Cause(l.workContext()); cause != nil {
		return &providers.Error{Kind: cause, NoEffect: true}
	}
	err := l.callOrWake(ctx, input, call)
	err = wait.WithCause(l.workContext(), err)
	if errors.Is(err, providers.ErrUnavailable) { // Some providers report a cancellation as this too.
		return providerkit.BlameCaller(ctx, err)
	}
	return err
}

// callOrWake makes the call. If the provider had stopped the sandbox without the manager's knowing, and so certainly
// did nothing, it wakes the sandbox and makes the call once more. Nothing else is ever repeated.
func (l *Lease) callOrWake(ctx context.Context, r io.Reader, call sandboxCall) error {
	handle := l.held.Handle()
	in := newInput(r)
	if !in.rewindable() {
		// A provider may read some of the input before it finds the sandbox stopped, so that is found out first.
		_, err := handle.Sandbox.Stat(ctx, handle.Workdir)
		handle.NoteError(err)
		if errors.Is(err, providers.ErrNotRunning) {
			return l.wakeAndCall(ctx, r, call)
		}
	}
	err := call(ctx, handle.Sandbox, in.reader())
	if in.failed() {
		return err // It came from the caller's reader, and may be about another sandbox.
	}
	handle.NoteError(err)
	if errors.Is(err, providers.ErrNotRunning) && providers.NoEffect(err) {
		rewound := in.takeBack()
		if rewound {
			return l.wakeAndCall(ctx, r, call)
		}
	}
	l.m.noteHalt(ctx, handle.Env, l.info.Ref, haltIn(err))
	return err
}

func (l *Lease) wakeAndCall(ctx context.Context, r io.Reader, call sandboxCall) error {
	woken, err := l.m.acquire(ctx, requestByToken(l.info.Ref, rules.Passive))
	if err != nil {
		return &providers.Error{Kind: providers.ErrNotRunning, NoEffect: true, Err: err}
	}
	defer woken.held.ReleaseWithoutLinger()
	handle := woken.held.Handle()
	err = call(ctx, handle.Sandbox, r)
	handle.NoteError(err)
	l.m.noteHalt(ctx, handle.Env, l.info.Ref, haltIn(err))
	return err
}
