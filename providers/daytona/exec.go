package daytona

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona/internal/wire"
	"github.com/sandbind/sandbind/providers/internal/hosted"
	"github.com/sandbind/sandbind/providers/internal/rest"
)

const (
	firstPoll   = 250 * time.Millisecond // a short command has answered by then
	fastestPoll = 50 * time.Millisecond
	slowestPoll = time.Second
	statusEvery = 5 * time.Second
	maxChunk    = 16 << 20
)

var streamFiles = [2]string{"/out", "/err"}

// execution is one command. One request runs it, and for a short command brings back everything. While
// that request is open, or once it has been cut, the output files are read by offset.
type execution struct {
	*sandbox
	job     job
	streams [2]io.Writer
	offsets [2]int64
}

type reply struct {
	output string
	err    error
}

func (s *sandbox) Exec(ctx context.Context, cmd providers.Command) (_ providers.Result, err error) {
	defer providerkit.Describe(&err, "daytona: exec", s.id)
	dir, err := providerkit.Resolve(s.workdir, cmp.Or(cmd.Dir, "."))
	if err := cmp.Or(providerkit.Live(ctx), cmd.Validate(), err); err != nil {
		return providers.Result{}, err
	}
	if cmd.User != "" {
		return providers.Result{}, providerkit.Refuse(providers.ErrInvalid, "commands cannot run as another user: see Options.User")
	}
	x := &execution{sandbox: s, job: job{random.Hex(12)}, streams: [2]io.Writer{providerkit.OrDiscard(cmd.Stdout), providerkit.OrDiscard(cmd.Stderr)}}
	if cmd.Stdin != nil {
		if err := s.classify(ctx, s.toolbox.Upload(ctx, x.job.dir()+"/in", cmd.Stdin)); err != nil {
			if !providers.NoEffect(err) {
				x.cleanUp(ctx, "sleep 0.1; "+x.job.remove())
			}
			return providers.Result{}, err
		}
	}
	ended, err := x.run(ctx, wire.Script{Text: x.job.start(cmd, dir), Long: true, Secrets: slices.Collect(maps.Values(cmd.Env))})
	switch {
	case err != nil && !providers.NoEffect(err):
		x.cleanUp(ctx, x.job.kill())
	case ended.state == "exit":
		x.cleanUp(ctx, x.job.remove())
	}
	return providers.Result{ExitCode: ended.exitCode}, err
}

func (x *execution) cleanUp(ctx context.Context, script string) {
	ctx, cancel := hosted.Afterwards(ctx)
	defer cancel()
	_, _, _ = x.toolbox.Execute(ctx, wire.Script{Text: script, Repeatable: true}) // the sandbox may be gone
}

func (x *execution) run(ctx context.Context, script wire.Script) (report, error) {
	sending, hangUp := context.WithCancel(ctx)
	defer hangUp()
	replied := make(chan reply, 1)
	go func() {
		_, output, err := x.toolbox.Execute(sending, script)
		replied <- reply{output, err}
	}()
	ended, err := x.await(ctx, replied)
	if err != nil {
		return report{}, err
	}
	return ended, hosted.Unsure(x.finish(ctx, ended))
}

// await passes output on until the command has ended. It never sends the command again.
func (x *execution) await(ctx context.Context, replied <-chan reply) (report, error) {
	var lost error // why the reply will not come
	lastStatus, lastSeen := time.Now(), time.Now()
	for pause := firstPoll; ; {
		select {
		case <-ctx.Done():
			return report{}, ctx.Err()
		case <-time.After(pause):
		case r := <-replied:
			if e := rest.Failure(r.err); r.err == nil || e.Unsent || e.Status == http.StatusTooManyRequests || turnedAway(e) {
				return x.readReply(ctx, r)
			}
			lost = r.err
		}
		copied, err := x.copyOutput(ctx, [2]int64{-1, -1})
		if err != nil {
			return report{}, x.unlessRefused(ctx, replied, err)
		}
		if pause = min(pause*3/2, slowestPoll); copied {
			pause = fastestPoll
		}
		if lost == nil && time.Since(lastStatus) < statusEvery {
			continue
		}
		lastStatus = time.Now()
		switch status, err := x.status(ctx); {
		case err != nil || status.ended():
			return status, hosted.Unsure(err)
		case status.state == "running":
			lastSeen = time.Now()
		case lost != nil:
			return report{}, hosted.Explain(ctx, x.provider, x.id, lost, false, providers.ErrUnavailable)
		case time.Since(lastSeen) > x.provider.client.Stall:
			return report{}, errors.New("the command is not running, and its reply has not come")
		}
	}
}

