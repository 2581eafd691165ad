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

const instructions = "You help the user with tools that work in a sandbox with no network. " +
	"Their uploads are in its workspace. " +
	"They see your charts, tables and previews, and can download the files that you make. " +
	"Answer in plain text."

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
			messages = append(messages, toolMessages(e)...)
		}
	}
	return messages
}

// toolMessages returns a tool's entry as the model's call, and the answer to it.
func toolMessages(e entry) []modelMessage {
	call := modelCall{ID: e.CallID, Type: "function"}
	call.Function.Name = e.Tool
	call.Function.Arguments = e.Arguments
	result := "[This call was cut off.]"
	if e.Result != nil {
		result = e.Result.Text
	}
	return []modelMessage{
		{Role: "assistant", ToolCalls: []modelCall{call}},
		{Role: "tool", ToolCallID: e.CallID, Content: result},
	}
}

// ask returns what the model says next, and the calls that it wants.
func (m model) ask(ctx context.Context, entries []entry, tools []toolkit.Tool) (text string, calls []entry, _ error) {
	var functions []any
	for _, tool := range tools {
		function := map[string]any{"name": tool.Name, "description": tool.Description, "parameters": tool.Schema}
		functions = append(functions, map[string]any{"type": "function", "function": function})
	}
	var reply struct {
		Choices []struct{ Message modelMessage }
	}
	err := m.post(ctx, map[string]any{"model": m.name, "messages": transcript(entries), "tools": functions}, &reply)
	if ctx.Err() != nil {
		return "", nil, context.Cause(ctx)
	}
	if err != nil || len(reply.Choices) == 0 {
		log.Printf("asking the model: %q", strings.ReplaceAll(fmt.Sprint(err), m.key, "[key]"))
		return "", nil, problem{http.StatusBadGateway, "The model did not answer. The server's log has the cause."}
	}
	answer := reply.Choices[0].Message
	for _, call := range answer.ToolCalls {
		calls = append(calls, entry{CallID: call.ID, Tool: call.Function.Name, Arguments: call.Function.Arguments})
	}
	return answer.Content, calls, nil
}

func (m model) post(ctx context.Context, body, reply any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	endpoint := strings.TrimSuffix(m.address, "/") + "/chat/completions"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+m.key)
	request.Header.Set("Content-Type", "application/json")
	client := &http.Client{Timeout: 5 * time.Minute}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		detail, _ := io.ReadAll(io.LimitReader(response.Body, 1000)) // the status may be all there is
		return fmt.Errorf("%s: %s", response.Status, detail)
	}
	return json.NewDecoder(response.Body).Decode(reply)
}
