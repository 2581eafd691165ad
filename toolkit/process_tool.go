package toolkit

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandbind/sandbind/toolkit/process"
)

var processTool = tool{
	name: Process,
	run:  runProcess,
	// Only input does harm if it is repeated.
	alwaysRuns: func(args arguments) bool { return args.text("input") == "" },
	parameters: parameters{
		{name: "handle", kind: text, about: "What the shell tool gave for the command.", required: true},
		{name: "input", kind: text, about: "Text for the stdin of an interactive command. End a line with a newline."},
		{name: "end_input", kind: boolean, about: "Close its stdin, after any input."},
		{name: "stop", kind: boolean, about: "End it, with its children."},
	},
	describe: func(k *Kit) string {
		return fmt.Sprintf(
			"Get the new output of a shell command that is still running, waiting up to %v for it to end. "+
				"You can first feed it, or stop it.",
			k.cfg.YieldAfter,
		)
	},
}

var errNotRead = errors.New("the input is not being read")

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
		c.fail("[The input was not sent: the command has ended, its stdin was closed, or it was not started " +
			"with interactive set.]")
	case errors.Is(err, errNotRead):
		c.fail("[The command is not reading, so only part of the input was sent.]")
	case err != nil:
		return c.stopIfAsked(ctx, handle, err)
	}
	c.after.since = yieldedFile(handle)
	return c.follow(ctx, handle, c.before.yielded[handle])
}