// unlessRefused prefers, to the error of a poll, a reply which says that the command never ran.
func (x *execution) unlessRefused(ctx context.Context, replied <-chan reply, err error) error {
	select {
	case r := <-replied:
		if e := rest.Failure(r.err); e.Unsent || turnedAway(e) {
			return x.classify(ctx, r.err)
		}
	default:
	}
	return hosted.Unsure(err)
}

func (x *execution) readReply(ctx context.Context, r reply) (report, error) {
	if r.err != nil {
		return report{}, x.classify(ctx, r.err)
	}
	ended, err := x.job.parseReport(r.output)
	switch {
	case err != nil:
		return report{}, hosted.Explain(ctx, x.provider, x.id, err, false, providers.ErrUnavailable)
	case !ended.ended():
		return report{}, providerkit.Refuse(providers.ErrInvalid, "the command's directory does not exist")
	}
	return ended, nil
}

func (x *execution) status(ctx context.Context) (report, error) {
	_, output, err := x.toolbox.Execute(ctx, wire.Script{Text: x.job.status(), Repeatable: true})
	if err != nil {
		return report{}, x.classify(ctx, err)
	}
	return x.job.parseReport(output)
}

// finish passes on the rest of the output, and fails rather than leave any out.
func (x *execution) finish(ctx context.Context, ended report) error {
	for i, data := range ended.inline {
		if x.offsets[i] < int64(len(data)) {
			if err := x.pass(i, data[x.offsets[i]:]); err != nil {
				return err
			}
		}
	}
	for x.offsets[0] < ended.sizes[0] || x.offsets[1] < ended.sizes[1] {
		if copied, err := x.copyOutput(ctx, ended.sizes); err != nil || !copied {
			return cmp.Or(err, errors.New("the command's output vanished before it was read"))
		}
	}
	return nil
}

// copyOutput passes on one chunk of each stream that has not reached its size, where -1 is not known yet.
func (x *execution) copyOutput(ctx context.Context, sizes [2]int64) (copied bool, err error) {
	before := x.offsets
	for i, file := range streamFiles {
		if sizes[i] >= 0 && x.offsets[i] >= sizes[i] {
			continue
		}
		chunk, size, err := x.toolbox.DownloadRange(ctx, x.job.dir()+file, x.offsets[i], maxChunk)
		if e := rest.Failure(err); e.Status == http.StatusNotFound && !turnedAway(e) {
			continue // not made yet, or removed already
		}
		if err != nil {
			return false, x.classify(ctx, err)
		}
		if limit := x.provider.cfg.MaxOutput; size > limit {
			err = &providers.Error{Kind: providers.ErrCapacity, Err: fmt.Errorf("the command wrote over MaxOutput, %d bytes", limit)}
		} else {
			err = x.copyChunk(i, chunk)
		}
		if _ = chunk.Close(); err != nil {
			return false, err
		}
	}
	return x.offsets != before, nil
}

// copyChunk forgives a cut download, since the next one starts where it stopped.
func (x *execution) copyChunk(stream int, chunk io.Reader) (writing error) {
	before := x.offsets[stream]
	_, err := io.Copy(providerkit.WriterFunc(func(p []byte) (int, error) {
		writing = x.pass(stream, p)
		return len(p), writing
	}), chunk)
	if x.offsets[stream] == before {
		return err
	}
	return writing
}

func (x *execution) pass(stream int, data []byte) error {
	if _, err := x.streams[stream].Write(data); err != nil {
		return fmt.Errorf("writing output: %w", err)
	}
	x.offsets[stream] += int64(len(data))
	return nil
}
