package daytona

import (
	"context"
	"io"
	"strconv"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
)

const (
	firstInputSize = 48 << 10 // in base64 it must fit in one variable
	inputPieceSize = 4 << 20
)

// readAhead returns the start of a command's input, which travels with the command, and whether more may follow.
func readAhead(ctx context.Context, r io.Reader) (first []byte, more bool, err error) {
	if r == nil {
		return nil, false, nil
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(io.LimitReader(providerkit.Input(ctx, r), firstInputSize))
		done <- err
	}()
	select {
	case err := <-done:
		return data, len(data) == firstInputSize, err
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
}

// input is the rest of a command's input. It is uploaded in pieces, of which the sandbox holds two at most.
type input struct {
	*sandbox
	job  job
	rest io.Reader
}

// feed returns nil once the command has all of its input, or takes no more. Only then does that input end.
func (in *input) feed(ctx context.Context) error {
	var found report
	for found.spool == "" {
		var err error
		if found, err = in.ask(ctx, in.job, wire.Script{Text: in.job.tend("locate"), Long: true, Repeatable: true}); err != nil {
			return err
		}
	}
	for n, ended := 0, false; ; n++ {
		piece := &io.LimitedReader{R: in.rest, N: inputPieceSize}
		if ended {
			piece.N = 0
		}
		if err := in.toolbox.Upload(ctx, found.spool+".upload."+strconv.Itoa(n), piece); err != nil {
			return in.classify(ctx, err)
		}
		if ctx.Err() != nil {
			return ctx.Err() // the piece may still be being read
		}
		said, err := in.ask(ctx, in.job, wire.Script{Text: in.job.tend("hand_over", strconv.Itoa(n)), Long: true, Repeatable: true})
		if err != nil || said.state != "reading" || ended || piece.N == inputPieceSize {
			return err
		}
		ended = piece.N > 0
	}
}
