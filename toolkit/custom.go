package toolkit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/sandbind/sandbind/lifecycle"
)

// CustomTool is a tool of the host's own. A kit offers and calls it with the others, and so does MCP.
type CustomTool struct {
	// Tool's Name is up to 64 letters, digits, dashes and underscores. Its Schema describes an object, and may be nil
	// if there are no arguments.
	Tool
	// Run does the work, in the host's process. The call's Arguments are a JSON object, which is not checked against
	// the schema. A call that is made again runs again.
	//
	// Set the result's Text, and IsError for what the model can mend. Text is cut to [Config.MaxOutput], and Images
	// are scaled. An error, or a panic, is the error of [Kit.Call]. To call the kit, use ctx.
	Run func(ctx context.Context, lease *lifecycle.Lease, call Call) (Result, error)
}

// toolName is what the APIs of OpenAI, Anthropic and Gemini all take.
var toolName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,63}$`)

// asTool checks the tool, whose name none of the others may have.
func (custom CustomTool) asTool(others []tool) (tool, error) {
	if !toolName.MatchString(custom.Name) {
		return tool{}, errors.New("a name is 1 to 64 letters, digits, dashes and underscores, and starts with a letter")
	}
	if _, taken := find(others, canonicalName(custom.Name)); taken {
		return tool{}, errors.New("another tool has that name")
	}
	if custom.Run == nil {
		return tool{}, errors.New("it has no Run function")
	}
	if _, err := json.Marshal(custom.Schema); err != nil {
		return tool{}, fmt.Errorf("its schema: %w", err)
	}
	if custom.Schema == nil {
		custom.Schema = parameters{}.schema()
	}
	custom.Schema = copySchema(custom.Schema)
	if custom.Schema["type"] != "object" {
		return tool{}, errors.New(`its schema must have the type "object"`)
	}
	return tool{
		name:     custom.Name,
		describe: described(custom.Description),
		readOnly: custom.ReadOnly,
		custom:   &custom,
	}, nil
}

// runCustom sends the sandbox no command of its own, so the session's notices wait for a built-in tool.
func (c *call) runCustom(ctx context.Context, custom *CustomTool, request Call) (err error) {
	members, err := splitObject(request.Arguments)
	if err != nil {
		c.result = refusedResult(err)
		return nil
	}
	if members == nil {
		request.Arguments = json.RawMessage("{}")
	}
	request.Output = c.stream

	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	given, err := custom.Run(withInnerQueue(ctx), c.lease, request)
	if err != nil {
		return err
	}
	c.result = given
	c.result.Images = nil
	c.say("%s", cut(given.Text, c.cfg.MaxOutput))
	for _, image := range given.Images {
		c.addImage(ctx, image.Data, "from "+custom.Name)
	}
	c.result.Text = strings.Join(c.parts, "\n")
	c.result.Output = cmp.Or(given.Output, strings.Join(c.shown, "\n"))
	c.bound()
	return nil
}
