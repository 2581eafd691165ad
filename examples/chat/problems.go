package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net/http"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

// problem is an error in words for the user.
type problem struct {
	status  int
	message string
}

func (p problem) Error() string { return p.message }

var (
	errBadRequest = problem{http.StatusBadRequest, "That name, or that code, is not valid."}
	errBusy       = problem{http.StatusConflict, "This conversation is still working on a message. Stop it, or wait."}
	errDeleted    = problem{http.StatusGone, "This conversation has been deleted."}
	errStopped    = problem{http.StatusConflict, "Stopped."}
	errShutDown   = problem{http.StatusServiceUnavailable, "The server was shut down before this had finished."}
	errNoFile     = problem{http.StatusNotFound, "There is no such file."}

	// After errUnreachable, the page offers a new sandbox.
	errUnreachable = problem{
		status:  http.StatusGone,
		message: "This conversation's sandbox is gone, or is in an account that this server no longer has.",
	}
	errUnauthorized = problem{
		status:  http.StatusServiceUnavailable,
		message: "The provider's key, or its folder, no longer works. The server must be mended and started again.",
	}
	errNotSaved = problem{
		status:  http.StatusNotFound,
		message: "The files from before that message were not saved, so it cannot be edited.",
	}
	errUnavailable = problem{
		status:  http.StatusServiceUnavailable,
		message: "The sandbox is not available just now. Try again. The server's log has the cause.",
	}
)

// explain turns an error into words for the user, and logs one that it does not know. An error's own text never reaches
// the user, since it may name other sessions.
func explain(err error) problem {
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		message := fmt.Sprintf("That is too large. The limit is %s.", formatSize(large.Limit))
		return problem{http.StatusRequestEntityTooLarge, message}
	}
	if full, ok := errors.AsType[*lifecycle.QuotaError](err); ok {
		const format = "All the sandboxes that you may run (%d) are in use. Stop another conversation first."
		return problem{http.StatusTooManyRequests, fmt.Sprintf(format, full.Limit)}
	}
	if known, ok := errors.AsType[problem](err); ok {
		return known
	}
	switch {
	case errors.Is(err, lifecycle.ErrClosed):
		return errShutDown
	case errors.Is(err, lifecycle.ErrInterrupted), errors.Is(err, context.Canceled):
		return errStopped
	case errors.Is(err, lifecycle.ErrLost), errors.Is(err, lifecycle.ErrAccountChanged):
		return errUnreachable
	case errors.Is(err, lifecycle.ErrEnded), errors.Is(err, lifecycle.ErrDestroying):
		return errDeleted
	case errors.Is(err, providers.ErrUnauthorized):
		return errUnauthorized
	case errors.Is(err, workspace.ErrNoBackup):
		return errNotSaved
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, lifecycle.ErrNoSandbox):
		return errNoFile
	case errors.Is(err, binding.ErrInvalidKey), errors.Is(err, providers.ErrInvalid):
		return errBadRequest
	}
	log.Printf("%q", err.Error())
	return errUnavailable
}

func formatSize(bytes int64) string {
	if bytes >= 1<<20 {
		return fmt.Sprint(bytes>>20, " MiB")
	}
	return fmt.Sprint(bytes>>10, " KiB")
}
