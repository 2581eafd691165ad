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

const maxSteps = 25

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
		const notice = "The last message was cut off by a failure of the server, and may be half done."
		c.tell(ctx, key, entry{Kind: "notice", Text: notice})
		if err := toolkit.StopCalls(ctx, lease); err != nil {
			return err
		}
	}
	// The message can be edited only if the files from before it were saved.
	label := fmt.Sprint("before-", asked.ID)
	if saved := c.save(ctx, lease, label); saved {
		asked.Checkpoint = label
		if err := c.history.save(ctx, key, &asked); err != nil {
			return err
		}
	}

	if asked.Tool != "" {
		typed := entry{CallID: fmt.Sprint(typedPrefix, asked.ID), Tool: asked.Tool, Arguments: asked.Arguments}
		err = c.callTool(ctx, lease, typed)
	} else {
		err = c.converse(ctx, lease)
	}
	if ctx.Err() != nil || errors.Is(err, lifecycle.ErrInterrupted) {
		err = errors.Join(err, stopYieldedCalls(ctx, lease))
	}
	return err
}

// stopYieldedCalls ends the commands that a stopped turn has left running.
func stopYieldedCalls(ctx context.Context, lease *lifecycle.Lease) error {
	ctx = context.WithoutCancel(ctx)
	if err := toolkit.StopCalls(ctx, lease); errors.Is(err, lifecycle.ErrInterrupted) {
		return toolkit.StopCalls(ctx, lease) // Stop interrupted the first attempt too
	}
	return nil
}

// converse lets the model call tools until it has an answer.
func (c *chat) converse(ctx context.Context, lease *lifecycle.Lease) error {
	kit, err := c.tools.Examine(ctx, lease)
	if err != nil {
		return err
	}
	for range maxSteps {
		entries, err := c.history.entries(ctx, lease.Key(), 0)
		if err != nil {
			return err
		}
		text, calls, err := c.model.ask(ctx, entries, kit.Tools())
		if err != nil {
			return err
		}
		if text != "" {
			if err := c.history.save(ctx, lease.Key(), &entry{Kind: "assistant", Text: text}); err != nil {
				return err
			}
		}
		if len(calls) == 0 {
			return nil
		}
		for _, call := range calls {
			if err := c.callTool(ctx, lease, call); err != nil {
				return err
			}
		}
	}
	return problem{http.StatusBadGateway, fmt.Sprintf("The model had no answer after %d steps.", maxSteps)}
}

// callTool keeps the call's entry up to date with its output, and then with its result.
func (c *chat) callTool(ctx context.Context, lease *lifecycle.Lease, e entry) error {
	e.Kind = "tool"
	saveCtx := context.WithoutCancel(ctx)
	output := providers.NewOutputBuffer(4<<10, 12<<10)
	if err := c.history.save(ctx, lease.Key(), &e); err != nil {
		return err
	}
	call := toolkit.Call{
		ID:        fmt.Sprint(e.ID), // not the model's own, since some servers number their calls anew in each answer
		Name:      e.Tool,
		Arguments: []byte(e.Arguments),
		Output:    output,
		NoYield:   strings.HasPrefix(e.CallID, typedPrefix),
	}
	stop := every(150*time.Millisecond, func() {
		if text := strings.ToValidUTF8(output.String(), ""); text != e.Text {
			e.Text = text
			_ = c.history.save(saveCtx, lease.Key(), &e) // best effort: the result replaces it
		}
	})
	result, err := c.tools.Call(ctx, lease, call)
	stop()
	e.Text = ""
	e.Result = &result
	if err != nil {
		result.Text += "\n[This call was stopped or cut off.]"
		result.IsError = true
	}
	return errors.Join(err, c.history.save(saveCtx, lease.Key(), &e))
}
