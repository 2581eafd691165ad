// Command anthropic answers a question with a model that has sandbind's tools. It reads ANTHROPIC_API_KEY.
package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/examples/agents/internal/session"
	"github.com/sandbind/sandbind/toolkit"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: anthropic MODEL QUESTION")
	}
	a := agent{client: anthropic.NewClient(), model: os.Args[1], question: os.Args[2], out: os.Stdout}
	if err := session.Turn(context.Background(), a.answer); err != nil {
		log.Fatal(err)
	}
	fmt.Println()
}

const maxSteps = 30

type agent struct {
	client          anthropic.Client
	model, question string
	out             io.Writer
}

func (a agent) answer(ctx context.Context, t *sandbind.Turn) error {
	tools, err := t.Tools(ctx)
	if err != nil {
		return err
	}
	chat := anthropic.MessageNewParams{
		Model:     a.model,
		MaxTokens: 4096,
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(a.question))},
	}
	for _, tool := range tools {
		chat.Tools = append(chat.Tools, toolParam(tool))
	}
	for range maxSteps {
		message, err := a.ask(ctx, chat)
		if err != nil {
			return err
		}
		var results []anthropic.ContentBlockParamUnion
		for _, block := range message.Content {
			if block.Type != "tool_use" {
				continue
			}
			result, err := t.Call(ctx, toolkit.Call{ID: block.ID, Name: block.Name, Arguments: block.Input})
			if err != nil {
				return err
			}
			results = append(results, resultBlock(block.ID, result))
		}
		if len(results) == 0 {
			return nil
		}
		chat.Messages = append(chat.Messages, message.ToParam(), anthropic.NewUserMessage(results...))
	}
	return fmt.Errorf("there was no answer after %d steps", maxSteps)
}

// ask prints the model's text as it comes, and returns its whole message.
func (a agent) ask(ctx context.Context, chat anthropic.MessageNewParams) (anthropic.Message, error) {
	stream := a.client.Messages.NewStreaming(ctx, chat)
	defer stream.Close()
	var whole anthropic.Message
	for stream.Next() {
		event := stream.Current()
		if err := whole.Accumulate(event); err != nil {
			return whole, err
		}
		fmt.Fprint(a.out, event.Delta.Text)
	}
	return whole, stream.Err()
}

func toolParam(tool toolkit.Tool) anthropic.ToolUnionParam {
	required, _ := tool.Schema["required"].([]string)
	return anthropic.ToolUnionParam{OfTool: &anthropic.ToolParam{
		Name:        tool.Name,
		Description: anthropic.String(tool.Description),
		InputSchema: anthropic.ToolInputSchemaParam{Properties: tool.Schema["properties"], Required: required},
	}}
}

func resultBlock(id string, result toolkit.Result) anthropic.ContentBlockParamUnion {
	block := anthropic.NewToolResultBlock(id, result.Text, result.IsError)
	for _, image := range result.Images {
		shown := anthropic.NewImageBlockBase64(image.MIMEType, base64.StdEncoding.EncodeToString(image.Data))
		part := anthropic.ToolResultBlockParamContentUnion{OfImage: shown.OfImage}
		block.OfToolResult.Content = append(block.OfToolResult.Content, part)
	}
	return block
}
