package daytona

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
)

const (
	firstInputSize = 48 << 10 // in base64 it must fit in one variable
	inputPieceSize = 4 << 20
	// gatherFor is how long a piece waits for a slow source, before it goes with what it has.
	gatherFor = 100 * time.Millisecond
)

// input is a command's stdin. The first piece travels with the command. The others are uploaded, and the
// sandbox holds two of them at most.
type input struct {
	chunks  chan []byte
	failure error // of the source; set before chunks is closed
	pending []byte
	ended   bool
}

// readInput reads r until ctx ends, on a goroutine of its own, since a Read may block for ever.
func readInput(ctx context.Context, r io.Reader) *input {
	in := &input{chunks: make(chan []byte), ended: r == nil}
	if in.ended {
		return in
	}
	go func() {
		send := providerkit.WriterFunc(func(p []byte) (int, error) {
			select {
			case in.chunks <- bytes.Clone(p):
				return len(p), nil
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		})
		complete, err := providerkit.Feed(send, r, 64<<10)
		in.failure = err
		if complete || err != nil {
			close(in.chunks)
		}
	}()
	return in
}

// await returns once there is data, the input has ended, or giveUp fires.
func (in *input) await(ctx context.Context, giveUp <-chan time.Time) error {
	if len(in.pending) > 0 || in.ended {
		return nil
	}
	select {
	case chunk, open := <-in.chunks:
		if !open && in.failure != nil {
			return in.failure
		}
		in.pending = chunk
		in.ended = !open
	case <-giveUp:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// piece returns up to size bytes, and fewer if the source is slow.
func (in *input) piece(ctx context.Context, size int64) io.Reader {
	deadline := time.Now().Add(gatherFor)
	return io.LimitReader(providerkit.ReaderFunc(func(p []byte) (int, error) {
		if err := in.await(ctx, time.After(max(time.Until(deadline), gatherFor/10))); err != nil {
			return 0, err
		}
		if len(in.pending) == 0 {
			return 0, io.EOF
		}
		n := copy(p, in.pending)
		in.pending = in.pending[n:]
		return n, nil
	}), size)
}

// feed uploads the pieces after the first. It returns nil once the command has all of its input, or takes no
// more. Only then does that input end.
func (x *execution) feed(ctx context.Context) error {
	var found report
	for found.spool == "" {
		var err error
		found, err = x.ask(ctx, wire.Script{Text: x.job.tend("locate"), Long: true, Repeatable: true})
		// If the command could not start, the reply to that request tells why, and whether it had any effect.
		if err == nil {
			continue
		}
		if err := wait.Sleep(ctx, firstPoll); err != nil {
			return err
		}
	}
	for n := 0; ; n++ {
		if err := x.input.await(ctx, nil); err != nil {
			return err
		}
		last := x.input.ended // and so this piece is empty
		number := strconv.Itoa(n)
		if err := x.toolbox.Upload(ctx, found.spool+".upload."+number, x.input.piece(ctx, inputPieceSize)); err != nil {
			return x.classify(ctx, err)
		}
		said, err := x.ask(ctx, wire.Script{Text: x.job.tend("hand_over", number), Long: true, Repeatable: true})
		if err != nil || said.state != "reading" || last {
			return err
		}
	}
}
