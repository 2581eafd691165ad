package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

func (a *app) execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec --tenant T --session S [flags] -- PROGRAM [ARG...]",
		Short: "Run a command in a session's sandbox, which is made or woken if need be",
		Long: `Run a command in a session's sandbox, which is made or woken if need be.

Stdin, stdout, stderr and the exit code are passed through. A timeout exits 124, and a failure of
sandbind's own 125. Ctrl-C kills the command and exits 130. On E2B and Daytona, stdin is not passed
on if it is a terminal.`,
		Example: `  sandbind exec --provider local --tenant acme --session chat-42 -- sh -c 'echo hi > note.txt'
  sandbind exec --provider local --tenant acme --session chat-42 --timeout 30s -- cat note.txt`,
		Args: cobra.MinimumNArgs(1),
	}
	cmd.Flags().SetInterspersed(false)
	key := keyFlags(cmd)
	timeout := cmd.Flags().Duration("timeout", 0, "kill the command after this long, such as 30s")
	existing := cmd.Flags().Bool("existing", false, "fail instead of making a sandbox")
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		if *timeout < 0 {
			return usageError("--timeout is negative")
		}
		return a.exec(cmd.Context(), *key, argv, *timeout, *existing)
	}
	return cmd
}

var errTimeout = errors.New("the command timed out")

func (a *app) exec(ctx context.Context, key binding.Key, argv []string, timeout time.Duration, existing bool) error {
	command := providers.Command{Args: argv, Stdin: a.stdin, Stdout: a.stdout, Stderr: a.stderr}
	if err := command.Validate(); err != nil {
		return err
	}
	lease, err := a.acquire(ctx, key, existing)
	if err != nil {
		return err
	}
	defer lease.Release()
	// A hosted provider may read all of stdin first, and a terminal's never ends.
	if isTerminal(a.stdin) && lease.As(new(providers.Ports)) {
		command.Stdin = nil
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, errTimeout)
		defer cancel()
	}
	result, err := lease.Exec(ctx, command)
	switch {
	case err != nil && errors.Is(context.Cause(ctx), errTimeout):
		return &exitError{exitTimeout, fmt.Errorf("%w after %v", errTimeout, timeout)}
	case errors.Is(err, syscall.EPIPE):
		return &exitError{code: exitSignalBase + int(syscall.SIGPIPE)}
	case err == nil && result.ExitCode != 0:
		return &exitError{code: result.ExitCode}
	}
	return err
}

// acquire leases the session's sandbox, and tells the user if it is not the one they had.
func (a *app) acquire(ctx context.Context, key binding.Key, existing bool) (*lifecycle.Lease, error) {
	need, opts := tending, []lifecycle.AcquireOption{lifecycle.ExistingOnly()}
	if !existing {
		need, opts = creating, nil
		if err := a.requireEnvironment(ctx); err != nil {
			return nil, err
		}
	}
	m, err := a.openManager(ctx, need)
	if err != nil {
		return nil, err
	}
	lease, err := m.Acquire(ctx, key, opts...)
	if loss, _ := lease.LastLoss(); lease.Origin() == lifecycle.Replaced {
		fmt.Fprintf(a.stderr, "sandbind: sandbox %s was lost (%s) and has been replaced by %s; its files are gone\n",
			printable(loss.ID), printable(loss.Detail), printable(lease.ID()))
	}
	return lease, err
}
