package toolkit

import (
	"context"
	"errors"
	"path"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit/internal/folders"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
)

var errYield = errors.New("the call has waited long enough")

// follow tells a command's output from an offset, until it ends or it is time to yield.
func (c *call) follow(ctx context.Context, handle string, from int64) error {
	printed := newOutput(c.cfg.MaxOutput)
	last, err := c.collect(ctx, handle, from, printed)
	isCut := printed.finish()
	file := ""
	if err == nil && isCut {
		file, err = c.joinOutput(ctx, handle)
	}
	c.sayOutput(printed, file, last.Status.OutputSize <= wholeOutput)
	if errors.Is(err, process.ErrNoProcess) {
		return refuse("The command's result has been cleared.")
	}
	if err != nil {
		return c.stopIfAsked(ctx, handle, err)
	}
	c.sayState(handle, last)
	return nil
}

// collect reads a command's output until it ends or it is time to yield, and returns the last stretch.
func (c *call) collect(ctx context.Context, handle string, from int64, printed *output) (process.Output, error) {
	last := process.Output{Next: from}
	take := func(out process.Output, err error) error {
		if err != nil {
			return err
		}
		last = out
		printed.add(out.Data)
		printed.dropped += out.Dropped
		_, err = c.stream.Write(out.Data)
		return err
	}
	waiting, cancel := context.WithTimeoutCause(ctx, c.cfg.YieldAfter, errYield)
	defer cancel()
	var err error
	for out, readErr := range process.Follow(waiting, c.lease, handle, from) {
		err = take(out, readErr)
		if err != nil {
			break
		}
	}
	if errors.Is(err, errYield) {
		// Its status may be unknown, or old.
		err = take(process.Read(ctx, c.lease, handle, last.Next))
	}
	return last, err
}

// joinOutput gathers a command's output in one file, and returns its path, or "" if the disk is full.
func (c *call) joinOutput(ctx context.Context, handle string) (string, error) {
	kept, err := c.journal(ctx, nil, "join_output", path.Join(folders.Processes(c.lease), nameOf(handle)))
	if err != nil || len(kept) == 0 {
		return "", err
	}
	return c.journalFile("output.txt"), nil
}

// wholeOutput is how much a process's output can be with none dropped.
const wholeOutput = 6 << 20

func (c *call) sayState(handle string, last process.Output) {
	s := last.Status
	if !last.Done() {
		c.after.noteYielded(handle, last.Next)
		c.say(
			"[Still running. Use the process tool with the handle %s to get more output, feed it or stop it.]",
			handle,
		)
		return
	}
	c.after.noteEnded(handle)
	switch {
	case s.State == process.Lost:
		c.fail("[The command was ended before it had finished, as when the sandbox sleeps or is replaced.]")
	case s.State == process.Stopped:
		c.say("[The command was stopped.]")
	case (s.ExitCode == 124 || s.ExitCode == 137) && s.EndedAt.Sub(s.StartedAt) >= c.cfg.CommandTimeout-time.Second:
		c.fail("[The command was stopped at its time limit of %v.]", c.cfg.CommandTimeout)
	case s.ExitCode == 137:
		c.say("[Exit code 137: it was killed, perhaps because the sandbox ran out of memory.]")
	default:
		c.say("[Exit code %d.]", s.ExitCode)
	}
}

// stopIfAsked stops a command if the error is a cancel or an interrupt, and returns that error.
func (c *call) stopIfAsked(ctx context.Context, name string, err error) error {
	if ctx.Err() != nil || errors.Is(err, lifecycle.ErrInterrupted) {
		stopping, cancel := wait.CleanupContext(ctx, 15*time.Second)
		defer cancel()
		// It fails on a lease that has ended, which only detaches. An interrupt that follows a cancel may cut it.
		if _, err := process.Stop(stopping, c.lease, name, stopGrace); errors.Is(err, lifecycle.ErrInterrupted) {
			_, _ = process.Stop(stopping, c.lease, name, stopGrace)
		}
	}
	return err
}

// StopCalls stops the commands that have yielded, and any cell that a replica left running, as between two
// turns. It leaves Python's variables, and the servers that the Preview tool started.
func StopCalls(ctx context.Context, lease *lifecycle.Lease) error {
	all, err := process.List(ctx, lease)
	for _, s := range all {
		if handlePattern.MatchString(s.Ref) && !s.State.Ended() {
			_, stopping := process.Stop(ctx, lease, s.Ref, stopGrace)
			err = errors.Join(err, stopping)
		}
	}
	return errors.Join(err, python.Stop(ctx, lease))
}
