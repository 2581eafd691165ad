package daytona

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

const (
	firstPoll   = 250 * time.Millisecond // a short command has answered by then
	fastestPoll = 50 * time.Millisecond
	slowestPoll = time.Second
)

// execution is one command. One request runs it, and for a short command brings back everything. While
// that request is open, or once it has been cut, the output is fetched piece by piece.
type execution struct {
	*sandbox
	*hosted.Launch
	job     job
	start   wire.Script
	input   *input
	offsets [2]int64
	read    []string // the pieces to remove
	// Unless the output came inline and was never polled for, the spool is left to remove.
	inline, polled bool
	// cancelled means that the caller's context ended the command, and no failure did.
	cancelled bool
	// answered means that the daemon has run the request to start.
	answered atomic.Bool
}

type reply struct {
	output string
	err    error
}

var errNoRoom = errors.New("the sandbox has no room for the command's streams: /dev/shm or the disk is full")

func (s *sandbox) Exec(ctx context.Context, cmd providers.Command) (_ providers.Result, err error) {
	defer providerkit.Describe(ctx, &err, "daytona: exec", s.id)
	dir, err := providerkit.Resolve(s.workdir, cmp.Or(cmd.Dir, "."))
	if err := cmp.Or(providerkit.CheckContext(ctx), cmd.Validate(), err); err != nil {
		return providers.Result{}, err
	}
	if cmd.User != "" {
		return providers.Result{}, providerkit.Invalid("commands run as the image's user, and cannot run as another")
	}
	reading, stopReading := context.WithCancel(context.WithoutCancel(ctx))
	defer stopReading()
	x := &execution{sandbox: s, Launch: hosted.NewLaunch(cmd), input: readInput(reading, cmd.Stdin)}
	first, err := io.ReadAll(x.input.piece(ctx, firstInputSize))
	if err != nil {
		return providers.Result{}, hosted.MarkNoEffect(err)
	}
	x.job = job{x.Tag}
	more := !x.input.ended
	x.start = wire.Script{
		Text:    x.job.start(x.Launch, dir, first, more),
		Long:    true,
		Secrets: slices.Collect(maps.Values(cmd.Env)),
	}
	if err := x.Run(ctx, x.follow, x.stop); err != nil {
		return providers.Result{}, err
	}
	if !x.inline || x.polled || more {
		x.removeSpool(ctx)
	}
	return providers.Result{ExitCode: x.ExitCode()}, nil
}

// stop is called with no grace period only once follow has returned.
func (x *execution) stop(ctx context.Context, grace time.Duration) {
	mayYetStart := !x.answered.Load()
	_, err := x.toolbox.Execute(ctx, wire.Script{Text: x.job.stop(grace, mayYetStart), Long: true, Repeatable: true})
	if err != nil || grace > 0 {
		return // the sandbox may be gone
	}
	if x.cancelled && !x.inline {
		_, _ = x.fetchOutput(ctx) // the last lines often tell why it had to be stopped
	}
	x.removeSpool(ctx)
}

func (x *execution) removeSpool(ctx context.Context) {
	ctx, cancel := wait.CleanupContext(ctx, hosted.CleanupTimeout)
	defer cancel()
	// Best effort: the sandbox may be gone.
	_, _ = x.toolbox.Execute(ctx, wire.Script{Text: x.job.tend("remove"), Repeatable: true})
}

// follow starts the command, once, and passes its input and output on until it has ended.
func (x *execution) follow(ctx context.Context) error {
	var feeding sync.WaitGroup
	defer feeding.Wait()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	replied := make(chan reply, 1)
	go func() {
		output, err := x.toolbox.Execute(ctx, x.start)
		x.answered.Store(err == nil)
		replied <- reply{output, err}
	}()
	if !x.input.ended {
		feeding.Go(func() {
			if err := x.feed(ctx); err != nil {
				abort(err)
			}
		})
	}
	err := x.await(ctx, replied)
	x.cancelled = errors.Is(context.Cause(ctx), context.Canceled) && !providerkit.FromStream(err)
	if err != nil && ctx.Err() != nil && !providers.NoEffect(err) {
		return x.preferRefusal(ctx, replied, context.Cause(ctx))
	}
	return err
}

