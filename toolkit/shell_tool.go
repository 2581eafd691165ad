package toolkit

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/shell"
	"github.com/sandbind/sandbind/toolkit/process"
)

// commandPrefix begins the name of each command in the process table.
const commandPrefix = "shell-"

const stopGrace = 2 * time.Second

const scriptVariable = "SANDBIND_SCRIPT"

// runScript runs the script in that variable. On a command line, the script's own "pkill -f" would match it. The trap
// lets a job in the background go on instead of being killed.
const runScript = `trap wait EXIT; eval "unset ` + scriptVariable + `; $` + scriptVariable + `"`

var shellTool = tool{
	name:      Shell,
	run:       runShell,
	resumable: true,
	parameters: parameters{
		{name: "command", kind: text, about: "A shell script.", required: true},
		{
			name:  "interactive",
			kind:  boolean,
			about: "Keep its stdin open, to send it input with the process tool. Otherwise stdin is empty.",
		},
	},
	describe: func(k *Kit) string {
		return fmt.Sprintf(
			"Run a shell command. Each starts in the workspace, in a new shell with no terminal. "+
				"You get its output and exit code. "+
				"If it, or a job that it put in the background, is still running after %v, "+
				"it goes on, and you get a handle for the process tool. "+
				"It is stopped after %v, and may end sooner if the conversation goes idle and the sandbox sleeps.%s%s",
			k.cfg.YieldAfter,
			k.cfg.CommandTimeout,
			k.found.aboutPrograms(),
			k.found.aboutNetwork(),
		)
	},
}

// scriptSpec describes a process that runs a script.
func (c *call) scriptSpec(script string) process.Spec {
	program := "sh"
	if c.before.hasBash {
		program = "bash"
	}
	return process.Spec{
		Args:        []string{program, "-c", runScript},
		Env:         map[string]string{scriptVariable: script},
		Description: fmt.Sprintf("%.200s", script),
	}
}

func runShell(ctx context.Context, c *call) error {
	const maxInline = 8 << 10
	command := c.args.text("command")
	if strings.TrimSpace(command) == "" || strings.ContainsRune(command, 0) {
		return refuse("The command is empty, or holds a NUL.")
	}
	spec := c.scriptSpec(command)
	spec.Input = c.args.flag("interactive")
	if len(command) > maxInline {
		file, err := c.journal(ctx, strings.NewReader(command), "keep", "script")
		if err != nil {
			return err
		}
		if len(file) == 0 {
			return refuse("The sandbox's disk is full.")
		}
		spec.Env[scriptVariable] = ". " + shell.Quote(c.journalFile("script"))
	}
	// timeout keeps the limit even when no replica is there.
	seconds := fmt.Sprint(c.cfg.CommandTimeout.Seconds())
	spec.Args = append([]string{"/usr/bin/timeout", "-k", "2", seconds}, spec.Args...)

	name := commandPrefix + c.name
	status, err := process.Start(ctx, c.lease, name, spec)
	// The name is taken if a replica with other limits has started the command.
	if err != nil && !errors.Is(err, process.ErrNameTaken) {
		return c.stopIfAsked(ctx, name, err)
	}
	return c.follow(ctx, status.Ref, 0)
}
