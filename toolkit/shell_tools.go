package toolkit

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/internal/folders"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
)

// commandPrefix begins the name of each command in the process table.
const commandPrefix = "shell-"

const stopGrace = 2 * time.Second

// waitForJobs comes before a command, so that a job in its background goes on instead of being killed.
const waitForJobs = "trap wait EXIT; "

var shellTool = tool{
	name: Shell, run: runShell, resumable: true,
	parameters: []parameter{{"command", text, "A shell script.", true}},
	describe: func(k *Kit) string {
		return fmt.Sprintf(
			"Run a shell command. Each starts in the workspace, in a new shell with no terminal. "+
				"You get its output and exit code. "+
				"If it, or a job that it put in the background, is still running after %v, "+
				"you get a handle for the process tool, and it goes on for up to %v.%s",
			k.cfg.YieldAfter,
			k.cfg.CommandTimeout,
			k.found.aboutPrograms(),
		)
	},
}

var processTool = tool{
	name: Process, run: runProcess,
	parameters: []parameter{
		{"handle", text, "What the shell tool gave for the command.", true},
		{"input", text, "Text for its stdin. End a line with a newline.", false},
		{"end_input", boolean, "Close its stdin, after any input.", false},
		{"stop", boolean, "End it, with its children.", false},
	},
	describe: func(k *Kit) string {
		return fmt.Sprintf(
			"Get the new output of a shell command that is still running, waiting up to %v for it to end. "+
				"You can first feed it, or stop it.",
			k.cfg.YieldAfter,
		)
	},
}

func (c *call) shell() string {
	if c.before.hasBash {
		return "bash"
	}
	return "sh"
}

func runShell(ctx context.Context, c *call) error {
	const longestInline = 8 << 10
	command := c.args.text("command")
	if strings.TrimSpace(command) == "" || strings.ContainsRune(command, 0) {
		return refuse("The command is empty, or holds a NUL.")
	}
	if len(command) > longestInline {
		file, err := c.journal(ctx, strings.NewReader(command), "keep", "script")
		if err != nil {
			return err
		} else if len(file) == 0 {
			return refuse("The sandbox's disk is full.")
		}
		command = ". " + path.Join(folders.Calls(c.lease), "call."+c.name, "script")
	}
	name := commandPrefix + c.name
	// timeout keeps the limit even when no replica is there.
	seconds := fmt.Sprint(c.cfg.CommandTimeout.Seconds())
	args := []string{"/usr/bin/timeout", "-k", "2", seconds, c.shell(), "-c", waitForJobs + command}
	status, err := process.Start(ctx, c.lease, name, process.Spec{Args: args, Input: true})
	if err != nil && !errors.Is(err, process.ErrNameTaken) { // which a replica with other limits has done
		return c.stopIfAsked(ctx, name, err)
	}
	return c.follow(ctx, status.Ref, 0)
}

func runProcess(ctx context.Context, c *call) error {
	handle := strings.TrimSpace(c.args.text("handle"))
	if !handlePattern.MatchString(handle) {
		return refuse("%.80q is not a handle. Pass the whole one that the shell tool gave.", handle)
	}
	_, err := process.Get(ctx, c.lease, handle)
	if input := c.args.text("input"); err == nil && input != "" {
		feeding, cancel := context.WithTimeoutCause(ctx, c.cfg.YieldAfter+10*time.Second, errNotRead)
		defer cancel()
		err = process.Write(feeding, c.lease, handle, strings.NewReader(input))
	}
	if err == nil && c.args.flag("end_input") {
		err = process.CloseInput(ctx, c.lease, handle)
	}
	if err == nil && c.args.flag("stop") {
		_, err = process.Stop(ctx, c.lease, handle, stopGrace)
	}
	switch {
	case errors.Is(err, process.ErrNoProcess):
		return refuse("There is no such command, or its result has been cleared.")
	case errors.Is(err, process.ErrInputClosed):
		c.fail("[The input was not sent: the command has ended, or its stdin was closed.]")
	case errors.Is(err, errNotRead):
		c.fail("[The command is not reading, so only part of the input was sent.]")
	case err != nil:
		return c.stopIfAsked(ctx, handle, err)
	}
	c.after.since = "yielded." + nameOf(handle)
	return c.follow(ctx, handle, c.before.yielded[handle])
}

var errYield, errNotRead = errors.New("the call has waited long enough"), errors.New("the input is not being read")

// follow tells a command's output from an offset, until it ends or it is time to yield.
func (c *call) follow(ctx context.Context, handle string, from int64) error {
	kept := providers.NewOutputBuffer(c.cfg.MaxOutput/2, c.cfg.MaxOutput/2)
	last := process.Output{Next: from}
	var dropped int64
	take := func(out process.Output) error {
		_, _ = kept.Write(out.Data) // it never fails
		last, dropped = out, dropped+out.Dropped
		_, err := c.stream.Write(out.Data)
		return err
	}
	waiting, cancel := context.WithTimeoutCause(ctx, c.cfg.YieldAfter, errYield)
	defer cancel()
	var err error
	for out, failure := range process.Follow(waiting, c.lease, handle, from) {
		err = failure
		if err == nil {
			err = take(out)
		}
		if err != nil {
			break
		}
	}
	if errors.Is(err, errYield) { // its status may be unknown, or old
		var out process.Output
		if out, err = process.Read(ctx, c.lease, handle, last.Next); err == nil {
			err = take(out)
		}
	}
	if head, tail, cut := kept.Parts(); err != nil || cut+dropped == 0 {
		c.say("%s", strings.ToValidUTF8(kept.String(), "\uFFFD"))
	} else {
		var file []byte
		folder := path.Join(folders.Processes(c.lease), nameOf(handle))
		file, err = c.journal(ctx, nil, "join_output", folder)
		if len(file) > 0 {
			file = []byte(path.Join(folders.Calls(c.lease), "call."+c.name, "output.txt"))
		}
		c.sayCut(head, tail, last.Next-from, string(file), last.Status.OutputSize <= wholeOutput)
	}
	if errors.Is(err, process.ErrNoProcess) {
		return refuse("The command's result has been cleared.")
	} else if err != nil {
		return c.stopIfAsked(ctx, handle, err)
	}
	c.sayState(handle, last)
	return nil
}

// wholeOutput is how much a process's output can be with none dropped.
const wholeOutput = 6 << 20

// sayCut tells the two ends of an output, and where the rest is.
func (c *call) sayCut(head, tail string, size int64, file string, whole bool) {
	where := ""
	if file != "" && whole {
		where = " Commands and cells can read all of it in " + file
	} else if file != "" {
		where = " Commands and cells can read more of it in " + file
	}
	c.say(
		"%s\n[%d of %d bytes are left out here.%s]\n%s",
		strings.ToValidUTF8(head, "\uFFFD"),
		max(0, size-int64(len(head)+len(tail))),
		size,
		where,
		strings.ToValidUTF8(tail, "\uFFFD"),
	)
}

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