// await passes output on until the command has ended, by polling the spool and by reading the reply to the request
// that ran the command.
func (x *execution) await(ctx context.Context, replied <-chan reply) error {
	var replyErr error // set once that request has ended without settling the outcome
	var endedAt time.Time
	lastSeen := time.Now()
	pause := firstPoll
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		case r := <-replied:
			settled, err := x.readReply(ctx, r)
			if settled {
				return err
			}
			replyErr = err
		}
		before := x.offsets
		state, err := x.fetchOutput(ctx)
		progressed := x.offsets != before
		switch {
		case err != nil:
			return x.preferRefusal(ctx, replied, err)
		case state == "cut":
			return errors.New("the command's input was cut: something in the sandbox killed the process that fed it")
		case x.Ended() && (state != "running" || x.childrenTimedOut(endedAt)):
			return nil
		case x.Ended(): // its children have a moment to end their output
			endedAt = cmp.Or(endedAt, time.Now())
			pause = shell.ChildOutputTimeout / 4
			continue
		case state == "killed":
			return hosted.ErrOutputCut
		case state == "full":
			return &providers.Error{Kind: providers.ErrCapacity, Err: errNoRoom}
		case state == "running" || progressed:
			lastSeen = time.Now()
		case state == "exited" && replyErr != nil:
			return hosted.ErrOutputCut
		case replyErr != nil:
			return hosted.Explain(ctx, x.provider, x.id, replyErr, false, providers.ErrUnavailable)
		case time.Since(lastSeen) > x.provider.client.Stall:
			return errors.New("the command is not running, and its reply has not come")
		}
		pause = x.nextPause(pause, progressed)
	}
}

// childrenTimedOut reports whether the children of a command that ended at endedAt have had their time to write.
// During a gentle stop they have no limit.
func (x *execution) childrenTimedOut(endedAt time.Time) bool {
	return !x.Stopping() && !endedAt.IsZero() && time.Since(endedAt) > shell.ChildOutputTimeout
}

// nextPause returns how long to wait before the next poll.
func (x *execution) nextPause(last time.Duration, progressed bool) time.Duration {
	switch {
	case len(x.read) > 0:
		return 0 // the command may be waiting for room
	case progressed:
		return fastestPoll
	}
	return min(max(last*3/2, fastestPoll), slowestPoll)
}

// readReply returns the command's outcome if the reply settles it. Otherwise the error is for the case that the
// job's spool does not tell more.
func (x *execution) readReply(ctx context.Context, r reply) (settled bool, _ error) {
	if neverRan(r.err) {
		return true, x.classify(ctx, r.err)
	}
	said, err := x.job.parseReport(r.output)
	err = cmp.Or(r.err, err)
	switch {
	case err != nil:
		return false, err
	case said.state == "nodir":
		return true, providerkit.Invalid("the command's directory does not exist, or cannot be entered")
	case said.state == "nospace":
		return true, providerkit.Refuse(providers.ErrCapacity, "%w", errNoRoom)
	case said.state == "inline":
		x.inline = true
		return true, x.passInline(said.inline)
	}
	return false, hosted.ErrOutputCut
}

func neverRan(err error) bool {
	e := rest.Failure(err)
	return e.Unsent || e.Status == http.StatusTooManyRequests || refusedByProxy(e)
}

// preferRefusal prefers, to the error of a later request, a reply which says that the command never ran.
func (x *execution) preferRefusal(ctx context.Context, replied <-chan reply, err error) error {
	select {
	case r := <-replied:
		if neverRan(r.err) {
			return x.classify(context.WithoutCancel(ctx), r.err)
		}
	default:
	}
	return hosted.MarkUncertain(err)
}
