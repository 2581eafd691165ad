package hosted

import (
	"bytes"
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
		l.Streams = append(l.Streams, &Stream{w: providerkit.OrDiscard(w), mark: []byte("\xff\xfe" + l.Tag)})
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
func (l *Launch) ExitCode() int { return l.Streams[0].exitCode }

// ErrOutputCut means that the launcher ended without passing on all of a command's output.
var ErrOutputCut = errors.New("the command's output was cut: something in the sandbox killed its launcher, or removed its files")

// lastOutputPatience is how long the output of a command that was stopped gently may take to arrive.
const lastOutputPatience = 5 * time.Second

// Run calls follow, which starts the command and passes its output on. If that fails, or ctx ends, it ends the
// command's processes by having stop run a program in the sandbox. follow's context outlasts a grace period.
func (l *Launch) Run(ctx context.Context, follow func(context.Context) error, stop func(ctx context.Context, grace time.Duration)) error {
	following, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	stopWithin := func(ctx context.Context, grace time.Duration) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace+cleanUpPatience)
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
			case <-time.After(lastOutputPatience):
			}
		}
	})
	err := follow(following)
	if abort(); !unwatch() {
		<-stopped
		err = &providers.Error{Err: ctx.Err(), NoEffect: providers.NoEffect(err)}
	}
	if err != nil && !providers.NoEffect(err) {
		stopWithin(ctx, 0)
	}
	return err
}

// Stream is a writer that passes its input on without the launcher's mark.
type Stream struct {
	w        io.Writer
	mark     []byte // its first byte is in no other place
	held     []byte // what may be the start of the mark
	ended    bool
	exitCode int
}

// exitCodeDigits follow the mark.
const exitCodeDigits = 3

// Ended reports whether the mark has come.
func (s *Stream) Ended() bool { return s.ended }

func (s *Stream) Write(p []byte) (int, error) {
	if s.ended {
		return len(p), s.pass(p)
	}
	data := p
	if len(s.held) > 0 {
		data = slices.Concat(s.held, p)
	}
	cut := bytes.Index(data, s.mark)
	if cut < 0 {
		if cut = bytes.LastIndexByte(data, s.mark[0]); cut < 0 || !bytes.HasPrefix(s.mark, data[cut:]) {
			cut = len(data)
		}
	}
	end := cut + len(s.mark) + exitCodeDigits
	if end > len(data) {
		s.held = bytes.Clone(data[cut:])
		return len(p), s.pass(data[:cut])
	}
	code, err := strconv.ParseUint(string(data[end-exitCodeDigits:end]), 10, 8)
	if err != nil {
		return 0, errors.New("the command's exit code is damaged")
	}
	s.held, s.ended, s.exitCode = nil, true, int(code)
	return len(p), s.pass(slices.Concat(data[:cut], data[end:]))
}

// Flush passes on what is held back, for a stream that has ended with no mark.
func (s *Stream) Flush() error {
	defer func() { s.held = nil }()
	return s.pass(s.held)
}

func (s *Stream) pass(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	if _, err := s.w.Write(data); err != nil {
		return providerkit.OutputError(err)
	}
	return nil
}
