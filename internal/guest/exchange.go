package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/untrusted"
	"github.com/sandbind/sandbind/providers"
)

const (
	maxTries = 3
	// maxSilence is how long a guest may send nothing, not even its heartbeat.
	maxSilence = 6 * wire.Heartbeat
	// allowance is how long an operation may take, besides its own wait.
	allowance = 2 * time.Minute

	defaultMaxResult = 4 << 20
	// maxValues bounds the JSON values in a result. It leaves room for the names of more variables than a notebook has.
	maxValues = 50_000
	// maxFrames bounds the frames that carry no new output. Heartbeats would take months to reach it.
	maxFrames = 1 << 20
)

var (
	errCut    = errors.New("the sandbox's guest or its relay was ended in the middle of a request")
	errSilent = fmt.Errorf("the sandbox's guest has said nothing for %v", maxSilence)
	errLate   = errors.New("the sandbox's guest has not answered in time")
)

// exchange is one request, over as many tries as it takes.
type exchange struct {
	target    target
	request   wire.Request
	once      bool
	maxResult int
	result    any
	Options

	// next is the offset after the output that has been passed on, of which there has been so much.
	next, passed int64
}

func newExchange[In, Out any](t target, op wire.Op[In, Out], in In, out *Out, opts Options) *exchange {
	return &exchange{
		target: t,
		request: wire.Request{
			Op:        op.Name,
			Variables: t.variables(),
			Settings:  t.settings(),
			Inherited: t.inherited(),
			Input:     wire.Encode(in),
		},
		once:      op.Once,
		maxResult: cmp.Or(op.MaxResult, defaultMaxResult),
		result:    out,
		Options:   opts,
	}
}

func (x *exchange) run(ctx context.Context) error {
	c, err := x.open(ctx)
	if err == nil {
		c.finish()
	}
	return err
}

// open returns once the result has come. The caller ends the channel.
func (x *exchange) open(ctx context.Context) (channel, error) {
	for tries := 1; ; tries++ {
		c, err := x.target.send(ctx, x.frames())
		wasSent := err == nil
		if wasSent {
			err = x.receive(ctx, c)
			if err == nil {
				return c, nil
			}
			c.abandon(err)
			// The guest may have begun the work, and died before it could say so.
			x.request.Resumed = x.request.Resumed || !c.isReused()
		}
		if tries == maxTries || ctx.Err() != nil || x.once && wasSent {
			return nil, err
		}
		if !x.isWorthRetrying(err, wasSent && c.isReused()) {
			return nil, err
		}
	}
}

func (x *exchange) frames() []byte {
	x.request.HasBody = len(x.Body) > 0
	frames := wire.Frame(wire.KindRequest, wire.Encode(x.request))
	if x.request.HasBody {
		return append(frames, wire.Frame(wire.KindRequest, x.Body)...)
	}
	return frames
}

func (x *exchange) isWorthRetrying(err error, wasReused bool) bool {
	switch {
	case errors.As(err, new(callersError)), errors.As(err, new(*wire.Error)):
		return false
	case errors.Is(err, errCut), errors.Is(err, errSilent):
		return true
	case errors.As(err, new(*providers.Halt)) && x.DespiteHalt:
		return true
	}
	// A relay that was idle may have ended unseen, as when its sandbox was paused.
	return wasReused && !x.request.Resumed && errors.As(err, new(*providers.Error))
}

// callersError is one from [Options.Output].
type callersError struct{ error }

func (e callersError) Unwrap() error { return e.error }

// receive reads frames until the last. Time that is spent in the caller's function does not count against the guest.
func (x *exchange) receive(ctx context.Context, c channel) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer context.AfterFunc(ctx, c.interrupt)()
	silence := time.AfterFunc(maxSilence, func() { fail(errSilent) })
	defer silence.Stop()
	reader := heardReader{c, silence}

	deadline := time.Now().Add(x.Wait + allowance)
	timer := time.AfterFunc(time.Until(deadline), func() { fail(errLate) })
	defer timer.Stop()
	for idleFrames := 0; idleFrames < maxFrames; idleFrames++ {
		kind, payload, err := wire.ReadFrame(reader, x.maxResult)
		if err != nil {
			return cmp.Or(context.Cause(ctx), explainRead(err))
		}
		x.request.Resumed = true
		switch kind {
		case wire.KindAlive:
		case wire.KindOutput:
			silence.Stop()
			timer.Stop()
			began, passed := time.Now(), x.passed
			if err := x.passOn(payload); err != nil {
				return err
			}
			if x.passed > passed {
				idleFrames--
			}
			deadline = deadline.Add(time.Since(began))
			silence.Reset(maxSilence)
			timer.Reset(time.Until(deadline))
		case wire.KindResult:
			return decode(payload, x.result)
		case wire.KindFailure:
			return decodeFailure(payload)
		default:
			return nonsense(fmt.Errorf("a frame of the kind %q", byte(kind)))
		}
	}
	return nonsense(errors.New("frames with nothing new"))
}

// heardReader restarts a timer whenever bytes arrive.
type heardReader struct {
	io.Reader
	silence *time.Timer
}

func (r heardReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.silence.Reset(maxSilence)
	return n, err
}

func explainRead(err error) error {
	switch {
	case errors.Is(err, wire.ErrFrame):
		return nonsense(err)
	case err == io.EOF, err == io.ErrUnexpectedEOF: //nolint:errorlint // A provider's error may wrap them.
		return errCut
	}
	return err
}

// passOn leaves out what an earlier try has passed on.
func (x *exchange) passOn(payload []byte) error {
	offset, data, err := wire.ParseOutput(payload)
	if err != nil {
		return nonsense(err)
	}
	seen := min(max(x.next-offset, 0), int64(len(data)))
	data = data[seen:]
	if len(data) == 0 {
		return nil
	}
	x.passed += int64(len(data))
	if x.passed > x.MaxOutput {
		return nonsense(fmt.Errorf("over %d bytes of output", x.MaxOutput))
	}
	x.next = offset + seen + int64(len(data))
	if err := x.Output(offset+seen, data); err != nil {
		return callersError{err}
	}
	return nil
}

// errNonsense means that something in the sandbox has answered in the guest's place, or has damaged it.
var errNonsense = errors.New("the sandbox's guest has sent what makes no sense")

func nonsense(detail error) error {
	return fmt.Errorf("%w: %s", errNonsense, printable(detail.Error()))
}

func decode(payload []byte, result any) error {
	if err := untrusted.Unmarshal(payload, result, maxValues); err != nil {
		return nonsense(err)
	}
	return nil
}

// kinds has the only errors of a provider's that a guest can claim.
var kinds = map[wire.Code]error{
	wire.Invalid:     providers.ErrInvalid,
	wire.Capacity:    providers.ErrCapacity,
	wire.PortClosed:  providers.ErrPortClosed,
	wire.Unsupported: errors.ErrUnsupported,
}

func decodeFailure(payload []byte) error {
	failure := new(wire.Error)
	if err := decode(payload, failure); err != nil {
		return err
	}
	failure.Message = printable(failure.Message)
	if kind := kinds[failure.Code]; kind != nil {
		return fmt.Errorf("%w: %w", kind, failure)
	}
	return failure
}

// printable makes a sandbox's words fit for an error.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, fmt.Sprintf("%.1000s", text))
}
