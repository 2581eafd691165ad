package toolkit

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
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

var handlePattern = regexp.MustCompile(`^` + wire.CommandPrefix + `[0-9a-f]{16}@[0-9a-f]{16}$`)

func runProcess(ctx context.Context, c *call) error {
	handle := strings.TrimSpace(c.args.text("handle"))
	if !handlePattern.MatchString(handle) {
		return refuse("%.80q is not a handle. Pass the whole one that the shell tool gave.", handle)
	}
	ref, isElsewhere := guest.ParseRef(c.lease, handle)
	if isElsewhere {
		return refuse("[The command %s.]", lostCommand)
	}
	return c.follow(ctx, wire.Call{Poll: &wire.Poll{
		Ref:      ref,
		Input:    c.args.text("input"),
		EndInput: c.args.flag("end_input"),
		Stop:     c.args.flag("stop"),
		Yield:    c.cfg.YieldAfter,
	}})
}
