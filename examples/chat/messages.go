package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

const maxCode = 64 << 10

type message struct {
	Text string
	// Tool is python, shell or preview, for code that the user typed. With none, the model answers.
	Tool string
	Port int
	// Edits is the ID of an earlier message that this one replaces. With Branch, that happens in a new conversation.
	Edits  int64
	Branch bool
}

// entry returns the message as an entry of the history, or errBadRequest.
func (m message) entry() (entry, error) {
	if strings.TrimSpace(m.Text) == "" {
		return entry{}, errBadRequest
	}
	var arguments map[string]any
	switch m.Tool {
	case "": // the model answers
	case toolkit.Python:
		arguments = map[string]any{"code": m.Text}
	case toolkit.Shell:
		arguments = map[string]any{"command": m.Text}
	case toolkit.Preview:
		arguments = map[string]any{"command": m.Text, "port": m.Port}
	default:
		return entry{}, errBadRequest
	}
	encoded, err := json.Marshal(arguments)
	return entry{Kind: "user", Text: m.Text, Tool: m.Tool, Arguments: string(encoded)}, err
}

// title returns the message's first line, as a name for a conversation.
func (m message) title() string {
	firstLine, _, _ := strings.Cut(strings.TrimSpace(m.Text), "\n")
	return strings.TrimLeft(firstLine, "# ")
}

// send starts a turn, which goes on if the page is closed. It returns the conversation that the turn is in.
func (c *chat) send(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	var m message
	if err := readJSON(w, r, &m); err != nil {
		return err
	}
	asked, err := m.entry()
	if err != nil {
		return err
	}
	if m.Tool == "" && !c.model.isSet() {
		return errBadRequest
	}

	ctx := context.WithoutCancel(r.Context())
	before, err := c.stateBefore(ctx, key, m.Edits)
	if err != nil {
		return err
	}
	if m.Branch {
		key, err = c.branch(ctx, key, before)
		if err != nil {
			return err
		}
	}
	turnCtx, done, err := c.occupy(key, m.title())
	if err != nil {
		return err
	}
	err = c.applyEdit(ctx, key, m, before)
	if err == nil {
		err = c.history.save(ctx, key, &asked)
	}
	if err != nil {
		done()
		return err
	}
	c.turns.Go(func() {
		defer done()
		if err := c.turn(turnCtx, key, asked); err != nil {
			p := explain(cmp.Or(context.Cause(turnCtx), err))
			c.tell(ctx, key, entry{Kind: "problem", Text: p.message, Recoverable: p == errUnreachable})
		}
	})
	return writeJSON(w, key.Session)
}

// occupy marks a conversation as busy, for every page and replica, until done is called. The context ends on Stop.
func (c *chat) occupy(key binding.Key, title string) (_ context.Context, done func(), _ error) {
	ctx := context.WithoutCancel(c.life)
	if err := c.history.begin(ctx, key, title); err != nil {
		return nil, nil, err
	}
	if err := c.history.markBusy(ctx, key); err != nil {
		return nil, nil, err
	}
	turnCtx, cancel := context.WithCancelCause(c.life)
	stopRenewing := every(5*time.Second, func() {
		_ = c.history.renewBusy(ctx, key) // the mark outlasts a renewal that fails
	})
	stopWatching := every(200*time.Millisecond, func() {
		if conversation, err := c.history.get(ctx, key); conversation.stopping || errors.Is(err, errDeleted) {
			cancel(errStopped)
		}
	})
	done = func() {
		stopRenewing()
		stopWatching()
		cancel(nil)
		_ = c.history.markIdle(ctx, key) // best effort: the mark expires in 15 s
	}
	return turnCtx, done, nil
}

// earlierState is a conversation as it was before one of its messages.
type earlierState struct {
	entries    []entry
	checkpoint string
}

// stateBefore returns the conversation as it was before the message with an ID. For the ID zero it returns nothing.
func (c *chat) stateBefore(ctx context.Context, key binding.Key, id int64) (earlierState, error) {
	if id == 0 {
		return earlierState{}, nil
	}
	entries, err := c.history.entries(ctx, key, 0)
	if err != nil {
		return earlierState{}, err
	}
	i := slices.IndexFunc(entries, func(e entry) bool { return e.ID == id && e.Checkpoint != "" })
	if i < 0 {
		return earlierState{}, workspace.ErrNoBackup
	}
	return earlierState{entries: entries[:i], checkpoint: entries[i].Checkpoint}, nil
}

// applyEdit prepares a conversation for a message that replaces an earlier one. It does nothing for any other message.
func (c *chat) applyEdit(ctx context.Context, key binding.Key, m message, before earlierState) error {
	if m.Edits == 0 {
		return nil
	}
	if !m.Branch {
		if err := c.rewind(ctx, key, before.checkpoint, m.Edits); err != nil {
			return err
		}
	}
	isFirstMessage := !slices.ContainsFunc(before.entries, func(e entry) bool { return e.Kind == "user" })
	if isFirstMessage {
		return c.history.rename(ctx, key, m.title())
	}
	return nil
}

// rewind takes a conversation's files back to a checkpoint, and removes the entries from an ID on.
func (c *chat) rewind(ctx context.Context, key binding.Key, checkpoint string, id int64) error {
	err := c.withRoom(ctx, func() error { return c.backups.Rewind(ctx, c.manager, key, checkpoint, nil) })
	if err != nil {
		return err
	}
	return c.history.removeFrom(ctx, key, id)
}

// branch makes a new conversation from an earlier state of another, and returns its key.
func (c *chat) branch(ctx context.Context, from binding.Key, before earlierState) (binding.Key, error) {
	to := binding.Key{Tenant: from.Tenant, Session: rand.Text()}
	if _, err := c.backups.Fork(ctx, c.manager, from, before.checkpoint, to); err != nil {
		return to, err
	}
	if err := c.history.begin(ctx, to, ""); err != nil {
		return to, err
	}
	for _, e := range before.entries {
		e.ID = 0
		e.Checkpoint = "" // the earlier checkpoints stay with the parent
		if err := c.history.save(ctx, to, &e); err != nil {
			return to, err
		}
	}
	return to, nil
}

// every calls do at intervals, and never after stop has returned.
func every(interval time.Duration, do func()) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(interval):
				do()
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}
