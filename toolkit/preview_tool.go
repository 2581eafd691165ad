package toolkit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/process"
)

var previewTool = tool{
	name: Preview,
	run:  runPreview,

	// A link must not be kept in its sandbox.
	alwaysRuns: func(arguments) bool { return true },
	parameters: parameters{
		{name: "port", kind: integer, about: "The port that the server listens on.", required: true},
		{
			name: "command",
			kind: text,
			about: "The shell command that runs the server in the foreground. It starts in the workspace, " +
				"with none of the shell tool's variables. Leave it out if it was given before.",
		},
	},
	describe: described(
		"Start a web server, and get a link that shows it to the user. Give its command here, and not to the shell: " +
			"it is then started again after a crash or a sleep, so the link keeps working. " +
			"Another command for the same port replaces it.",
	),
}

func runPreview(ctx context.Context, c *call) error {
	port := c.args.number("port")
	command := c.args.text("command")
	link, err := c.cfg.Previews.Link(c.lease.Key(), port, c.cfg.LinkLifetime)
	if errors.Is(err, providers.ErrInvalid) {
		return refuse("Port %d cannot be shown. Choose another, such as 8000.", port)
	}
	if err != nil {
		return err
	}
	// This starts the services that are down.
	if err := c.ask(ctx, wire.Call{}, guest.Options{}); err != nil {
		return err
	}
	name := fmt.Sprint("preview-", port)
	timeout := 3 * time.Second
	if command != "" {
		err = c.replaceServer(ctx, name, command, port)
	}
	if command != "" || c.outcome.News.HasServices {
		timeout = 30 * time.Second
	}
	if err == nil {
		waiting, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		err = process.WaitForPort(waiting, c.lease, port)
	}
	switch {
	case err == nil:
		c.result.Link = link
		c.tellModel("The server is listening. Give the user this link: %s", link)
		if !guest.HasOwnLoopback(c.lease) && !c.lease.As(new(providers.PortDialer)) {
			c.tellModel(
				"Requests come with another Host than localhost. If the server checks that, as Vite and Django " +
					"do, have it allow any host.",
			)
		}
	case ctx.Err() == nil && (errors.Is(err, providers.ErrInvalid) || wire.CodeOf(err) == wire.Capacity):
		return refuse("%v", err)
	case ctx.Err() == nil && errors.Is(err, providers.ErrPortClosed):
		return c.explainClosedPort(ctx, name, port)
	}
	return err
}

// runServer runs the script in a variable, in bash if there is one. On a command line, the script's own "pkill -f"
// would match it. The trap lets a job in the background go on instead of being killed.
const runServer = `exec "$(command -v bash || echo sh)" ` +
	`-c 'trap wait EXIT; eval "unset SANDBIND_SCRIPT; $SANDBIND_SCRIPT"'`

// replaceServer declares a service, in place of any other command that has its name.
func (c *call) replaceServer(ctx context.Context, name, command string, port int) error {
	spec := process.Spec{
		Shell:       runServer,
		Env:         map[string]string{"SANDBIND_SCRIPT": command},
		Description: fmt.Sprintf("%.200s", command),
		Service:     true,
		Port:        port,
	}
	_, err := process.Start(ctx, c.lease, name, spec)
	if !errors.Is(err, process.ErrNameTaken) {
		return err
	}
	if _, err := process.Stop(ctx, c.lease, name, stopGrace); err != nil {
		return err
	}
	_, err = process.Start(ctx, c.lease, name, spec)
	return err
}

func (c *call) explainClosedPort(ctx context.Context, name string, port int) error {
	status, err := process.Get(ctx, c.lease, name)
	if errors.Is(err, process.ErrNoProcess) || err == nil && status.State.Ended() {
		return refuse("Nothing listens on port %d. Give the command that runs the server.", port)
	} else if err != nil {
		return err
	}
	out, err := process.Read(ctx, c.lease, name, max(0, status.OutputSize-int64(c.cfg.MaxOutput/4)))
	if err != nil {
		return err
	}
	state := "is running, and may need more time or use another port"
	if status.Crashes > 0 {
		state = fmt.Sprintf("keeps ending, last with the exit code %d", status.ExitCode)
	}
	return refuse(
		"Nothing listens on port %d. The server %s. Its last output:\n%s",
		port,
		state,
		cutPrinted(string(out.Data), c.cfg.MaxOutput),
	)
}
