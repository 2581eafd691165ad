package preview

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strconv"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/process"
)

// page is the handler's own answer. It never holds an error's text, or anything from a sandbox.
type page struct {
	status              int
	Title, Text, Action string
	// retrySeconds, if set, has a browser load the page again.
	retrySeconds int
}

func (p *page) Error() string { return p.Title }

var (
	pageUnknownHost = &page{status: http.StatusNotFound, Title: "There is no preview here", Text: "Check the link."}
	pageBadLink     = &page{
		status: http.StatusForbidden,
		Title:  "This link is not valid",
		Text:   "Check that it was copied whole, or ask for a new one.",
	}
	pageExpired   = &page{status: http.StatusForbidden, Title: "This link has expired", Text: "Ask for a new one."}
	pageForbidden = &page{
		status: http.StatusForbidden,
		Title:  "Not allowed",
		Text:   "A preview takes no requests from other sites, and has no service workers.",
	}
	pageNoLink = &page{
		status: http.StatusForbidden,
		Title:  "This preview needs its link",
		Text: "Open it by the link that you were given. If this is a frame, your browser may block its cookie: " +
			"open the link in a new tab.",
	}

	pageWaiting = &page{
		status:       http.StatusServiceUnavailable,
		Title:        "Starting the preview",
		Text:         "This page will load it as soon as it is ready.",
		retrySeconds: 1,
	}
	pageAsleep = &page{
		status: http.StatusServiceUnavailable,
		Title:  "This preview is asleep",
		Text:   "It has not been used for a while.",
		Action: "Wake it",
	}
	pageNoRoom = &page{
		status:       http.StatusTooManyRequests,
		Title:        "Too many sandboxes are running",
		Text:         "This one will start when there is room.",
		retrySeconds: 10,
	}
	pageEnded  = &page{status: http.StatusGone, Title: "This session has ended", Text: "It has no sandbox to show."}
	pageFailed = &page{
		status: http.StatusBadGateway,
		Title:  "The preview cannot be reached",
		Text:   "Something went wrong on the way to it.",
		Action: "Try again",
	}
)

// pageFor returns the page for a failure to reach a port. It is pageFailed only for what the host should hear of.
func pageFor(err error, port int) *page {
	if own, ok := errors.AsType[*page](err); ok {
		return own
	}
	if crash, ok := errors.AsType[*process.CrashError](err); ok {
		return &page{
			status:       http.StatusBadGateway,
			Title:        "The server keeps stopping",
			retrySeconds: 5,
			Text: fmt.Sprintf(
				"Nothing listens on port %d. Its service last ended with the exit code %d.",
				port,
				crash.Status.ExitCode,
			),
		}
	}
	switch {
	case errors.Is(err, providers.ErrPortClosed):
		return &page{
			status:       http.StatusBadGateway,
			Title:        fmt.Sprint("Nothing listens on port ", port),
			Text:         "This page will load the server once it has been started.",
			retrySeconds: 5,
		}
	case errors.Is(err, lifecycle.ErrQuota):
		return pageNoRoom
	case errors.Is(err, lifecycle.ErrNoSandbox),
		errors.Is(err, lifecycle.ErrEnded),
		errors.Is(err, lifecycle.ErrDestroying),
		errors.Is(err, lifecycle.ErrLost):
		return pageEnded
		// another replica may answer the next try
	case errors.Is(err, lifecycle.ErrClosed), errors.Is(err, context.Canceled):
		return pageWaiting
	}
	return pageFailed
}

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("").Parse(pageSource))

func (p *page) serve(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Referrer-Policy", "no-referrer")
	if p.retrySeconds > 0 {
		header.Set("Retry-After", strconv.Itoa(p.retrySeconds))
	}
	if !isNavigation(r) && r.Header.Get("Sec-Fetch-Mode") != "navigate" {
		http.Error(w, p.Title+". "+p.Text, p.status)
		return
	}
	if p.retrySeconds > 0 && isNavigation(r) {
		header.Set("Refresh", strconv.Itoa(p.retrySeconds))
	}
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	w.WriteHeader(p.status)
	_ = pageTemplate.Execute(w, p) // the browser has gone
}
