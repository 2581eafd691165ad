package toolkit

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/guest/wire"
)

// maxCommand leaves room for the variables within Linux's usual limit of 2 MiB.
const maxCommand = 1 << 20

var shellTool = tool{
	name: Shell,
	run:  runShell,
	parameters: parameters{
		{name: "command", kind: text, about: "A shell script.", required: true},
		{name: "timeout", kind: integer, about: "Stop it after this many seconds."},
		{
			name:  "interactive",
			kind:  boolean,
			about: "Keep its stdin open, to send it input with the process tool. Otherwise stdin is empty.",
		},
		{
			name:  "terminal",
			kind:  boolean,
			about: "Give it a terminal, for a program that needs one. It is interactive.",
		},
	},
	describe: func(k *Kit) string {
		return fmt.Sprintf(
			"Run a shell command. You get its output and exit code. The first starts in the workspace. "+
				"The folder and exported variables carry over to the next, and nothing else does. "+
				"If it, or a job that it put in the background, is still running after %v, "+
				"it goes on, and you get a handle for the process tool. "+
				"It is stopped after %v at most, and may end sooner if the conversation goes idle and the sandbox "+
				"sleeps.%s%s",
			k.cfg.YieldAfter,
			k.cfg.CommandTimeout,
			k.found.aboutPrograms(),
			k.aboutNetwork(),
		)
	},
}

func runShell(ctx context.Context, c *call) error {
	command := c.args.text("command")
	timeout := time.Duration(c.args.number("timeout")) * time.Second
	switch {
	case strings.TrimSpace(command) == "" || strings.ContainsRune(command, 0):
		return refuse("The command is empty, or holds a NUL.")
	case len(command) > maxCommand:
		return refuse("The command is over %d MiB long. Write it to a file, and run that.", maxCommand>>20)
	case timeout < 0:
		return refuse("timeout may not be negative.")
	case timeout == 0 || timeout > c.cfg.CommandTimeout:
		timeout = c.cfg.CommandTimeout
	}
	yield := c.cfg.YieldAfter
	if timeout <= yield {
		yield = max(yield, timeout+2*stopGrace) // Otherwise it might yield while it is being stopped.
	}
	return c.follow(ctx, wire.Call{Shell: &wire.Shell{
		Script:   command,
		Input:    c.args.flag("interactive"),
		Terminal: c.args.flag("terminal"),
		Timeout:  timeout,
		Yield:    yield,
	}})
}
