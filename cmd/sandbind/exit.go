package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/lifecycle"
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

// isRefusal reports whether sandbind itself refused to go on. A command in a sandbox may exit with the same codes, but
// then there is no message.
func (e *exitError) isRefusal() bool {
	return e.err != nil && (e.code == exitUsage || e.code == exitNoConsent)
}

func usageError(format string, args ...any) error {
	return &exitError{code: exitUsage, err: fmt.Errorf(format, args...)}
}

func noConsentError(format string, args ...any) error {
	return &exitError{code: exitNoConsent, err: fmt.Errorf(format, args...)}
}

// interrupted is the cause of the context's end when a signal arrives.
type interrupted struct{ signal syscall.Signal }

func (i interrupted) Error() string { return "interrupted by " + i.signal.String() }

// exitCode returns the code for a command's error, and the error to print, if any.
func (a *app) exitCode(ctx context.Context, cmd *cobra.Command, err error) (int, error) {
	if stop, ok := errors.AsType[interrupted](context.Cause(ctx)); ok {
		return exitSignalBase + int(stop.signal), nil
	}
	isExec := cmd.Name() == "exec"
	if exit, ok := errors.AsType[*exitError](err); ok {
		if isExec && exit.isRefusal() {
			return exitExecFailed, exit.err
		}
		return exit.code, exit.err
	}
	switch {
	case isExec:
		return exitExecFailed, err
	case !a.argsAccepted:
		return exitUsage, err
	case errors.Is(err, lifecycle.ErrBindingChanged):
		return exitChanged, err
	case errors.Is(err, lifecycle.ErrPending):
		return exitPending, err
	case errors.Is(err, lifecycle.ErrNoConsent):
		return exitNoConsent, err
	default:
		return exitFailure, err
	}
}
