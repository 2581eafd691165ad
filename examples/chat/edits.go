package main

import (
	"context"
	"slices"

	"github.com/sandbind/sandbind"
)

// findEditable returns the index of a message that can be edited.
func findEditable(entries []entry, id int64) (int, error) {
	i := slices.IndexFunc(entries, func(e entry) bool { return e.ID == id && e.Kind == kindUser && !e.Inherited })
	if i < 0 {
		return 0, problem{text: "That message can no longer be edited."}
	}
	return i, nil
}

// rewind takes the files, the variables and the history back to just before a message.
func (c *chat) rewind(ctx context.Context, key sandbind.Key, entries []entry, id int64) error {
	i, err := findEditable(entries, id)
	if err != nil {
		return err
	}
	if err := c.sandboxes.Rewind(ctx, key, entries[i].Message); err != nil {
		return err
	}
	return c.history.setAside(ctx, key, id)
}

func (c *chat) undoEdit(ctx context.Context, key sandbind.Key) error {
	conversation, err := c.history.get(ctx, key)
	if err != nil || !conversation.CanUndo {
		return err
	}
	if err := c.sandboxes.UndoRewind(ctx, key); err != nil {
		return problem{text: "The edit was not undone. " + explain(err).text}
	}
	if err := c.history.undo(ctx, key); err != nil {
		return err
	}
	return c.history.rename(ctx, key)
}

// branch makes a new conversation that is as another was just before a message.
func (c *chat) branch(ctx context.Context, from sandbind.Key, id int64) (to sandbind.Key, _ error) {
	entries, err := c.history.entries(ctx, from, 0)
	if err != nil {
		return to, err
	}
	i, err := findEditable(entries, id)
	if err != nil {
		return to, err
	}
	to = sandbind.Key{Tenant: from.Tenant, Session: newID()}
	if err := c.sandboxes.Fork(ctx, from, entries[i].Message, to); err != nil {
		return to, err
	}
	var copies []*entry
	for _, e := range entries[:i] {
		e.ID = 0
		e.Inherited = true
		copies = append(copies, &e)
	}
	return to, c.history.save(ctx, to, copies...)
}
