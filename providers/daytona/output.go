package daytona

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

// passInline passes on what has not been fetched of streams that came whole. An empty stderr is left out.
func (x *execution) passInline(streams [][]byte) error {
	for i, data := range streams[:min(len(streams), len(x.Streams))] {
		fetched := min(x.offsets[i], int64(len(data)))
		if err := x.pass(i, data[fetched:]); err != nil {
			return err
		}
		if !x.Streams[i].Ended() {
			return hosted.ErrOutputCut
		}
	}
	return nil
}

// fetchOutput passes on what is new in the job's spool, and returns the state that the job was in before that.
func (x *execution) fetchOutput(ctx context.Context) (state string, _ error) {
	status, err := x.ask(ctx, wire.Script{Text: x.job.tend("status", x.read...), Repeatable: true})
	if err != nil {
		return "", err
	}
	x.read = nil
	x.polled = true
	for i, p := range status.pieces {
		if p.stream >= len(x.Streams) || x.offsets[p.stream] < p.start {
			return "", hosted.ErrOutputCut
		}
		for x.offsets[p.stream] < p.start+p.size {
			before := x.offsets[p.stream]
			if err := x.fetchPiece(ctx, p); err != nil {
				return "", err
			}
			if x.offsets[p.stream] == before {
				return "running", nil // a short command's launcher has removed the piece, and the reply has it
			}
		}
		// A piece can be removed once the stream has been read up to the next one.
		hasNext := i+1 < len(status.pieces) && status.pieces[i+1].stream == p.stream
		if hasNext && x.offsets[p.stream] >= status.pieces[i+1].start {
			x.read = append(x.read, p.path)
		}
	}
	return status.state, nil
}

// fetchPiece passes on the rest of a piece. A download that is cut after some progress is not an error, since the
// next one starts where it stopped.
func (x *execution) fetchPiece(ctx context.Context, p piece) error {
	before := x.offsets[p.stream]
	data, err := x.toolbox.DownloadFrom(ctx, p.path, before-p.start)
	if e := rest.Failure(err); e.Status == http.StatusNotFound && !refusedByProxy(e) {
		return nil
	}
	if err != nil {
		return x.classify(ctx, err)
	}
	defer data.Close()
	var writeErr error
	output := providerkit.WriterFunc(func(b []byte) (int, error) {
		writeErr = x.pass(p.stream, b)
		return len(b), writeErr
	})
	_, err = io.Copy(output, data)
	if writeErr == nil && x.offsets[p.stream] == before {
		return err
	}
	return writeErr
}

// maxMarkSize allows, in MaxOutput, for what the launcher adds to a stream.
const maxMarkSize = 32

func (x *execution) pass(stream int, data []byte) error {
	limit := x.provider.cfg.MaxOutput
	written := x.offsets[stream] + int64(len(data)) - maxMarkSize
	if limit > 0 && written > limit && !x.Streams[stream].Ended() {
		detail := fmt.Errorf("the command wrote over MaxOutput, %d bytes", limit)
		return &providers.Error{Kind: providers.ErrCapacity, Err: detail}
	}
	x.offsets[stream] += int64(len(data))
	_, err := x.Streams[stream].Write(data)
	return err
}

// ask runs a script that reports on the job. It tries again if the command's own pkill may have hit the script.
func (x *execution) ask(ctx context.Context, script wire.Script) (report, error) {
	for tries := 1; ; tries++ {
		output, err := x.toolbox.Execute(ctx, script)
		if err != nil {
			return report{}, x.classify(ctx, err)
		}
		if said, err := x.job.parseReport(output); err == nil || tries == 3 {
			return said, err
		}
	}
}
