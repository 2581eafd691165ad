//go:build linux

package calls

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/table"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

const (
	stopGrace = 2 * time.Second
	// Once a call has sent liveOutput, it sends only a sample at each pause, and then the last finalOutput.
	liveOutput   = 8 << 20
	sampleOutput = 4 << 10
	samplePause  = time.Second / 2
	finalOutput  = 1 << 20
	// feedAllowance is how long a command gets to read its input, besides the time to yield.
	feedAllowance = 10 * time.Second
)

var errCleared = refuse("This call was made before, and its result is gone. It may or may not have taken effect.")

func (r *Runner) followShell(ctx context.Context, t *try) error {
	command, err := r.Table.Find(wire.Ref{Name: t.record.Command})
	if err != nil {
		return errCleared
	}
	return r.follow(ctx, t, command, t.Shell.Yield)
}

func (r *Runner) poll(ctx context.Context, t *try) error {
	command, err := r.Table.Find(t.Poll.Ref)
	if err != nil {
		return refuse("There is no such command, or its result has been cleared.")
	}
	unsent := t.record.Text
	if t.isFirst {
		unsent = feed(context.WithoutCancel(ctx), command, *t.Poll)
		r.update(t.record.Name, func(rec *record) { rec.Text = unsent })
	}
	yield := t.Poll.Yield
	if t.Poll.Stop {
		command.Stop(stopGrace)
		yield = max(yield, 2*stopGrace)
	}
	if err := r.follow(ctx, t, command, yield); err != nil || unsent == "" {
		return err
	}
	return refuse("%s", unsent)
}

// feed returns why the input was not sent, or "".
func feed(ctx context.Context, command *table.Entry, p wire.Poll) string {
	ctx, cancel := context.WithTimeout(ctx, p.Yield+feedAllowance)
	defer cancel()
	var err error
	if p.Input != "" {
		err = command.Feed(ctx, []byte(p.Input))
	}
	if err == nil && p.EndInput {
		err = command.CloseInput(ctx)
	}
	switch {
	case err == nil:
		return ""
	case wire.CodeOf(err) == wire.InputClosed:
		return "[The input was not sent: the command has ended, its stdin was closed, or it was not started " +
			"with interactive set.]"
	}
	return "[The command is not reading, so only part of the input was sent.]"
}

// follow sends a command's output until it ends or it is time to yield.
func (r *Runner) follow(ctx context.Context, t *try, command *table.Entry, yield time.Duration) error {
	waiting, cancel := context.WithTimeout(ctx, yield)
	defer cancel()
	var sent int
	count := func(offset int64, data []byte) error {
		sent += len(data)
		return t.Output(offset, data)
	}
	var status wire.Status
	for next, isLast := t.record.From, false; !isLast; next = status.OutputSize {
		if sent > liveOutput {
			pause, cancel := context.WithTimeout(waiting, samplePause)
			command.Await(pause, math.MaxInt64)
			cancel()
		}
		command.Await(waiting, next)
		status = command.Status()
		isLast = status.State.Ended() || waiting.Err() != nil
		if sent > liveOutput && isLast {
			next = max(next, status.OutputSize-finalOutput)
		} else if sent > liveOutput {
			next = max(next, status.OutputSize-sampleOutput)
		}
		if err := cmp.Or(ctx.Err(), command.Log.Send(next, status.OutputSize, count)); err != nil {
			return err
		}
	}

	c := &wire.Command{Status: status, From: t.record.From, Timeout: command.Timeout()}
	c.OutputFile, c.IsWhole = command.Log.File()
	c.ShellCode = command.OwnExitCode()
	r.shell.describe(c)
	c.ListedAt = r.finish(t, status.State.Ended())
	t.outcome.Command = c
	return nil
}
