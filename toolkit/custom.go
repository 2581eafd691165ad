package toolkit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/lifecycle"
)

// CustomTool is a tool of the host's own. A kit offers and calls it with the others, and so does MCP.
type CustomTool struct {
	// Tool's Name is up to 64 letters, digits, dashes and underscores, and starts with no digit or dash. Its Schema
	// describes an object, and may be nil if there are no arguments.
	Tool
	// NoSandbox means that Run does not use its lease, which may then be nil. A client makes no sandbox for such a
	// call.
	NoSandbox bool
	// Run does the work, in the host's process. The call's Arguments are a JSON object, which is not checked against
	// the schema. A call that is made again runs again.
	//
	// Set the result's Text, and IsError for what the model can mend. Text is cut to [Config.MaxOutput], and Images
	// are scaled. An error, or a panic, is the error of [Kit.Call]. To call the kit, use ctx: the notices of
	// those calls are then added to the result.
	Run func(ctx context.Context, lease *lifecycle.Lease, call Call) (Result, error)
}

// toolName is what the APIs of OpenAI, Anthropic and Gemini all take.
var toolName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,63}$`)

// asTool checks the tool, whose name none of the others may have.
func (custom CustomTool) asTool(others []tool) (tool, error) {
	if !toolName.MatchString(custom.Name) {
		return tool{}, errors.New(
			"a name is 1 to 64 letters, digits, dashes and underscores, and starts with no digit or dash",
		)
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

// runCustom leaves the session's notices for a built-in tool, unless the function calls one.
func (c *call) runCustom(ctx context.Context, custom *CustomTool, request Call) error {
	members, err := splitObject(request.Arguments)
	if err != nil {
		c.result = refusedResult(err)
		return nil
	}
	if members == nil {
		request.Arguments = json.RawMessage("{}")
	}
	request.Output = c.stream
	if request.ID != "" && request.Turn == "" && c.lease != nil && !isFake(c.lease) {
		// Best effort: the tool may need no sandbox, and a result that is still remembered says so.
		_, _ = guest.Do(ctx, c.lease, wire.ForgetCall, digest(request.ID), guest.Options{})
	}

	inner := &nesting{lease: c.lease, queue: newQueue()}
	given, err := custom.runSafely(context.WithValue(ctx, nestingKey{}, inner), c.lease, request)
	if err != nil {
		keepNotices(ctx, c.lease, inner.allNotices())
		return err
	}
	given.Notices = slices.Concat(inner.allNotices(), given.Notices)
	c.adopt(ctx, given, custom.Name)
	return nil
}

func (custom CustomTool) runSafely(ctx context.Context, lease *lifecycle.Lease, call Call) (_ Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return custom.Run(ctx, lease, call)
}

// adopt makes a custom tool's result the call's.
func (c *call) adopt(ctx context.Context, given Result, name string) {
	c.result = given
	c.result.Images = nil
	c.result.Notices = nil
	c.result.Files = slices.Clone(given.Files)
	c.result.Deleted = slices.Clone(given.Deleted)
	c.result.Displays = slices.Clone(given.Displays)
	said := cut(given.Text, c.cfg.MaxOutput)
	for _, notice := range given.Notices {
		if slices.Contains(c.result.Notices, notice) {
			continue
		}
		c.notice("%s", notice)
		if !strings.Contains(said, notice) {
			c.tellModel("[Notice: %s]", notice)
		}
	}
	if said == "" && len(given.Images) == 0 {
		c.tellModel(noOutput)
	}
	c.say("%s", said)
	for _, image := range given.Images {
		c.addImage(ctx, image.Data, "from "+name)
	}
	c.result.Text = strings.Join(c.parts, "\n")
	c.result.Output = cmp.Or(given.Output, strings.Join(c.shown, "\n"))
	c.bound()
}

// nesting is in the context of a custom tool's function, for the calls that it makes.
type nesting struct {
	lease *lifecycle.Lease
	// queue is their own, or they would wait for the function.
	queue *queue

	mu      sync.Mutex
	notices []string
}

type nestingKey struct{}

// nestingOf returns nil outside a custom tool's function.
func nestingOf(ctx context.Context) *nesting {
	n, _ := ctx.Value(nestingKey{}).(*nesting)
	return n
}

func (n *nesting) addNotices(notices []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.notices = append(n.notices, notices...)
}

func (n *nesting) allNotices() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.notices)
}
