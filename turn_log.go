package sandbind

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/calllog"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit"
)

// How much of a call's input and output is logged, in bytes.
const maxLoggedInput, maxLoggedOutput = 4000, 500

// callAndLog runs a call, and logs it for the CLI's "calls". lease is nil for a tool that needs no sandbox.
func (t *Turn) callAndLog(
	ctx context.Context, kit *toolkit.Kit, lease *lifecycle.Lease, call toolkit.Call,
) (toolkit.Result, error) {
	mask := maskerFor(lease)
	input := mask.Replace(describeInput(call.Arguments))
	logged := calllog.Call{
		Message: t.label,
		Tool:    fmt.Sprintf("%.64s", call.Name),
		Input:   strings.ToValidUTF8(input[:min(len(input), maxLoggedInput)], ""),
		BeganAt: time.Now().UTC(),
		Outcome: calllog.Unfinished,
	}
	end := t.log.Begin(logged)
	result, err := kit.Call(ctx, lease, call)

	output := mask.Replace(cmp.Or(result.Output, result.Text))
	if result.Link != "" { // It lets its reader into the session.
		output = strings.ReplaceAll(output, result.Link, "[link]")
	}
	if err != nil {
		output += "\n" + redact.Text(mask.Replace(err.Error()))
	}
	logged.Output = strings.ToValidUTF8(output[max(0, len(output)-maxLoggedOutput):], "")
	logged.EndedAt = time.Now().UTC()
	logged.Outcome = outcomeOf(result, err)
	logged.ExitCode = result.ExitCode
	end(logged)
	return result, err
}

// describeInput returns a call's command or code, or else its arguments as they are.
func describeInput(arguments json.RawMessage) string {
	var known struct{ Command, Code string }
	_ = json.Unmarshal(arguments, &known) // Any tool may take any arguments.
	return cmp.Or(known.Command, known.Code, string(arguments))
}

// maskerFor hides the values of a lease's variables. A short one would match what is no secret.
func maskerFor(lease *lifecycle.Lease) *strings.Replacer {
	const shortestSecret = 8
	var insides providerkit.Lease
	if lease == nil || !lease.As(&insides) {
		return strings.NewReplacer()
	}
	variables := insides.Variables()
	// One value may be the start of another.
	longestFirst := func(a, b string) int { return len(variables[b]) - len(variables[a]) }
	var pairs []string
	for _, name := range slices.SortedFunc(maps.Keys(variables), longestFirst) {
		if value := variables[name]; len(value) >= shortestSecret {
			quoted, _ := json.Marshal(value) // It is text.
			mask := "[secret " + name + "]"
			pairs = append(pairs, value, mask, string(quoted[1:len(quoted)-1]), mask)
		}
	}
	return strings.NewReplacer(pairs...)
}

func outcomeOf(result toolkit.Result, err error) calllog.Outcome {
	switch {
	case errors.Is(err, ErrStopped), errors.Is(err, context.Canceled):
		return calllog.Stopped
	case err != nil:
		return calllog.Failed
	case result.Remembered:
		return calllog.Remembered
	case result.IsError:
		return calllog.Mistake
	case result.Yielded:
		return calllog.Yielded
	case result.ExitCode != 0:
		return calllog.Exited
	}
	return calllog.OK
}

// closeLog stores the turn's calls in the background, and returns a function that waits for that.
func (t *Turn) closeLog() (await func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := t.log.Close(); err != nil {
			t.client.warn("a turn's calls were not logged", t.key, err)
		}
		if err := t.log.EraseIf(t.isDeleted); err != nil {
			t.client.warn("a turn's calls may have outlasted a delete, until its erasure", t.key, err)
		}
	}()
	return func() { <-done }
}

func (t *Turn) isDeleted(ctx context.Context) (bool, error) {
	status, err := t.client.manager.Status(ctx, t.key)
	return !status.EndedUntil.IsZero(), err
}
