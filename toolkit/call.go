package toolkit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit/internal/textfile"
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
}

// call is one call under way.
type call struct {
	cfg    Config
	lease  *lifecycle.Lease
	args   arguments
	stream io.Writer
	// name is the journal's for the call, and the same for each try at it.
	name string
	// before is what the sandbox knew of calls when this one began, and after what it is to note at its end.
	before opening
	after  closing
	heard  heard
	// unkept has the notices that nothing would find again if the call failed.
	unkept []string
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
	first, leave := queue.join(lease)
	defer leave()
	request.Name = canonicalName(request.Name)
	ctx, end := k.observe(ctx, lease.Key(), request)
	defer func() { end(result, err) }()

	t, ok := find(k.tools, request.Name)
	if !ok {
		return refusedResult(refuse("There is no tool %.40q. The tools are: %s.", request.Name, namesOf(k.tools))), nil
	}
	c := &call{cfg: k.cfg, lease: lease, stream: cmp.Or(request.Output, io.Discard)}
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
	if t.custom != nil {
		err = c.runCustom(ctx, t.custom, request)
	} else {
		err = c.runBuiltIn(ctx, t, request.ID)
	}
	if err != nil {
		c.keepNotices(ctx)
		return err
	}
	if outer := nestingOf(ctx); outer != nil && outer.lease == c.lease {
		outer.addNotices(c.result.Notices)
	}
	return nil
}

func (c *call) runBuiltIn(ctx context.Context, t tool, id string) error {
	remember := id != "" && t.isRemembered(c.args)
	c.name = random.Hex(8)
	entry := entry{id: id, content: c.name}
	if remember {
		entry.content = []any{t.name, c.args}
		entry.awaitEarlier = !t.resumable
	}
	if err := despiteHalt(func() error { return c.open(ctx, entry) }); err != nil {
		return err
	}
	if remember && c.recall(ctx) {
		return nil
	}
	if err := despiteHalt(func() error { return c.gatherNotices(ctx) }); err != nil {
		return err
	}
	if err := c.work(ctx, t); err != nil {
		return err
	}
	moreFiles := false
	if !t.readOnly {
		err := despiteHalt(func() (err error) {
			c.result.Files, moreFiles, err = c.changedFiles(ctx)
			return err
		})
		if err != nil {
			return err
		}
	}
	c.noticeUpsets()
	c.compose(moreFiles)

	// The journal may have marked the notices as told even if this fails, so the result must reach the model.
	_ = despiteHalt(func() error { return c.close(ctx, remember) })
	if c.before.tried && t.resumable {
		c.markRemembered("An earlier try at this call was cut off. It has run once in all, and this is the result.")
	}
	return nil
}

// work runs the tool, and puts into the result what the model can mend.
func (c *call) work(ctx context.Context, t tool) error {
	if c.before.tried && !t.resumable {
		c.fail("This call was cut off, and may or may not have taken effect. Check before you make it again.")
		return nil
	}
	err := t.run(ctx, c)
	if ctx.Err() != nil && t.readOnly {
		return context.Cause(ctx) // An image would be called damaged.
	}
	if isForModel(err) {
		c.fail("%v", err)
		return nil
	}
	if isHalt(err) && ctx.Err() == nil {
		c.fail("This call was cut off when the sandbox was stopped.")
		return nil
	}
	return err
}

func isForModel(err error) bool {
	return errors.As(err, new(refusal)) || errors.As(err, new(textfile.Problem))
}
