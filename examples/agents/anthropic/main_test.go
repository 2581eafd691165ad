package main

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/sandbind/sandbind/examples/agents/internal/session"
	"github.com/sandbind/sandbind/examples/agents/internal/standin"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// reply returns the events of a message with one block.
func reply(block string, deltas ...string) string {
	event := func(kind, fields string) string {
		return fmt.Sprintf("event: %s\ndata: {\"type\": %[1]q, \"index\": 0%s}\n\n", kind, fields)
	}
	events := event("message_start", `, "message": {"type": "message", "role": "assistant", "content": []}`)
	events += event("content_block_start", `, "content_block": `+block)
	for _, delta := range deltas {
		events += event("content_block_delta", `, "delta": `+delta)
	}
	return events + event("content_block_stop", "") + event("message_stop", "")
}

func TestTheToolLoop(t *testing.T) {
	url, requests := standin.New(
		t,
		reply(`{"type": "tool_use", "id": "c1", "name": "run_python", "input": {}}`,
			`{"type": "input_json_delta", "partial_json": `+strconv.Quote(standin.Cell[:20])+`}`,
			`{"type": "input_json_delta", "partial_json": `+strconv.Quote(standin.Cell[20:])+`}`),
		reply(
			`{"type": "text", "text": ""}`,
			`{"type": "text_delta", "text": "It is "}`,
			`{"type": "text_delta", "text": "42."}`,
		),
	)
	var out standin.Pieces
	client := anthropic.NewClient(option.WithBaseURL(url), option.WithAPIKey("none"))
	OK(t, session.Turn(t.Context(), agent{client, "stand-in", "What is it?", &out}.answer))
	Equal(t, "the answer", out, "It is |42.|")
	Contains(t, <-requests, `"name":"run_python"`, `"required":["code"]`, "There is no network")
	Contains(t, <-requests, `"tool_use_id":"c1"`, `]\n42\n[Files made or changed`, standin.Dot)
}
