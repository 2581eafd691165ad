package main

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/toolkit"
)

// message is what the page sends.
type message struct {
	Text string
	// Tool is set for code that the user has typed. With none, the model answers.
	Tool string
	Port int
	// Edits is the ID of an earlier message that this one replaces. With Branch, that happens in a new conversation.
	Edits  int64
	Branch bool
}

func (m message) entry() (entry, error) {
	e := entry{Kind: kindUser, Text: m.Text, Message: newID()}
	var arguments map[string]any
	switch {
	case strings.TrimSpace(m.Text) == "":
		return e, errBadRequest
	case m.Tool == "":
		return e, nil
	case m.Tool == toolkit.Python:
		arguments = map[string]any{"code": m.Text}
	case m.Tool == toolkit.Shell:
		arguments = map[string]any{"command": m.Text}
	case m.Tool == toolkit.Preview:
		arguments = map[string]any{"command": m.Text, "port": m.Port}
	default:
		return e, errBadRequest
	}
	encoded, err := json.Marshal(arguments)
	e.Call = &call{ID: newID(), Tool: m.Tool, Arguments: string(encoded)}
	return e, err
}

// postMessage queues a message, and returns the conversation that it is in.
func (c *chat) postMessage(w http.ResponseWriter, r *http.Request, key sandbind.Key) error {
	var m message
	if err := readJSON(w, r, &m); err != nil {
		return err
	}
	asked, err := m.entry()
	if err != nil {
		return err
	}
	if asked.Call == nil && c.model == nil {
		return errBadRequest
	}
	ctx := context.WithoutCancel(r.Context())
	j := job{Action: actionSend, Message: asked, Edits: m.Edits}
	if m.Branch {
		j.Edits = 0
		if key, err = c.branch(ctx, key, m.Edits); err != nil {
			return err
		}
	}
	if err := c.enqueue(ctx, key, j); err != nil {
		return err
	}
	return writeJSON(w, key.Session)
}

// post returns a handler that queues a job with no message.
func (c *chat) post(a action) handler {
	return func(_ http.ResponseWriter, r *http.Request, key sandbind.Key) error {
		return c.enqueue(r.Context(), key, job{Action: a})
	}
}

// stop ends the running turn, on whichever server. Messages that are queued still follow.
func (c *chat) stop(_ http.ResponseWriter, r *http.Request, key sandbind.Key) error {
	// The job may not have begun its turn, as while it rewinds.
	if err := c.history.stopFirstJob(r.Context(), key); err != nil {
		return err
	}
	return c.sandboxes.Stop(r.Context(), key)
}
