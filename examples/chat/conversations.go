package main

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/usage"
)

// list returns the user's conversations, and their use against the cap. It wakes no sandbox.
func (c *chat) list(w http.ResponseWriter, r *http.Request, key sandbind.Key) error {
	ctx := r.Context()
	conversations, err := c.history.list(ctx, key.Tenant)
	if err != nil {
		return err
	}
	sessions, err := c.sandboxes.Sessions(ctx, key.Tenant)
	if err != nil {
		return err
	}
	var running int
	for _, session := range sessions {
		if session.State == binding.Ready {
			running++
		}
	}
	totals, err := c.sandboxes.Usage(ctx, usage.Query{Tenant: key.Tenant, From: time.Now().Add(-24 * time.Hour)})
	if err != nil {
		return err
	}
	var used time.Duration
	for _, total := range totals {
		used += total.Measured + total.Estimated
	}
	return writeJSON(w, map[string]any{
		"conversations": conversations,
		"has_model":     c.model != nil,
		"running":       running,
		"max_running":   c.maxRunning,
		"minutes_used":  int(used.Minutes()),
	})
}

// show returns what has changed since the revision that the page has. Pages poll it, so they follow a turn on any
// server.
func (c *chat) show(w http.ResponseWriter, r *http.Request, key sandbind.Key) error {
	ctx := r.Context()
	since, _ := strconv.ParseInt(r.URL.Query().Get("since"), 10, 64) // It is zero if the page has none.
	conversation, err := c.history.get(ctx, key)
	if err != nil {
		return err
	}
	queued, err := c.queuedMessages(ctx, key)
	if err != nil {
		return err
	}
	changed, err := c.history.entries(ctx, key, since)
	if err != nil {
		return err
	}
	ids, err := c.history.entryIDs(ctx, key)
	if err != nil {
		return err
	}
	views := []entryView{}
	for _, e := range changed {
		views = append(views, viewOf(key, e))
	}
	return writeJSON(w, map[string]any{"conversation": conversation, "changed": views, "ids": ids, "queued": queued})
}

// queuedMessages returns those that wait for another. It takes up the jobs of a server that has gone.
func (c *chat) queuedMessages(ctx context.Context, key sandbind.Key) ([]string, error) {
	jobs, err := c.history.jobs(ctx, key)
	queued := []string{}
	for i, j := range jobs {
		if i == 0 && j.isFree() {
			c.work(key)
		}
		if i > 0 && j.Action == actionSend {
			queued = append(queued, j.Message.Text)
		}
	}
	return queued, err
}

// remove deletes a conversation with its sandbox and its checkpoints, even if the user leaves meanwhile.
func (c *chat) remove(_ http.ResponseWriter, r *http.Request, key sandbind.Key) error {
	ctx := context.WithoutCancel(r.Context())
	if err := c.sandboxes.Delete(ctx, key); err != nil {
		return err
	}
	return c.history.remove(ctx, key)
}

// previewLink makes a fresh link each time, so one that is in the history never needs to last.
func (c *chat) previewLink(w http.ResponseWriter, r *http.Request, key sandbind.Key) error {
	port, _ := strconv.Atoi(r.PathValue("port")) // Link refuses zero.
	link, err := c.previews.Link(key, port, 24*time.Hour)
	if err != nil {
		return err
	}
	return writeJSON(w, link)
}
