package toolkit

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/sandbind/sandbind/binding"
)

// Observer hears of each call, as for a log, a span or a metric. Package otelsandbind makes one.
type Observer struct {
	// Begin is called before the call, which uses the context that it returns. end, unless it is nil, is called after.
	Begin func(ctx context.Context, call CallInfo) (_ context.Context, end func(Outcome))
	// Content fills in [CallInfo.Arguments] and [Outcome.Text], which hold the users' data and may hold secrets.
	Content bool
}

// CallInfo describes a call to an [Observer].
type CallInfo struct {
	Key binding.Key
	// ID is the model's.
	ID string
	// Tool is empty if the kit has none of the name that the model gave.
	Tool      string
	Arguments json.RawMessage
}

// Outcome tells an [Observer] how a call ended.
type Outcome struct {
	// Err is the error of [Kit.Call]. Its text may quote the sandbox, or be a custom tool's own.
	Err error
	// IsError, Remembered and Text are the result's. Text has no preview link.
	IsError    bool
	Remembered bool
	Text       string
}

// observe tells the observers of a call, and returns a function that tells them of its end.
func (k *Kit) observe(ctx context.Context, key binding.Key, request Call) (context.Context, func(Result, error)) {
	t, _ := find(k.tools, request.Name)
	ends := make([]func(Outcome), len(k.cfg.Observers))
	for i, observer := range k.cfg.Observers {
		info := CallInfo{Key: key, ID: request.ID, Tool: t.name}
		if observer.Content {
			info.Arguments = request.Arguments
		}
		ctx, ends[i] = observer.Begin(ctx, info)
	}
	return ctx, func(result Result, err error) {
		for i, end := range slices.Backward(ends) {
			outcome := Outcome{Err: err, IsError: result.IsError, Remembered: result.Remembered}
			if k.cfg.Observers[i].Content {
				outcome.Text = result.textWithoutLink()
			}
			if end != nil {
				end(outcome)
			}
		}
	}
}

// textWithoutLink leaves out what would let a reader into the session.
func (r Result) textWithoutLink() string {
	if r.Link == "" {
		return r.Text
	}
	return strings.ReplaceAll(r.Text, r.Link, "[link]")
}
