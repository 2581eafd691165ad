package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
)

func (a *app) execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec --tenant T --session S [flags] -- PROGRAM [ARG...]",
		Short: "Run a command in a session's sandbox, which is made or woken if need be",
		Long: `Run a command in a session's sandbox, which is made or woken if need be.

Stdin, stdout, stderr and the exit code are passed through. A timeout exits 124, and a failure of
sandbind's own 125. Ctrl-C kills the command and exits 130. On E2B and Daytona, stdin is not passed
on if it is a terminal.

On local and docker a new sandbox has no network, unless you pass --allow HOST, or
--network-access open.`,
		Example: `  sandbind exec --provider local --tenant acme --session chat-42 -- sh -c 'echo hi > note.txt'
  sandbind exec --provider local --tenant acme --session chat-42 --timeout 30s -- cat note.txt`,
		Args: cobra.MinimumNArgs(1),
	}
	cmd.Flags().SetInterspersed(false)
	key := keyFlags(cmd)
	timeout := cmd.Flags().Duration("timeout", 0, "kill the command after this long, such as 30s")
	grace := cmd.Flags().Duration("grace", 0, "on a timeout or Ctrl-C, send SIGTERM and wait this long before SIGKILL")
	creation := creationFlags(cmd)
	a.allowFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, argv []string) error {
		if *timeout < 0 {
			return usageError("--timeout is negative")
		}
		if *grace < 0 || *grace > providers.MaxGracePeriod {
			return usageError("--grace is negative, or over %v", providers.MaxGracePeriod)
		}
		command := providers.Command{
			Args:        argv,
			Stdin:       a.stdin,
			Stdout:      a.stdout,
			Stderr:      a.stderr,
			GracePeriod: *grace,
		}
		if sameFile(a.stdout, a.stderr) {
			command.Stderr = a.stdout // so that the output keeps its order
		}
		return a.exec(cmd.Context(), *key, command, *timeout, *creation)
	}
	return cmd
}

var errTimeout = errors.New("the command timed out")

func (a *app) exec(
	ctx context.Context, key binding.Key, command providers.Command, timeout time.Duration, c creation,
) error {
	if err := command.Validate(); err != nil {
		return err
	}
	lease, release, err := a.acquireWithGateway(ctx, key, c)
	if err != nil {
		return err
	}
	defer release()
	// A hosted provider may read ahead in stdin, and a terminal's never ends.
	if isTerminal(a.stdin) && lease.As(new(providers.Ports)) {
		command.Stdin = nil
	}
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, errTimeout)
		defer cancel()
	}
	result, err := lease.Exec(ctx, command)
	if result.OutOfMemory {
		a.warnf("the sandbox ran out of memory, and a process was killed")
	}
	switch {
	case err != nil && errors.Is(context.Cause(ctx), errTimeout):
		return &exitError{code: exitTimeout, err: fmt.Errorf("%w after %v", errTimeout, timeout)}
	case errors.Is(err, syscall.EPIPE):
		return &exitError{code: exitSignalBase + int(syscall.SIGPIPE)}
	case err == nil && result.ExitCode != 0:
		return &exitError{code: result.ExitCode}
	}
	return err
}

// sameFile reports whether two streams go to one place, as on a terminal or after 2>&1.
func sameFile(a, b io.Writer) bool {
	return os.SameFile(fileInfo(a), fileInfo(b))
}

// fileInfo returns nil unless w is a file that can be described.
func fileInfo(w io.Writer) fs.FileInfo {
	file, ok := w.(*os.File)
	if !ok {
		return nil
	}
	info, _ := file.Stat()
	return info
}
