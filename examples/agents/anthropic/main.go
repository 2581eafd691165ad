// Command anthropic answers a question with a model that has sandbind's tools. It reads ANTHROPIC_API_KEY.
package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"log"
	"os"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/sandbind/sandbind/examples/agents/internal/session"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: anthropic MODEL QUESTION")
	}
	ctx := context.Background()
	err := session.Turn(ctx, func(kit *toolkit.Kit, lease *lifecycle.Lease) error {
		text, err := answer(ctx, anthropic.NewClient(), os.Args[1], os.Args[2], kit, lease)
		fmt.Println(text)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

const maxSteps = 30

func answer(
	ctx context.Context, client anthropic.Client, model, question string, kit *toolkit.Kit, lease *lifecycle.Lease,
) (string, error) {
	chat := anthropic.MessageNewParams{
		Model:     model,
		MaxTokens: 4096,
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(question))},
	}
	for _, tool := range kit.Tools() {
		chat.Tools = append(chat.Tools, toolParam(tool))
	}
	for range maxSteps {
		message, err := client.Messages.New(ctx, chat)
		if err != nil {
			return "", err
		}
		var text string
		var results []anthropic.ContentBlockParamUnion
		for _, block := range message.Content {
			text += block.Text
			if block.Type != "tool_use" {
				continue
			}
			result, err := kit.Call(ctx, lease, toolkit.Call{ID: block.ID, Name: block.Name, Arguments: block.Input})
			if err != nil {
				return "", err
			}
			results = append(results, resultBlock(block.ID, result))
		}
		if len(results) == 0 {
			return text, nil
		}
		chat.Messages = append(chat.Messages, message.ToParam(), anthropic.NewUserMessage(results...))
	}
	return "", fmt.Errorf("there was no answer after %d steps", maxSteps)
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
