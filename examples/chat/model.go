package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/sandbind/sandbind/toolkit"
)

// model is a client of an OpenAI-compatible chat API. examples/agents does the same with the makers' SDKs.
type model struct{ address, key, name string }

func (m model) isSet() bool { return m.address != "" && m.key != "" }

const instructions = "You help the user with tools that work in a sandbox with no network. Their uploads are in its workspace. " +
	"They see your charts, tables and previews, and can download the files that you make. Answer in plain text."

type modelMessage struct {
	Role       string      `json:"role"`
	Content    string      `json:"content"`
	ToolCalls  []modelCall `json:"tool_calls,omitempty"`
	ToolCallID string      `json:"tool_call_id,omitempty"`
}

type modelCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

func transcript(entries []entry) []modelMessage {
	messages := []modelMessage{{Role: "system", Content: instructions}}
	for _, e := range entries {
		switch e.Kind {
		case "user", "assistant":
			messages = append(messages, modelMessage{Role: e.Kind, Content: e.Text})
		case "notice":
			messages = append(messages, modelMessage{Role: "user", Content: "[" + e.Text + "]"})
		case "tool":
			call := modelCall{ID: e.CallID, Type: "function"}
			result := "[This call was cut off.]"
			call.Function.Name = e.Tool
			call.Function.Arguments = e.Arguments
			if e.Result != nil {
				result = e.Result.Text
			}
			messages = append(messages, modelMessage{Role: "assistant", ToolCalls: []modelCall{call}}, modelMessage{Role: "tool", ToolCallID: e.CallID, Content: result})
		}
	}
	return messages
}

// ask returns what the model says next, and the calls that it wants.
func (m model) ask(ctx context.Context, entries []entry, tools []toolkit.Tool) (text string, calls []entry, _ error) {
	var functions []any
	for _, tool := range tools {
		functions = append(functions, map[string]any{
			"type": "function", "function": map[string]any{"name": tool.Name, "description": tool.Description, "parameters": tool.Schema},
		})
	}
	var reply struct {
		Choices []struct{ Message modelMessage }
	}
	err := m.post(ctx, map[string]any{"model": m.name, "messages": transcript(entries), "tools": functions}, &reply)
	if ctx.Err() != nil {
		return "", nil, context.Cause(ctx)
	} else if err != nil || len(reply.Choices) == 0 {
		log.Printf("asking the model: %q", strings.ReplaceAll(fmt.Sprint(err), m.key, "[key]"))
		return "", nil, problem{http.StatusBadGateway, "The model did not answer. The server's log has the cause."}
	}
	for _, call := range reply.Choices[0].Message.ToolCalls {
		calls = append(calls, entry{CallID: call.ID, Tool: call.Function.Name, Arguments: call.Function.Arguments})
	}
	return reply.Choices[0].Message.Content, calls, nil
}

func (m model) post(ctx context.Context, body, reply any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(m.address, "/")+"/chat/completions", bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+m.key)
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: 5 * time.Minute}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		complaint, _ := io.ReadAll(io.LimitReader(response.Body, 1000)) // the status may be all there is
		return fmt.Errorf("%s: %s", response.Status, complaint)
	}
	return json.NewDecoder(response.Body).Decode(reply)
}
