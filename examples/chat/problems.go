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
	// The page offers a way on from this one.
	errUnreachable = problem{http.StatusGone, "This conversation's sandbox is gone, or is in an account that this server no longer has."}
)

// explain logs what it has no words for. No error's own text reaches the user, since it may name other sessions.
func explain(err error) problem {
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return problem{http.StatusRequestEntityTooLarge, fmt.Sprintf("That is too large. The limit is %s.", size(large.Limit))}
	}
	if full, ok := errors.AsType[*lifecycle.QuotaError](err); ok {
		return problem{http.StatusTooManyRequests, fmt.Sprintf("All the sandboxes that you may run (%d) are in use. Stop another conversation first.", full.Limit)}
	}
	if known, ok := errors.AsType[problem](err); ok {
		return known
	}
	switch {
	case errors.Is(err, lifecycle.ErrClosed):
		return problem{http.StatusServiceUnavailable, "The server was shut down before this had finished."}
	case errors.Is(err, lifecycle.ErrInterrupted), errors.Is(err, context.Canceled):
		return errStopped
	case errors.Is(err, lifecycle.ErrLost), errors.Is(err, lifecycle.ErrAccountChanged):
		return errUnreachable
	case errors.Is(err, lifecycle.ErrEnded), errors.Is(err, lifecycle.ErrDestroying):
		return errDeleted
	case errors.Is(err, providers.ErrUnauthorized):
		return problem{http.StatusServiceUnavailable, "The provider's key, or its folder, no longer works. The server must be mended and started again."}
	case errors.Is(err, workspace.ErrNoBackup):
		return problem{http.StatusNotFound, "The files from before that message were not saved, so it cannot be edited."}
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, lifecycle.ErrNoSandbox):
		return problem{http.StatusNotFound, "There is no such file."}
	case errors.Is(err, binding.ErrInvalidKey), errors.Is(err, providers.ErrInvalid):
		return errBadRequest
	}
	log.Printf("%q", err.Error())
	return problem{http.StatusServiceUnavailable, "The sandbox is not available just now. Try again. The server's log has the cause."}
}

func size(bytes int64) string {
	if bytes >= 1<<20 {
		return fmt.Sprint(bytes>>20, " MiB")
	}
	return fmt.Sprint(bytes>>10, " KiB")
}
