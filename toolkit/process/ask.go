package process

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/providers"
)

// subject is the process that a call is about.
type subject struct {
	wire.Ref
	// text is what the caller gave.
	text string
	// isElsewhere means that it is another sandbox's.
	isElsewhere bool
}

// find takes a name or a Ref.
func find(s providers.Sandbox, nameOrRef string) (subject, error) {
	p := subject{text: nameOrRef}
	p.Ref, p.isElsewhere = guest.ParseRef(s, nameOrRef)
	return p, p.explain(checkName(p.Name))
}

func checkName(name string) error {
	if !wire.IsName(name) {
		return invalid(
			"a name is 1 to 64 letters, digits, dots, dashes and underscores, and starts with no dot or dash",
		)
	}
	return nil
}

// lost is the status of another sandbox's process.
func (p subject) lost() Status { return Status{Name: p.Name, Ref: p.text, State: Lost, ExitCode: -1} }

var sentinels = map[wire.Code]error{
	wire.NoProcess:   ErrNoProcess,
	wire.StillRuns:   ErrRunning,
	wire.InputClosed: ErrInputClosed,
}

// explain names the process in an error, which may be nil.
func (p subject) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("process %.80q: %w", p.Name, cmp.Or(sentinels[wire.CodeOf(err)], err))
}

// status returns what the guest said of the process, unless the call has failed.
func (p subject) status(s providers.Sandbox, said wire.Status, err error) (Status, error) {
	if err != nil {
		return Status{}, p.explain(err)
	}
	said.Name = p.Name
	return statusOf(s, said), nil
}

// statusOf holds what the guest said to the contract of [Status].
func statusOf(s providers.Sandbox, said wire.Status) Status {
	clip := func(text string, limit int) string {
		return strings.ToValidUTF8(text[:min(len(text), limit)], "\uFFFD")
	}
	status := Status{
		Name:       said.Name,
		Ref:        guest.FormatRef(s, said.Ref),
		State:      State(said.State),
		ExitCode:   said.ExitCode,
		Command:    clip(said.Command, 500),
		StartedAt:  said.StartedAt.UTC().Truncate(time.Second),
		EndedAt:    said.EndedAt.UTC().Truncate(time.Second),
		OutputSize: max(0, said.OutputSize),
		Service:    said.Service,
		Port:       said.Port,
		Crashes:    said.Crashes,
		LastOutput: clip(said.LastOutput, 6<<10),
		Problem:    clip(said.Problem, 1000),
		StartedNow: said.StartedNow,
	}
	if !slices.Contains([]State{Running, Restarting, Exited, Stopped}, status.State) {
		status.State = Lost
	}
	return status
}

// statusesOf leaves out those that have no valid name.
func statusesOf(s providers.Sandbox, said []wire.Status) (all []Status) {
	for _, status := range said {
		if wire.IsName(status.Name) {
			all = append(all, statusOf(s, status))
		}
	}
	return all
}

// ask has an exchange that needs no options.
func ask[In, Out any](ctx context.Context, s providers.Sandbox, op wire.Op[In, Out], in In) (Out, error) {
	return guest.Do(ctx, s, op, in, guest.Options{})
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", providers.ErrInvalid, fmt.Sprintf(format, args...))
}
