package toolkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
)

const stopGrace = 2 * time.Second

// follow asks for a shell's command or a poll, and tells the output until the command ends or it is time to yield.
func (c *call) follow(ctx context.Context, work wire.Call) error {
	// The guest sends 9 MiB at most, and some kilobytes for each second.
	maxOutput := 16<<20 + 16<<10*int64(c.cfg.YieldAfter.Seconds())
	printed := newOutput(c.cfg.MaxOutput)
	var received int64
	take := func(_ int64, data []byte) error {
		received += int64(len(data))
		printed.add(data)
		_, err := c.stream.Write(data)
		return err
	}
	// A poll may wait for its input to be read, and then for the output.
	err := c.ask(ctx, work, guest.Options{Output: take, MaxOutput: maxOutput, Wait: 2 * c.cfg.YieldAfter})
	command := cmp.Or(c.outcome.Command, &wire.Command{})
	printed.dropped = max(0, command.Status.OutputSize-command.From-received)
	printed.finish()
	c.sayOutput(printed, command.OutputFile, command.IsWhole)
	if err == nil && c.outcome.Command != nil {
		c.sayState(*command, work.Poll != nil)
	}
	return err
}

func (c *call) sayState(command wire.Command, hadYielded bool) {
	s := command.Status
	if !s.State.Ended() {
		c.result.Yielded = true
		yielded := wire.Yielded{Name: s.Name, Offset: s.OutputSize, ListedAt: command.ListedAt}
		c.receipt.Yielded = append(c.receipt.Yielded, yielded)
		if command.ShellCode != nil {
			c.tellModel(
				"[The script has ended with exit code %d, and what it started in the background goes on.]",
				*command.ShellCode,
			)
		}
		c.tellModel(
			"[Still running. Use the process tool with the handle %s to get more output, feed it or stop it.]",
			guest.FormatRef(c.lease, s.Ref),
		)
	} else {
		c.sayEnd(s, command.Timeout)
	}
	if s.State.Ended() && (hadYielded || c.outcome.Earlier != "") {
		c.receipt.Ended = append(c.receipt.Ended, s.Name)
	}
	if command.Folder != "" {
		c.tellModel(
			"[The shell is in %.300q. The other tools' paths are still relative to the workspace.]",
			command.Folder,
		)
	}
	if len(command.Dropped) > 0 {
		c.say(
			"[These variables are no longer set, since they held a secret that has been withdrawn: %s.]",
			cut(strings.Join(command.Dropped, ", "), 300),
		)
	}
	if len(command.Uncarried) > 0 {
		c.say("[These variables are too large to carry over: %s.]", cut(strings.Join(command.Uncarried, ", "), 300))
	}
}

const lostCommand = "was ended before it had finished, as when the sandbox sleeps or is replaced, " +
	"or the program that runs the tools is killed"

func (c *call) sayEnd(s wire.Status, timeout time.Duration) {
	switch {
	case s.State == wire.Stopped && s.TimedOut:
		c.fail("[The command was stopped at its time limit of %v.]", timeout)
	case s.State == wire.Stopped:
		c.say("[The command was stopped.]")
	case s.State != wire.Exited:
		c.fail("[The command %s.]", lostCommand)
	case s.ExitCode == 137:
		c.result.ExitCode = s.ExitCode
		c.say("[Exit code 137: it was killed, perhaps because the sandbox ran out of memory.]")
	case s.ExitCode == 0:
		c.tellModel("[Exit code 0.]")
	default:
		c.result.ExitCode = s.ExitCode
		c.say("[Exit code %d.]", s.ExitCode)
	}
}

// StopCalls stops the commands that have yielded, and any cell that a replica left running, as between two
// turns. It leaves Python's variables, and the servers that the Preview tool started.
func StopCalls(ctx context.Context, lease *lifecycle.Lease) error {
	if isFake(lease) {
		return nil
	}
	all, err := process.List(ctx, lease)
	for _, s := range all {
		if handlePattern.MatchString(s.Ref) && !s.State.Ended() {
			_, stopping := process.Stop(ctx, lease, s.Ref, stopGrace)
			err = errors.Join(err, stopping)
		}
	}
	return errors.Join(err, python.Stop(ctx, lease))
}

// StopTurn stops the commands and cells that were begun by the calls with a [Call.Turn], among the sandbox's latest
// 128.
// It leaves other turns' commands. With an empty name it stops only cells, and all of them.
func StopTurn(ctx context.Context, lease *lifecycle.Lease, turn string) error {
	if isFake(lease) {
		return nil
	}
	if _, err := guest.Do(ctx, lease, wire.StopTurn, digestOfTurn(turn), guest.Options{}); err != nil {
		return fmt.Errorf("toolkit: stopping a turn's calls: %w", err)
	}
	return nil
}
