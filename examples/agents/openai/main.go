// Command openai answers a question with a model that has sandbind's tools. It reads OPENAI_API_KEY and
// OPENAI_BASE_URL.
package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/openai/openai-go/v3"

	"github.com/sandbind/sandbind/examples/agents/internal/session"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: openai MODEL QUESTION")
	}
	ctx := context.Background()
	err := session.Turn(ctx, func(kit *toolkit.Kit, lease *lifecycle.Lease) error {
		text, err := answer(ctx, openai.NewClient(), os.Args[1], os.Args[2], kit, lease)
		fmt.Println(text)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

const maxSteps = 30

func answer(
	ctx context.Context, client openai.Client, model, question string, kit *toolkit.Kit, lease *lifecycle.Lease,
) (string, error) {
	chat := openai.ChatCompletionNewParams{
		Model:    model,
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)},
	}
	for _, tool := range kit.Tools() {
		chat.Tools = append(chat.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name:        tool.Name,
			Description: openai.String(tool.Description),
			Parameters:  tool.StrictSchema(),
			Strict:      openai.Bool(true),
		}))
	}
	for range maxSteps {
		completion, err := client.Chat.Completions.New(ctx, chat)
		if err != nil {
			return "", err
		}
		if len(completion.Choices) == 0 {
			return "", errors.New("the model gave no answer")
		}
		message := completion.Choices[0].Message
		if len(message.ToolCalls) == 0 {
			return message.Content, nil
		}
		chat.Messages = append(chat.Messages, message.ToParam())
		var images []openai.ChatCompletionContentPartUnionParam
		for _, wanted := range message.ToolCalls {
			call := toolkit.Call{
				ID:        wanted.ID,
				Name:      wanted.Function.Name,
				Arguments: []byte(wanted.Function.Arguments),
			}
			result, err := kit.Call(ctx, lease, call)
			if err != nil {
				return "", err
			}
			chat.Messages = append(chat.Messages, openai.ToolMessage(result.Text, call.ID))
			images = append(images, imageParts(result)...)
		}
		if len(images) > 0 { // a tool's message can hold only text
			chat.Messages = append(chat.Messages, openai.UserMessage(images))
		}
	}
	return "", fmt.Errorf("there was no answer after %d steps", maxSteps)
}

func imageParts(result toolkit.Result) []openai.ChatCompletionContentPartUnionParam {
	var parts []openai.ChatCompletionContentPartUnionParam
	for _, image := range result.Images {
		url := "data:" + image.MIMEType + ";base64," + base64.StdEncoding.EncodeToString(image.Data)
		parts = append(parts, openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: url}))
	}
	return parts
}
