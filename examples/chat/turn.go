package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
)

const maxSteps = 25

// turn is the answer to one message. This file is the part to read first.
type turn struct {
	*chat
	key sandbind.Key
	// sandbox has the tools, and makes or wakes the sandbox when one of them first needs it.
	sandbox *sandbind.Turn
	// told counts the notices that the user has been shown.
	told int
}

// answer runs a turn for a message that is in the history. It also takes up one that has failed, where that left off.
func (c *chat) answer(ctx context.Context, key sandbind.Key, asked entry) error {
	t := &turn{chat: c, key: key}
	err := c.sandboxes.Turn(ctx, key, asked.Message, func(ctx context.Context, sandbox *sandbind.Turn) error {
		t.sandbox = sandbox
		if err := c.history.checkNotStopped(ctx, key); err != nil { // From here on, a stop ends ctx.
			return err
		}
		if asked.Call != nil { // The user has typed code, and no model is asked.
			return t.runTyped(ctx, asked)
		}
		return t.converse(ctx)
	})
	return errors.Join(err, t.showNotices(ctx))
}

// converse lets the model call tools until it has an answer.
func (t *turn) converse(ctx context.Context) error {
	tools, err := t.sandbox.Tools(ctx)
	if err != nil {
		return err
	}
	for step := 0; ; step++ {
		entries, err := t.runWaitingCalls(ctx)
		if err != nil || isAnswered(entries) {
			return err
		}
		if step == maxSteps {
			return problem{text: fmt.Sprintf("The model had no answer after %d steps.", maxSteps), retry: true}
		}
		if err := t.askModel(ctx, entries, tools); err != nil {
			return err
		}
	}
}

// askModel adds the model's next words to the history as they come, and then the calls that it wants.
func (t *turn) askModel(ctx context.Context, entries []entry, tools []toolkit.Tool) error {
	said := entry{Kind: kindAssistant, Step: newID(), Unfinished: true}
	live := t.history.live(ctx, t.key, &said)
	reply, err := t.model.ask(ctx, entries, tools, live.setText)
	live.stop()

	said.Text = reply.text
	said.Unfinished = err != nil
	changed := []*entry{&said}
	for _, call := range reply.calls {
		changed = append(changed, &entry{Kind: kindTool, Step: said.Step, Call: &call, Unfinished: true})
	}
	return errors.Join(err, t.history.save(context.WithoutCancel(ctx), t.key, changed...))
}

// runWaitingCalls runs the latest message's calls that have no result yet, and returns the whole history.
func (t *turn) runWaitingCalls(ctx context.Context) ([]entry, error) {
	entries, err := t.history.entries(ctx, t.key, 0)
	if err != nil {
		return nil, err
	}
	for i := lastMessageIn(entries) + 1; i < len(entries); i++ {
		if e := &entries[i]; e.Kind == kindTool && e.Unfinished {
			if err := t.runCall(ctx, e); err != nil {
				return nil, err
			}
		}
	}
	return entries, nil
}

func (t *turn) runTyped(ctx context.Context, asked entry) error {
	entries, err := t.history.entries(ctx, t.key, 0)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(entries, func(e entry) bool { return e.Step == asked.Message }) {
		typed := entry{Kind: kindTool, Step: asked.Message, Call: asked.Call, Typed: true, Unfinished: true}
		if err := t.history.save(ctx, t.key, &typed); err != nil {
			return err
		}
	}
	_, err = t.runWaitingCalls(ctx)
	return err
}

// runCall keeps a call's entry up to date with its output, and then with its result.
func (t *turn) runCall(ctx context.Context, e *entry) error {
	live := t.history.live(ctx, t.key, e)
	result, err := t.sandbox.Call(ctx, toolkit.Call{
		ID:        fmt.Sprint(e.ID), // A retry then finds the result of this very call, if it has run.
		Name:      e.Call.Tool,
		Arguments: []byte(e.Call.Arguments),
		Output:    &liveOutput{kept: providers.NewOutputBuffer(4<<10, 12<<10), show: live.setText},
		NoYield:   e.Typed,
	})
	live.stop()

	e.Text = ""
	e.Result = &result
	e.Unfinished = err != nil
	e.Stopped = err != nil && ctx.Err() != nil
	return errors.Join(err, t.history.save(context.WithoutCancel(ctx), t.key, e), t.showNotices(ctx))
}

// liveOutput shows the start and the end of what a call has printed so far.
type liveOutput struct {
	kept *providers.OutputBuffer
	show func(text string)
}

func (o *liveOutput) Write(data []byte) (int, error) {
	n, err := o.kept.Write(data)
	o.show(strings.ToValidUTF8(ansi.Strip(o.kept.String()), ""))
	return n, err
}

// showNotices tells the user what has happened to the sandbox, such as that it was lost and restored.
func (t *turn) showNotices(ctx context.Context) error {
	if t.sandbox == nil {
		return nil
	}
	var added []*entry
	for _, notice := range t.sandbox.Notices()[t.told:] {
		added = append(added, &entry{Kind: kindNotice, Text: notice.Text})
		t.told++
	}
	return t.history.save(context.WithoutCancel(ctx), t.key, added...)
}
