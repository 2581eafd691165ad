package main

import (
	"strconv"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/sandbind/sandbind/examples/agents/internal/session"
	"github.com/sandbind/sandbind/examples/agents/internal/standin"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
)

func TestTheToolLoop(t *testing.T) {
	url, requests := standin.New(
		t,
		`{"choices": [{"message": {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "run_python", "arguments": `+strconv.Quote(
			standin.Cell,
		)+`}}]}}]}`,
		`{"choices": [{"message": {"role": "assistant", "content": "It is 42."}}]}`,
	)
	client := openai.NewClient(option.WithBaseURL(url), option.WithAPIKey("none"))
	OK(t, session.Turn(t.Context(), func(kit *toolkit.Kit, lease *lifecycle.Lease) error {
		Equal(t, "the answer", Must(answer(t.Context(), client, "stand-in", "What is it?", kit, lease))(t), "It is 42.")
		return nil
	}))
	Contains(t, <-requests, `"name":"run_python"`, `"required":["code"]`, `"strict":true`, "It is Python 3.")
	Contains(t, <-requests, `"tool_call_id":"c1"`, `]\n42\n[Files made or changed`, standin.Dot)
}
