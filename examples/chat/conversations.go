package main

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/usage"
)

// list returns the user's conversations, and their use against the cap. It asks no provider.
func (c *chat) list(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	conversations, err := c.history.list(r.Context(), key.Tenant)
	if err != nil {
		return err
	}
	running := 0
	for status, err := range c.manager.List(r.Context(), binding.Query{Tenant: key.Tenant}) {
		if err != nil {
			return err
		}
		current, ok := status.Current()
		if !ok {
			continue
		}
		if current.State != binding.Suspended {
			running++
		}
		// A conversation that only scripts have used has a sandbox, and no history.
		id := status.Key.Session
		if !slices.ContainsFunc(conversations, func(c conversation) bool { return c.ID == id }) {
			conversations = append(conversations, conversation{ID: id})
		}
	}
	used, err := c.usedInLastDay(r.Context(), key.Tenant)
	if err != nil {
		return err
	}
	return writeJSON(w, map[string]any{
		"conversations": conversations,
		"has_model":     c.model.isSet(),
		"running":       running,
		"max_running":   c.maxRunning,
		"minutes_used":  int(used.Minutes()),
	})
}

func (c *chat) usedInLastDay(ctx context.Context, tenant string) (time.Duration, error) {
	totals, err := c.ledger.Totals(ctx, usage.Query{Tenant: tenant, From: time.Now().Add(-24 * time.Hour)})
	if err != nil {
		return 0, err
	}
	var used time.Duration
	for _, total := range totals {
		used += total.Measured + total.Estimated
	}
	return used, nil
}

// showHistory returns what has changed since the revision that the page has. Pages poll it, so they follow a
// turn on any replica.
func (c *chat) showHistory(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	since, _ := strconv.ParseInt(r.URL.Query().Get("since"), 10, 64) // zero if the page has none
	conversation, err := c.history.get(r.Context(), key)
	if err != nil {
		return err
	}
	changed, err := c.history.entries(r.Context(), key, since)
	if err != nil {
		return err
	}
	ids, err := c.history.entryIDs(r.Context(), key)
	if err != nil {
		return err
	}
	return writeJSON(w, map[string]any{"conversation": conversation, "changed": changed, "ids": ids})
}

// stop ends the turn, on whichever replica. The mark reaches a turn that is still waiting for its lease.
func (c *chat) stop(_ http.ResponseWriter, r *http.Request, key binding.Key) error {
	if err := c.history.markStopping(r.Context(), key); err != nil {
		return err
	}
	_, err := c.manager.Interrupt(r.Context(), key)
	return err
}

// end deletes a conversation with its sandbox and backups, even if the user leaves. A pending delete is on record, and
// the sweep will finish it.
func (c *chat) end(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	ctx := context.WithoutCancel(r.Context())
	if err := c.stop(w, r, key); err != nil { // or End would wait for the turn
		return err
	}
	if err := c.manager.End(ctx, key); err != nil && !errors.Is(err, lifecycle.ErrPending) {
		return err
	}
	return c.history.remove(ctx, key)
}

// recover gives up on a sandbox that cannot be reached. The next one gets the last backup, if there is any.
func (c *chat) recover(_ http.ResponseWriter, r *http.Request, key binding.Key) error {
	lease, err := c.acquire(r.Context(), key, lifecycle.Passive())
	lease.Release()
	if errors.Is(err, lifecycle.ErrLost) {
		err = c.manager.Rebuild(r.Context(), key)
	} else if errors.Is(err, lifecycle.ErrAccountChanged) {
		err = c.manager.Forget(r.Context(), key, "")
	}
	if err != nil {
		return err
	}
	const notice = "Your next message gets a new sandbox, with the files that were last saved."
	return c.history.save(r.Context(), key, &entry{Kind: "notice", Text: notice})
}

// previewLink makes a fresh link each time, so the history needs to keep none.
func (c *chat) previewLink(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	port, _ := strconv.Atoi(r.PathValue("port")) // Link refuses zero
	link, err := c.previews.Link(key, port, 24*time.Hour)
	if err != nil {
		return err
	}
	return writeJSON(w, link)
}
