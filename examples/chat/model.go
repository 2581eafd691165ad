package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/sandbind/sandbind/toolkit"
)

// model is a model behind OpenAI's chat API, or any that is compatible.
type model struct {
	client openai.Client
	name   string
}

// newModel returns nil for an empty name. The SDK tries again after a 429 or a 5xx, and heeds Retry-After.
func newModel(name string, options ...option.RequestOption) *model {
	if name == "" {
		return nil
	}
	return &model{client: openai.NewClient(append(options, option.WithMaxRetries(4))...), name: name}
}

// reply is what the model has said in one step.
type reply struct {
	text  string
	calls []call
}

const replyTimeout = 10 * time.Minute

// ask gives show the reply's text so far, each time that grows. After an error the reply has what came, and no calls.
func (m *model) ask(ctx context.Context, entries []entry, tools []toolkit.Tool, show func(string)) (reply, error) {
	request := openai.ChatCompletionNewParams{Model: m.name, Messages: transcript(entries)}
	for _, tool := range tools {
		request.Tools = append(request.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name:        tool.Name,
			Description: openai.String(tool.Description),
			Parameters:  tool.Schema,
		}))
	}
	limited, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	stream := m.client.Chat.Completions.NewStreaming(limited, request)
	defer stream.Close()

	var whole openai.ChatCompletionAccumulator
	var choice openai.ChatCompletionChoice
	var finishReason string
	for stream.Next() {
		chunk := stream.Current()
		chunk.ID = "" // Some servers vary it, and the accumulator would drop those chunks.
		if !whole.AddChunk(chunk) {
			return reply{text: choice.Message.Content}, problem{text: "The model's answer was garbled.", retry: true}
		}
		if len(whole.Choices) > 0 {
			choice = whole.Choices[0]
			finishReason = cmp.Or(choice.FinishReason, finishReason)
			show(choice.Message.Content)
		}
	}
	r := reply{text: cmp.Or(choice.Message.Content, choice.Message.Refusal)}
	if err := cmp.Or(context.Cause(ctx), explainModelError(stream.Err()), checkFinish(finishReason)); err != nil {
		return r, err
	}
	for _, wanted := range choice.Message.ToolCalls {
		if wanted.Function.Name == "" { // A server has skipped an index.
			continue
		}
		r.calls = append(r.calls, call{
			ID:        cmp.Or(wanted.ID, newID()),
			Tool:      wanted.Function.Name,
			Arguments: cmp.Or(wanted.Function.Arguments, "{}"),
		})
	}
	if strings.TrimSpace(r.text) == "" && len(r.calls) == 0 {
		return r, problem{text: "The model's answer was empty.", retry: true}
	}
	return r, nil
}

// checkFinish keeps an answer that was cut short from passing for a whole one.
func checkFinish(reason string) error {
	switch reason {
	case "":
		return problem{text: "The connection to the model broke before its answer was complete.", retry: true}
	case "length":
		return problem{text: "The answer was cut off at the model's limit on length.", retry: true}
	case "content_filter":
		return problem{text: "The answer was cut off by the model's content filter."}
	}
	return nil
}

// explainModelError logs no text of the server's, which may quote the key.
func explainModelError(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	refusal, isRefusal := errors.AsType[*openai.Error](err)
	if !isRefusal {
		log.Printf("asking the model: the connection or the stream failed with a %T", err)
		return problem{text: "The model could not be reached, or its answer broke off.", retry: true}
	}
	log.Printf("asking the model: status %d, code %.60q", refusal.StatusCode, refusal.Code)
	switch status := refusal.StatusCode; {
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return problem{text: "The model is busy, or is down.", retry: true}
	case refusal.Code == "context_length_exceeded":
		return problem{
			text: "This conversation is too long for the model. Edit an earlier message, or start a new one.",
		}
	}
	return problem{text: "The model refused the request. Check the server's key and the model's name.", retry: true}
}
