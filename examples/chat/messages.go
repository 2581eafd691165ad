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
	// Edits is the ID of an earlier message that this one replaces: in a new conversation with Branch, and
	// otherwise in this.
	Edits  int64
	Branch bool
}

func (m message) entry() (entry, bool) {
	arguments := map[string]map[string]any{
		toolkit.Python: {"code": m.Text}, toolkit.Shell: {"command": m.Text}, toolkit.Preview: {"command": m.Text, "port": m.Port}, "": nil,
	}
	encoded, _ := json.Marshal(arguments[m.Tool]) // it has only text and a number
	_, known := arguments[m.Tool]
	return entry{Kind: "user", Text: m.Text, Tool: m.Tool, Arguments: string(encoded)}, known && strings.TrimSpace(m.Text) != ""
}

// send starts a turn, which goes on if the page is closed. It returns the conversation that the turn is in.
func (c *chat) send(w http.ResponseWriter, r *http.Request, key binding.Key) error {
	var m message
	if err := readJSON(w, r, &m); err != nil {
		return err
	}
	asked, valid := m.entry()
	if !valid || m.Tool == "" && !c.model.isSet() {
		return errBadRequest
	}
	ctx := context.WithoutCancel(r.Context())
	from := key
	if m.Branch {
		key.Session = rand.Text()
	}
	earlier, checkpoint, err := c.before(ctx, from, m.Edits)
	if err == nil && m.Branch {
		err = c.branch(ctx, from, key, checkpoint, earlier)
	}
	if err != nil {
		return err
	}
	title, _, _ := strings.Cut(strings.TrimSpace(m.Text), "\n")
	title = strings.TrimLeft(title, "# ")
	working, done, err := c.occupy(key, title)
	if err != nil {
		return err
	}
	if m.Edits != 0 && !m.Branch {
		err = c.rewind(ctx, key, checkpoint, m.Edits)
	}
	if err == nil && m.Edits != 0 && !slices.ContainsFunc(earlier, func(e entry) bool { return e.Kind == "user" }) {
		err = c.history.rename(ctx, key, title)
	}
	if err == nil {
		err = c.history.save(ctx, key, &asked)
	}
	if err != nil {
		done()
		return err
	}
	c.turns.Go(func() {
		defer done()
		if err := c.turn(working, key, asked); err != nil {
			p := explain(cmp.Or(context.Cause(working), err))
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
	if err := c.history.markBusy(ctx, key, false); err != nil {
		return nil, nil, err
	}
	working, cancel := context.WithCancelCause(c.life)
	stopRenewing := every(5*time.Second, func() { _ = c.history.markBusy(ctx, key, true) }) // the next may work
	stopWatching := every(200*time.Millisecond, func() {
		if conversation, err := c.history.get(ctx, key); conversation.stopping || errors.Is(err, errDeleted) {
			cancel(errStopped)
		}
	})
	return working, func() {
		stopRenewing()
		stopWatching()
		cancel(nil)
		_ = c.history.markIdle(ctx, key) // or it lapses
	}, nil
}

// before returns the entries and the checkpoint from before a message.
func (c *chat) before(ctx context.Context, key binding.Key, id int64) ([]entry, string, error) {
	if id == 0 {
		return nil, "", nil
	}
	entries, err := c.history.entries(ctx, key, 0)
	if err != nil {
		return nil, "", err
	}
	i := slices.IndexFunc(entries, func(e entry) bool { return e.ID == id && e.Checkpoint != "" })
	if i < 0 {
		return nil, "", workspace.ErrNoBackup
	}
	return entries[:i], entries[i].Checkpoint, nil
}

func (c *chat) rewind(ctx context.Context, key binding.Key, checkpoint string, id int64) error {
	if err := c.withRoom(ctx, func() error {
		return c.backups.Rewind(ctx, c.manager, key, checkpoint, nil)
	}); err != nil {
		return err
	}
	return c.history.removeFrom(ctx, key, id)
}

func (c *chat) branch(ctx context.Context, from, to binding.Key, checkpoint string, earlier []entry) error {
	if _, err := c.backups.Fork(ctx, c.manager, from, checkpoint, to); err != nil {
		return err
	}
	err := c.history.begin(ctx, to, "")
	for _, e := range earlier {
		e.ID = 0
		e.Checkpoint = ""
		if err == nil { // the earlier checkpoints stay the parent's
			err = c.history.save(ctx, to, &e)
		}
	}
	return err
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
