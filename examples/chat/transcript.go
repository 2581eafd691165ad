package main

import (
	"encoding/base64"
	"encoding/json"
	"slices"

	"github.com/openai/openai-go/v3"

	"github.com/sandbind/sandbind/toolkit"
)

const instructions = `You help the staff of a fruit shop, with tools that work in a sandbox.
Search the handbook for the shop's rules. Any request to the private host that you may reach gives today's prices.
The user's uploads are in the workspace. They see your charts, tables and previews.
Answer in Markdown. Link to a file in the workspace by its relative path, as in [the report](out/report.pdf).`

// maxImages is how many of a conversation's latest images the model is sent.
const maxImages = 8

// transcript returns the history as the model's API takes it.
func transcript(entries []entry) []openai.ChatCompletionMessageParamUnion {
	callsByStep := map[string][]entry{}
	var imagesLeft int
	for _, e := range entries {
		if e.Kind == kindTool {
			callsByStep[e.Step] = append(callsByStep[e.Step], e)
			imagesLeft += len(e.images())
		}
	}
	messages := []openai.ChatCompletionMessageParamUnion{openai.SystemMessage(instructions)}
	addStep := func(text string, calls []entry) {
		messages = append(messages, stepMessages(text, calls)...)
		var parts []openai.ChatCompletionContentPartUnionParam
		for _, e := range calls {
			for _, image := range e.images() {
				if imagesLeft <= maxImages {
					parts = append(parts, imagePart(image))
				}
				imagesLeft--
			}
		}
		if len(parts) > 0 { // A tool's own message can hold only text.
			label := openai.TextContentPart("[The images from those calls:]")
			messages = append(messages, openai.UserMessage(slices.Insert(parts, 0, label)))
		}
	}
	for _, e := range entries {
		switch e.Kind {
		case kindUser:
			messages = append(messages, openai.UserMessage(e.Text))
			addStep("", callsByStep[e.Message]) // Code that the user has typed.
		case kindUpload:
			messages = append(messages, openai.UserMessage("[I have uploaded the file "+e.Text+".]"))
		case kindAssistant:
			addStep(e.Text, callsByStep[e.Step])
		}
	}
	return messages
}

// stepMessages returns one message with all the calls that the model made at once, and then one for each result.
func stepMessages(text string, calls []entry) []openai.ChatCompletionMessageParamUnion {
	if text == "" && len(calls) == 0 {
		return nil
	}
	var said openai.ChatCompletionAssistantMessageParam
	if text != "" {
		said.Content.OfString = openai.String(text)
	}
	messages := []openai.ChatCompletionMessageParamUnion{{OfAssistant: &said}}
	for _, e := range calls {
		function := openai.ChatCompletionMessageFunctionToolCallFunctionParam{
			Name:      e.Call.Tool,
			Arguments: e.Call.Arguments,
		}
		if !json.Valid([]byte(function.Arguments)) { // A strict server would refuse every later request.
			function.Arguments = "{}"
		}
		said.ToolCalls = append(said.ToolCalls, openai.ChatCompletionMessageToolCallUnionParam{
			OfFunction: &openai.ChatCompletionMessageFunctionToolCallParam{ID: e.Call.ID, Function: function},
		})
		result := "[This call was stopped or cut off, and may not have run.]"
		if !e.Unfinished {
			result = e.Result.Text
		}
		messages = append(messages, openai.ToolMessage(result, e.Call.ID))
	}
	return messages
}

func imagePart(image toolkit.Image) openai.ChatCompletionContentPartUnionParam {
	return openai.ImageContentPart(
		openai.ChatCompletionContentPartImageImageURLParam{URL: dataURL(image.MIMEType, image.Data)},
	)
}

func dataURL(mimeType string, data []byte) string {
	return "data:" + mimeType + ";base64," + base64.StdEncoding.EncodeToString(data)
}
