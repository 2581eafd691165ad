package main

import (
	"testing"

	"github.com/cloudwego/eino-ext/components/model/openai"

	"github.com/sandbind/sandbind/examples/agents/internal/session"
	"github.com/sandbind/sandbind/examples/agents/internal/standin"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestTheToolLoop(t *testing.T) {
	url, requests := standin.New(t, standin.OpenAIReplies...)
	var out standin.Pieces
	model := openai.ChatModelConfig{Model: "stand-in", APIKey: "none", BaseURL: url}
	OK(t, session.Turn(t.Context(), agent{model, "What is it?", &out}.answer))
	Equal(t, "the answer", out, "It is |42.|")
	Contains(t, <-requests, `"name":"run_python"`, `"required":["code"]`, "There is no network")
	Contains(t, <-requests, `"tool_call_id":"c1"`, `]\n42\n[Files made or changed`)
}
