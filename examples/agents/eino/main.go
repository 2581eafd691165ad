// Command eino answers a question with an eino agent that has sandbind's tools. It reads OPENAI_API_KEY and
// OPENAI_BASE_URL.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/cloudwego/eino-ext/components/model/openai"
	"github.com/cloudwego/eino/adk"
	"github.com/cloudwego/eino/components/tool"
	"github.com/cloudwego/eino/compose"
	"github.com/cloudwego/eino/schema"
	"github.com/eino-contrib/jsonschema"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/examples/agents/internal/session"
	"github.com/sandbind/sandbind/toolkit"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: eino MODEL QUESTION")
	}
	model := openai.ChatModelConfig{
		Model:   os.Args[1],
		APIKey:  os.Getenv("OPENAI_API_KEY"),
		BaseURL: os.Getenv("OPENAI_BASE_URL"),
	}
	a := agent{model: model, question: os.Args[2], out: os.Stdout}
	if err := session.Turn(context.Background(), a.answer); err != nil {
		log.Fatal(err)
	}
	fmt.Println()
}

type agent struct {
	model    openai.ChatModelConfig
	question string
	out      io.Writer
}

func (a agent) answer(ctx context.Context, t *sandbind.Turn) error {
	model, err := openai.NewChatModel(ctx, &a.model)
	if err != nil {
		return err
	}
	tools, err := toolsConfig(ctx, t)
	if err != nil {
		return err
	}
	analyst, err := adk.NewChatModelAgent(ctx, &adk.ChatModelAgentConfig{
		Name:        "analyst",
		Description: "Answers questions by running code.",
		Model:       model,
		ToolsConfig: adk.ToolsConfig{ToolsNodeConfig: tools},
	})
	if err != nil {
		return err
	}
	events := adk.NewRunner(ctx, adk.RunnerConfig{Agent: analyst, EnableStreaming: true}).Query(ctx, a.question)
	for event, ok := events.Next(); ok; event, ok = events.Next() {
		if err := a.show(event); err != nil {
			return err
		}
	}
	return nil
}

// show prints the model's text as it comes.
func (a agent) show(event *adk.AgentEvent) error {
	if event.Err != nil || event.Output == nil || event.Output.MessageOutput == nil {
		return event.Err
	}
	message := event.Output.MessageOutput
	if !message.IsStreaming {
		return nil
	}
	defer message.MessageStream.Close()
	for message.Role == schema.Assistant {
		chunk, err := message.MessageStream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		fmt.Fprint(a.out, chunk.Content)
	}
	return nil
}

func toolsConfig(ctx context.Context, t *sandbind.Turn) (compose.ToolsNodeConfig, error) {
	// An eino tool returns text, so the model gets no images here.
	run := func(ctx context.Context, name, arguments string) (string, error) {
		result, err := t.Call(
			ctx,
			toolkit.Call{ID: compose.GetToolCallID(ctx), Name: name, Arguments: []byte(arguments)},
		)
		return result.Text, err
	}
	cfg := compose.ToolsNodeConfig{ExecuteSequentially: true, UnknownToolsHandler: run}
	definitions, err := t.Tools(ctx)
	for _, definition := range definitions {
		cfg.Tools = append(cfg.Tools, sandboxTool{definition: definition, run: run})
	}
	return cfg, err
}

// sandboxTool is a [tool.InvokableTool].
type sandboxTool struct {
	definition toolkit.Tool
	run        func(ctx context.Context, name, arguments string) (string, error)
}

func (s sandboxTool) Info(context.Context) (*schema.ToolInfo, error) {
	encoded, err := json.Marshal(s.definition.Schema)
	if err != nil {
		return nil, err
	}
	parameters := new(jsonschema.Schema)
	if err := json.Unmarshal(encoded, parameters); err != nil {
		return nil, err
	}
	return &schema.ToolInfo{
		Name:        s.definition.Name,
		Desc:        s.definition.Description,
		ParamsOneOf: schema.NewParamsOneOfByJSONSchema(parameters),
	}, nil
}

func (s sandboxTool) InvokableRun(ctx context.Context, arguments string, _ ...tool.Option) (string, error) {
	return s.run(ctx, s.definition.Name, arguments)
}
