// Command sandbind runs commands in a session's sandbox, and lets an operator inspect and tend a store.
// Run "sandbind help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// The exit codes. exec passes on its command's own, and so uses the last three for itself.
const (
	exitFailure    = 1
	exitUsage      = 2
	exitPending    = 3
	exitChanged    = 4
	exitNoConsent  = 5
	exitTimeout    = 124
	exitExecFailed = 125
	exitSignalBase = 128
)

// exitError ends the program with a given code, and with no message if err is nil.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return fmt.Sprintf("exit %d: %v", e.code, e.err) }

func usageError(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// interrupted is the cause of the context's end when a signal arrives.
type interrupted struct{ signal syscall.Signal }

func (i interrupted) Error() string { return "interrupted by " + i.signal.String() }

func main() {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	go func() {
		for received := range signals {
			// A broken pipe may be any socket's. One on stdout shows as an error from the write.
			if number, _ := received.(syscall.Signal); number != syscall.SIGPIPE {
				cancel(interrupted{number})
				signal.Reset(os.Interrupt, syscall.SIGTERM) // a second one ends the program at once
			}
		}
	}()
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, providers: map[string]providers.Provider{}}
	root := a.rootCommand()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err = errors.Join(err, a.close()); err == nil {
		return 0
	}
	code, err := a.exitCode(ctx, cmd, err)
	if err != nil {
		fmt.Fprintf(stderr, "sandbind: %s\n", printableLines(withoutURLs(err.Error(), args)))
	}
	if code == exitUsage && cmd.Name() != "exec" {
		fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return code
}

// withoutURLs covers messages that quote an argument, such as a store's URL given in the wrong place.
func withoutURLs(message string, args []string) string {
	for _, arg := range args {
		if _, value, assigned := strings.Cut(arg, "="); assigned && strings.HasPrefix(arg, "-") {
			arg = value
		}
		if !storeurl.IsPath(arg) {
			message = strings.ReplaceAll(message, arg, storeurl.Redacted(arg))
		}
	}
	return message
}

func (a *app) exitCode(ctx context.Context, cmd *cobra.Command, err error) (int, error) {
	if stop, ok := errors.AsType[interrupted](context.Cause(ctx)); ok {
		return exitSignalBase + int(stop.signal), nil
	}
	exit, stated := errors.AsType[*exitError](err)
	if stated {
		err = exit.err
	}
	switch {
	case cmd.Name() == "exec" && (!stated || err != nil && (exit.code == exitUsage || exit.code == exitNoConsent)):
		return exitExecFailed, err
	case stated:
		return exit.code, err
	case !a.started:
		return exitUsage, err
	case errors.Is(err, lifecycle.ErrBindingChanged):
		return exitChanged, err
	case errors.Is(err, lifecycle.ErrPending):
		return exitPending, err
	case errors.Is(err, lifecycle.ErrNoConsent):
		return exitNoConsent, err
	}
	return exitFailure, err
}
