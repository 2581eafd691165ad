package hosted

import (
	"context"
	_ "embed"
	"errors"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers"
)

//go:embed launch.sh
var launchScript string

// Launcher returns an adapter's own script, after the functions of launch.sh that it builds on.
func Launcher(parts ...string) string {
	return shell.Script(append([]string{shell.Enter, launchScript}, parts...)...)
}

// Launch is one command, as launch.sh runs it.
type Launch struct {
	Tag shell.Tag
	// Streams is stdout and then stderr, or one stream for both.
	Streams  []*Stream
	cmd      providers.Command
	stopping atomic.Bool
}

// NewLaunch prepares a valid command.
func NewLaunch(cmd providers.Command) *Launch {
	l := &Launch{Tag: shell.NewTag(), cmd: cmd}
	writers := []io.Writer{cmd.Stdout, cmd.Stderr}
	if providerkit.OneStream(cmd) {
		writers = writers[:1]
	}
	for _, w := range writers {
		l.Streams = append(l.Streams, newStream(w, l.Tag))
	}
	return l
}

// Program returns the launcher. Its script gets its own arguments, and then those of sandbind_launch.
func (l *Launch) Program(script string, own ...string) shell.Program {
	names := strings.Join(slices.Sorted(maps.Keys(l.cmd.Env)), " ")
	args := []string{string(l.Tag), strconv.Itoa(len(l.Streams)), strconv.FormatBool(l.cmd.Stdin != nil), names}
	p := shell.Run(l.Tag.Launcher(), script, slices.Concat(own, args, l.cmd.Argv())...)
	for name, value := range l.cmd.Env {
		p.Env["sandbind_set_"+name] = value
	}
	return p
}

// Ended reports whether the command has ended, and all its own output has been passed on.
func (l *Launch) Ended() bool {
	return !slices.ContainsFunc(l.Streams, func(s *Stream) bool { return !s.ended })
}

// Stopping reports whether a gentle stop has begun, in which the output of children is waited for to its end.
func (l *Launch) Stopping() bool { return l.stopping.Load() }

// ExitCode is the command's, once it has ended.
func (l *Launch) ExitCode() int { return l.Streams[0].ExitCode() }

// OutOfMemory reports whether the launcher said that memory ran out while the command ran.
func (l *Launch) OutOfMemory() bool { return l.Streams[0].status&outOfMemory != 0 }

// ErrOutputCut means that the launcher ended without passing on all of a command's output.
var ErrOutputCut = errors.New(
	"the command's output was cut: something in the sandbox killed its launcher, or removed its files",
)

// lastOutputTimeout is how long the output of a command that was stopped gently may take to arrive.
const lastOutputTimeout = 5 * time.Second

// Run calls follow, which starts the command and passes its output on. If that fails, or ctx ends, it ends the
// command's processes by having stop run a program in the sandbox. follow's context outlasts a grace period.
func (l *Launch) Run(
	ctx context.Context,
	follow func(context.Context) error,
	stop func(ctx context.Context, grace time.Duration),
) error {
	following, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	stopWithin := func(ctx context.Context, grace time.Duration) {
		ctx, cancel := wait.CleanupContext(ctx, grace+CleanupTimeout)
		defer cancel()
		stop(ctx, grace)
	}
	stopped := make(chan struct{})
	unwatch := context.AfterFunc(ctx, func() {
		defer close(stopped)
		defer abort()
		if l.cmd.GracePeriod > 0 {
			l.stopping.Store(true)
			stopWithin(ctx, l.cmd.GracePeriod)
			select {
			case <-following.Done():
			case <-time.After(lastOutputTimeout):
			}
		}
	})
	err := follow(following)
	abort()
	cancelled := !unwatch()
	if cancelled {
		<-stopped
		err = &providers.Error{Err: ctx.Err(), NoEffect: providers.NoEffect(err)}
	}
	if err != nil && !providers.NoEffect(err) {
		stopWithin(ctx, 0)
	}
	return err
}
