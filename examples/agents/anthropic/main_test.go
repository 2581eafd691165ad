package main

import (
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/sandbind/sandbind/examples/agents/internal/session"
	"github.com/sandbind/sandbind/examples/agents/internal/standin"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
)

func TestTheToolLoop(t *testing.T) {
	url, requests := standin.New(
		t,
		`{"type": "message", "role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "run_python", "input": `+standin.Cell+`}]}`,
		`{"type": "message", "role": "assistant", "content": [{"type": "text", "text": "It is 42."}]}`,
	)
	client := anthropic.NewClient(option.WithBaseURL(url), option.WithAPIKey("none"))
	OK(t, session.Turn(t.Context(), func(kit *toolkit.Kit, lease *lifecycle.Lease) error {
		Equal(t, "the answer", Must(answer(t.Context(), client, "stand-in", "What is it?", kit, lease))(t), "It is 42.")
		return nil
	}))
	Contains(t, <-requests, `"name":"run_python"`, `"required":["code"]`, "It is Python 3.")
	Contains(t, <-requests, `"tool_use_id":"c1"`, `]\n42\n[Files made or changed`, standin.Dot)
}
