package main

import (
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/sandbind/sandbind/examples/agents/internal/session"
	"github.com/sandbind/sandbind/examples/agents/internal/standin"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestTheToolLoop(t *testing.T) {
	url, requests := standin.New(t, standin.OpenAIReplies...)
	var out standin.Pieces
	client := openai.NewClient(option.WithBaseURL(url), option.WithAPIKey("none"))
	OK(t, session.Turn(t.Context(), agent{client, "stand-in", "What is it?", &out}.answer))
	Equal(t, "the answer", out, "It is |42.|")
	Contains(t, <-requests, `"name":"run_python"`, `"required":["code"]`, `"strict":true`, "There is no network")
	Contains(t, <-requests, `"tool_call_id":"c1"`, `]\n42\n[Files made or changed`, standin.Dot)
}
