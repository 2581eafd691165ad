package toolkit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/python"
)

// Call is a model's request for a tool.
type Call struct {
	// ID is the model's name for the call. With the same ID, Name and Arguments, a call that changes anything runs
	// once in a sandbox, which remembers the latest 128: see [Result.Remembered]. An ID that comes again with anything
	// else drops what was remembered under it. A poll, and a call with no ID, always run.
	ID   string
	Name string
	// Arguments is a JSON object of up to 2 MiB.
	Arguments json.RawMessage
	// Output, if set, gets what a cell or a command prints, as it does, with any control characters. It may be cut
	// within a character.
	Output io.Writer
	// NoYield follows a command to its end, as for one that a person typed.
	NoYield bool
	// Turn, if set, names the message that the call is for, as [StopTurn] takes it. The call is then known by that, its
	// ID, its content and Repeat, so the model may use an ID again, or give none.
	Turn string
	// Repeat counts the turn's earlier calls with the same ID and content.
	Repeat int
}

// uniqueID returns what the call is remembered under, or "".
func (c Call) uniqueID() string {
	if c.Turn == "" {
		return c.ID
	}
	return digest([]any{c.Turn, c.ID, c.Name, []byte(c.Arguments), c.Repeat})
}

func digestOfTurn(turn string) string {
	if turn == "" {
		return ""
	}
	return digest(turn)
}

// call is one call under way.
type call struct {
	cfg    Config
	lease  *lifecycle.Lease
	args   arguments
	stream io.Writer
	// name, id, content and turn are as in [wire.Call].
	name, id, content, turn string
	// outcome is the guest's answer, if hasAsked is set. None of it is trusted.
	outcome  wire.Outcome
	hasAsked bool
	// receipt is what the guest is to note once there is a result.
	receipt      wire.Receipt
	heard        heard
	heardChanged bool
	// cell is a cell's result, for what it tells of the variables.
	cell python.Result
	// parts are those of the result's Text, and shown those of its Output.
	parts, shown []string
	imagesTried  int
	result       Result
}

// Call runs a tool in the lease's sandbox. Whatever the model can mend is a result with IsError. An error is
// the host's: an outage, the end of the lease or of ctx. The same call may then be made again, on any
// replica.
//
// A kit runs a lease's calls one at a time, in the order in which Call was entered.
//
// The end of ctx, or an interrupt of the lease, stops the cell or the command, and the result has its output
// so far. If the lease ends in any other way, or the replica does, the work goes on, and the same call finds
// it.
func (k *Kit) Call(ctx context.Context, lease *lifecycle.Lease, request Call) (result Result, err error) {
	queue := k.queue
	if outer := nestingOf(ctx); outer != nil {
		queue = outer.queue
	}
	if lease == nil { // Such calls are of many sessions.
		queue = newQueue()
	}
	first, leave := queue.join(lease)
	defer leave()
	request.Name = canonicalName(request.Name)
	ctx, end := k.observe(ctx, cmp.Or(lease.Key(), k.key), request)
	defer func() { end(result, err) }()

	t, ok := find(k.tools, request.Name)
	if !ok {
		return refusedResult(refuse("There is no tool %.40q. The tools are: %s.", request.Name, namesOf(k.tools))), nil
	}
	c := &call{cfg: k.cfg, lease: lease, stream: cmp.Or(request.Output, io.Discard)}
	c.turn = digestOfTurn(request.Turn)
	if request.NoYield {
		c.cfg.YieldAfter = c.cfg.CommandTimeout + time.Minute
	}
	if t.custom == nil {
		c.args, err = t.parameters.parse(request.Arguments)
		if err != nil {
			return refusedResult(refuse("%v %s takes: %v.", err, t.name, t.parameters)), nil
		}
	}
	if err := c.runWhenFirst(ctx, first, t, request); err != nil {
		return c.partial(), fmt.Errorf("toolkit: %s: %w", t.name, err)
	}
	return c.result, nil
}

func (c *call) runWhenFirst(ctx context.Context, first <-chan struct{}, t tool, request Call) error {
	// An interrupted lease still takes new commands, which this call must not begin.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	leaseCtx := c.lease.Context()
	if c.lease == nil && t.custom != nil && t.custom.NoSandbox {
		leaseCtx = ctx
	}
	stopWatching := context.AfterFunc(leaseCtx, func() { cancel(context.Cause(leaseCtx)) })
	defer stopWatching()
	select {
	case <-first:
	case <-ctx.Done():
	}
	if err := cmp.Or(context.Cause(leaseCtx), context.Cause(ctx)); err != nil {
		return err
	}

	var err error
	switch {
	case t.custom != nil:
		err = c.runCustom(ctx, t.custom, request)
	case isFake(c.lease):
		err = c.runScripted(ctx, request)
	default:
		err = c.runBuiltIn(ctx, t, request.uniqueID())
	}
	if err != nil {
		return wait.WithCause(ctx, err)
	}
	if outer := nestingOf(ctx); outer != nil && outer.lease == c.lease {
		outer.addNotices(c.result.Notices)
	}
	return nil
}

func (c *call) runBuiltIn(ctx context.Context, t tool, id string) error {
	c.name = random.Hex(8)
	if id != "" {
		c.id = digest(id)
	}
	if id != "" && t.isRemembered(c.args) {
		c.content = digest([]any{t.name, c.args})
	}
	if err := c.work(ctx, t); err != nil {
		return err
	}
	if !c.hasAsked { // The call was refused here, and the news is still due.
		if err := c.ask(ctx, wire.Call{}, guest.Options{}); err != nil {
			return err
		}
	}
	if c.outcome.Problem != "" {
		c.fail("%s", cut(c.outcome.Problem, maxNotice))
	}
	c.gatherNotices()
	c.compose()
	c.acknowledge(ctx)

	switch c.outcome.Earlier {
	case wire.EarlierFinished:
		c.markRemembered("This call has the ID and the arguments of an earlier one, so it did not run again, " +
			"and this is that one's result.")
	case wire.EarlierCut:
		c.markRemembered("An earlier try at this call was cut off. It has run once in all, and this is the result.")
	}
	return nil
}

// work runs the tool, and puts into the result what the model can mend.
func (c *call) work(ctx context.Context, t tool) error {
	err := t.run(ctx, c)
	switch {
	case ctx.Err() != nil && t.readOnly:
		return context.Cause(ctx) // An image would be called damaged.
	case errors.As(err, new(refusal)):
		c.fail("%v", err)
	case errors.As(err, new(*providers.Halt)) && ctx.Err() == nil:
		c.fail("This call was cut off when the sandbox was stopped.")
	default:
		return err
	}
	return nil
}
