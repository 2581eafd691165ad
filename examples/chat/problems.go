package main

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"net/http"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/lifecycle"
)

// problem is an error in words for the user.
type problem struct {
	text string
	// status is for an answer to a request. The default is 400.
	status int
	// retry means that trying again may help, and recover that only giving up on the sandbox will.
	retry, recover bool
}

func (p problem) Error() string { return p.text }

var (
	errBadRequest = problem{text: "That request is not valid."}
	errDeleted    = problem{text: "This conversation has been deleted.", status: http.StatusGone}
)

// explain logs what the user should not see, such as how the server is set up.
func explain(err error) problem {
	isUnsaved := errors.Is(err, sandbind.ErrNotSaved) // That matters more than why the turn ended.
	if p, ok := errors.AsType[problem](err); ok && !isUnsaved {
		return p
	}
	failure, isSandbinds := errors.AsType[*sandbind.Error](err)
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return problem{text: "That is too large.", status: http.StatusRequestEntityTooLarge}
	case errors.Is(err, sandbind.ErrDeleted):
		return errDeleted
	case errors.Is(err, fs.ErrExist) && isSandbinds:
		return problem{text: failure.Text, status: http.StatusConflict}
	case isUnsaved && errors.Is(err, sandbind.ErrStopped):
		log.Printf("%q", err)
		return problem{text: "Stopped. The latest changes to the files could not be saved yet.", retry: true}
	case !isUnsaved && (errors.Is(err, sandbind.ErrStopped) || errors.Is(err, context.Canceled)):
		return problem{text: "Stopped.", retry: true}
	}
	log.Printf("%q", err)
	switch {
	case !isSandbinds:
		return problem{text: "Something went wrong on the server.", status: http.StatusInternalServerError, retry: true}
	case failure.Retry:
		return problem{text: failure.Text, status: http.StatusServiceUnavailable, retry: true}
	}
	isGone := errors.Is(err, lifecycle.ErrAccountChanged) || errors.Is(err, lifecycle.ErrLost)
	return problem{text: failure.Text, recover: isGone}
}

func (p problem) entry() entry {
	e := entry{Kind: kindProblem, Text: p.text}
	switch {
	case p.recover:
		e.Remedy = actionRecover
	case p.retry:
		e.Remedy = actionRetry
	}
	return e
}
