package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
)

const mostSteps = 25

// typedPrefix begins the ID of a call that the user typed.
const typedPrefix = "typed-"

// turn answers one message. This is the part to read first.
func (c *chat) turn(ctx context.Context, key binding.Key, asked entry) error {
	lease, err := c.acquire(ctx, key, lifecycle.Exclusive())
	if err != nil {
		return err
	}
	defer lease.Release()
	defer c.save(ctx, lease, "")
	if lease.PreviousTurnCut() { // its server died, and its work may still be running
		c.tell(ctx, key, entry{Kind: "notice", Text: "The last message was cut off by a failure of the server, and may be half done."})
		err = toolkit.StopCalls(ctx, lease)
	}
	if label := fmt.Sprint("before-", asked.ID); err == nil && c.save(ctx, lease, label) {
		asked.Checkpoint = label
		err = c.history.save(ctx, key, &asked)
	}
	if err != nil {
		return err
	}

	if asked.Tool != "" {
		err = c.callTool(ctx, lease, entry{CallID: fmt.Sprint(typedPrefix, asked.ID), Tool: asked.Tool, Arguments: asked.Arguments})
	} else {
		err = c.converse(ctx, lease)
	}
	if ctx.Err() != nil || errors.Is(err, lifecycle.ErrInterrupted) { // Stop also ends the commands that have yielded
		if errors.Is(toolkit.StopCalls(context.WithoutCancel(ctx), lease), lifecycle.ErrInterrupted) {
			err = errors.Join(err, toolkit.StopCalls(context.WithoutCancel(ctx), lease))
		}
	}
	return err
}

// converse lets the model call tools until it has an answer.
func (c *chat) converse(ctx context.Context, lease *lifecycle.Lease) error {
	kit, err := c.tools.Examine(ctx, lease)
	if err != nil {
		return err
	}
	for range mostSteps {
		entries, err := c.history.entries(ctx, lease.Key(), 0)
		if err != nil {
			return err
		}
		text, calls, err := c.model.ask(ctx, entries, kit.Tools())
		if text != "" {
			err = c.history.save(ctx, lease.Key(), &entry{Kind: "assistant", Text: text})
		}
		if err != nil || len(calls) == 0 {
			return err
		}
		for _, call := range calls {
			if err := c.callTool(ctx, lease, call); err != nil {
				return err
			}
		}
	}
	return problem{http.StatusBadGateway, fmt.Sprintf("The model had no answer after %d steps.", mostSteps)}
}

// callTool keeps the call's entry up to date with its output, and then with its result.
func (c *chat) callTool(ctx context.Context, lease *lifecycle.Lease, e entry) error {
	e.Kind = "tool"
	lasting := context.WithoutCancel(ctx)
	output := providers.NewOutputBuffer(4<<10, 12<<10)
	if err := c.history.save(ctx, lease.Key(), &e); err != nil {
		return err
	}
	// Some servers number their calls anew in each answer, so the entry's ID names the call.
	call := toolkit.Call{ID: fmt.Sprint(e.ID), Name: e.Tool, Arguments: []byte(e.Arguments), Output: output, NoYield: strings.HasPrefix(e.CallID, typedPrefix)}
	stop := every(150*time.Millisecond, func() {
		if text := strings.ToValidUTF8(output.String(), ""); text != e.Text {
			e.Text = text
			_ = c.history.save(lasting, lease.Key(), &e) // the result follows
		}
	})
	result, err := c.tools.Call(ctx, lease, call)
	stop()
	e.Text = ""
	e.Result = &result
	if err != nil {
		result.Text = result.Text + "\n[This call was stopped or cut off.]"
		result.IsError = true
	}
	return errors.Join(err, c.history.save(lasting, lease.Key(), &e))
}
