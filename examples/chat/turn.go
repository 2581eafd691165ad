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

// turn answers one message. This is the part to read first.
func (c *chat) turn(ctx context.Context, key binding.Key, asked entry) error {
	lease, err := c.acquire(ctx, key, lifecycle.Exclusive())
	if err != nil {
		return err
	}
	defer lease.Release()
	defer c.save(ctx, lease, "")
	if lease.PreviousTurnCut() { // its server died, and its work may still be running
		err = toolkit.StopAll(ctx, lease)
	}
	if label := fmt.Sprint("before-", asked.ID); err == nil && c.save(ctx, lease, label) {
		asked.Checkpoint = label
		err = c.history.save(ctx, key, &asked)
	}
	if err != nil {
		return err
	}

	// The lease's context ends on Stop.
	if asked.Tool != "" {
		err = c.callTool(lease.Context(), lease, c.userTools, entry{CallID: fmt.Sprint("typed-", asked.ID), Tool: asked.Tool, Arguments: asked.Arguments})
	} else {
		err = c.converse(lease.Context(), lease)
	}
	if errors.Is(context.Cause(lease.Context()), lifecycle.ErrInterrupted) {
		return errors.Join(errStopped, toolkit.StopAll(ctx, lease))
	}
	return err
}

// converse lets the model call tools until it has an answer.
func (c *chat) converse(ctx context.Context, lease *lifecycle.Lease) error {
	kit, err := c.modelTools.Examine(ctx, lease)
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
			if err := c.callTool(ctx, lease, kit, call); err != nil {
				return err
			}
		}
	}
	return problem{http.StatusBadGateway, fmt.Sprintf("The model had no answer after %d steps.", mostSteps)}
}

// callTool keeps the call's entry up to date with its output, and then with its result.
func (c *chat) callTool(ctx context.Context, lease *lifecycle.Lease, kit *toolkit.Kit, e entry) error {
	e.Kind = "tool"
	lasting, output := context.WithoutCancel(ctx), providers.NewOutputBuffer(4<<10, 12<<10)
	if err := c.history.save(ctx, lease.Key(), &e); err != nil {
		return err
	}
	// Some servers number their calls anew in each answer, so the entry's ID names the call.
	call := toolkit.Call{ID: fmt.Sprint(e.ID), Name: e.Tool, Arguments: []byte(e.Arguments), Output: output}
	stop := every(150*time.Millisecond, func() {
		if text := strings.ToValidUTF8(output.String(), ""); text != e.Text {
			e.Text = text
			_ = c.history.save(lasting, lease.Key(), &e) // the result follows
		}
	})
	result, err := kit.Call(ctx, lease, call)
	stop()
	if e.Text, e.Result = "", &result; err != nil {
		result.Text, result.IsError = result.Text+"\n[This call was stopped or cut off.]", true
	}
	return errors.Join(err, c.history.save(lasting, lease.Key(), &e))
}
