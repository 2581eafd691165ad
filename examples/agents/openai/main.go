// Command openai answers a question with a model that has sandbind's tools. It reads OPENAI_API_KEY and
// OPENAI_BASE_URL.
package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/openai/openai-go/v3"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/examples/agents/internal/session"
	"github.com/sandbind/sandbind/toolkit"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: openai MODEL QUESTION")
	}
	a := agent{client: openai.NewClient(), model: os.Args[1], question: os.Args[2], out: os.Stdout}
	if err := session.Turn(context.Background(), a.answer); err != nil {
		log.Fatal(err)
	}
	fmt.Println()
}

const maxSteps = 30

type agent struct {
	client          openai.Client
	model, question string
	out             io.Writer
}

func (a agent) answer(ctx context.Context, t *sandbind.Turn) error {
	tools, err := t.Tools(ctx)
	if err != nil {
		return err
	}
	chat := openai.ChatCompletionNewParams{
		Model:    a.model,
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(a.question)},
	}
	for _, tool := range tools {
		chat.Tools = append(chat.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name:        tool.Name,
			Description: openai.String(tool.Description),
			Parameters:  tool.StrictSchema(),
			Strict:      openai.Bool(true),
		}))
	}
	for range maxSteps {
		message, err := a.ask(ctx, chat)
		if err != nil || len(message.ToolCalls) == 0 {
			return err
		}
		chat.Messages = append(chat.Messages, message.ToParam())
		var images []openai.ChatCompletionContentPartUnionParam
		for _, wanted := range message.ToolCalls {
			call := toolkit.Call{
				ID:        wanted.ID,
				Name:      wanted.Function.Name,
				Arguments: []byte(wanted.Function.Arguments),
			}
			result, err := t.Call(ctx, call)
			if err != nil {
				return err
			}
			chat.Messages = append(chat.Messages, openai.ToolMessage(result.Text, call.ID))
			images = append(images, imageParts(result)...)
		}
		if len(images) > 0 { // a tool's message can hold only text
			chat.Messages = append(chat.Messages, openai.UserMessage(images))
		}
	}
	return fmt.Errorf("there was no answer after %d steps", maxSteps)
}

// ask prints the model's text as it comes, and returns its whole message.
func (a agent) ask(ctx context.Context, chat openai.ChatCompletionNewParams) (openai.ChatCompletionMessage, error) {
	stream := a.client.Chat.Completions.NewStreaming(ctx, chat)
	defer stream.Close()
	var whole openai.ChatCompletionAccumulator
	for stream.Next() {
		chunk := stream.Current()
		whole.AddChunk(chunk)
		for _, choice := range chunk.Choices {
			fmt.Fprint(a.out, choice.Delta.Content)
		}
	}
	if err := stream.Err(); err != nil {
		return openai.ChatCompletionMessage{}, err
	}
	if len(whole.Choices) == 0 {
		return openai.ChatCompletionMessage{}, errors.New("the model gave no answer")
	}
	return whole.Choices[0].Message, nil
}

func imageParts(result toolkit.Result) []openai.ChatCompletionContentPartUnionParam {
	var parts []openai.ChatCompletionContentPartUnionParam
	for _, image := range result.Images {
		url := "data:" + image.MIMEType + ";base64," + base64.StdEncoding.EncodeToString(image.Data)
		parts = append(parts, openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: url}))
	}
	return parts
}
