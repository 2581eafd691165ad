package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit/process"
)

func (a *app) shellCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "shell --tenant T --session S",
		Short: "Open a terminal in a session's sandbox, which is made or woken if need be",
		Long: `Open a terminal in a session's sandbox, which is made or woken if need be. It neither waits for the
user's turns nor delays them. The exit code is the shell's. All that it started ends with it.

To leave a sandbox that does not answer, press Enter, then ~ and a full stop.

As with ssh, the sandbox's programs write straight to your terminal. The shell reads none of the
workspace's start-up files, and leaves no history there.`,
		Example: "  sandbind shell --data data --tenant acme --session chat-42",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	creation := creationFlags(cmd)
	a.allowFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !isTerminal(a.stdin) || !isTerminal(a.stdout) {
			return usageError("shell needs a terminal: in a script, use 'sandbind exec'")
		}
		lease, release, err := a.acquireWithGateway(cmd.Context(), *key, *creation, lifecycle.Passive())
		if err != nil {
			return err
		}
		defer release()
		return a.runShell(cmd.Context(), lease)
	}
	return cmd
}

// shellLine sets the terminal's size, before anything is printed, and runs bash or else sh.
const shellLine = `stty rows %d cols %d; unset ENV; command -v bash >/dev/null && exec bash --norc -i; exec sh -i`

var errEscaped = errors.New("the terminal was closed")

func (a *app) runShell(ctx context.Context, lease *lifecycle.Lease) error {
	keyboard, screen := int(a.stdin.(*os.File).Fd()), int(a.stdout.(*os.File).Fd())
	columns, rows, err := term.GetSize(screen)
	if err != nil {
		return err
	}
	name := "terminal-" + random.Hex(4)
	_, err = process.Start(ctx, lease, name, process.Spec{
		Shell:       fmt.Sprintf(shellLine, rows, columns),
		Description: "an operator's terminal",
		Terminal:    true,
		Env: map[string]string{
			"TERM":     cmp.Or(os.Getenv("TERM"), "xterm"),
			"PS1":      `sandbox:$PWD$ `,
			"HISTFILE": "",
		},
	})
	defer closeShell(ctx, lease, name)
	if err != nil {
		return err
	}
	before, err := term.MakeRaw(keyboard)
	if err != nil {
		return err
	}
	defer func() { _ = term.Restore(keyboard, before) }() // Nothing more can be done for it.

	ctx, cancel := untilDrained(ctx, lease)
	defer cancel(nil)
	go followSize(ctx, screen, rows, columns, func(rows, columns int) error {
		return process.Resize(ctx, lease, name, rows, columns)
	})
	go func() {
		// The keys are read apart from their sending, so that the escape works when that is stuck.
		keys := make(chan []byte, 1024)
		go sendKeys(ctx, lease, name, keys)
		defer close(keys)
		cancel(readKeys(a.stdin, keys))
	}()
	return a.showShell(ctx, lease, name)
}

func (a *app) showShell(ctx context.Context, lease *lifecycle.Lease, name string) error {
	var status process.Status
	for out, err := range process.Follow(ctx, lease, name, 0) {
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if _, err := a.stdout.Write(out.Data); err != nil {
			return err
		}
		status = out.Status
	}
	switch {
	case status.State != process.Exited:
		return fmt.Errorf("the shell was %s", status.State)
	case status.ExitCode != 0:
		return &exitError{code: status.ExitCode}
	}
	return nil
}

// readKeys passes on what is typed, until that fails or is the escape.
func readKeys(keyboard io.Reader, keys chan<- []byte) error {
	const escape = "\r~."
	recent := "\r"
	for {
		typed := make([]byte, 4096)
		n, err := keyboard.Read(typed)
		if err != nil {
			return errEscaped
		}
		recent += string(typed[:n])
		recent = recent[max(0, len(recent)-len(escape)):]
		if recent == escape {
			return errEscaped
		}
		keys <- typed[:n]
	}
}

func sendKeys(ctx context.Context, lease *lifecycle.Lease, name string, keys <-chan []byte) {
	for typed := range keys {
		_ = process.Write(ctx, lease, name, bytes.NewReader(typed)) // A failure also ends the output.
	}
}

// followSize calls resize whenever the terminal's size has changed. It looks, since Windows has no signal for that.
func followSize(ctx context.Context, screen, rows, columns int, resize func(rows, columns int) error) {
	for wait.Sleep(ctx, 200*time.Millisecond) == nil {
		newColumns, newRows, err := term.GetSize(screen)
		hasChanged := newRows != rows || newColumns != columns
		if err == nil && hasChanged && resize(newRows, newColumns) == nil {
			rows, columns = newRows, newColumns
		}
	}
}

// closeShell is best effort: a suspend also ends the shell.
func closeShell(ctx context.Context, lease *lifecycle.Lease, name string) {
	ctx, cancel := wait.CleanupContext(ctx, 5*time.Second)
	defer cancel()
	_, _ = process.Stop(ctx, lease, name, 0)
	_ = process.Remove(ctx, lease, name)
}
