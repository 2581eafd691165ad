//go:build linux

package server

import (
	"context"
	"encoding/json"

	"github.com/sandbind/sandbind/internal/guest/server/broker"
	"github.com/sandbind/sandbind/internal/guest/server/calls"
	"github.com/sandbind/sandbind/internal/guest/server/cells"
	"github.com/sandbind/sandbind/internal/guest/server/table"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// on returns the entry for an operation in a table of handlers.
func on[In, Out any](
	handlers map[string]handler, op wire.Op[In, Out], run func(context.Context, *exchange, In) (Out, error),
) {
	handlers[op.Name] = func(ctx context.Context, x *exchange) (any, error) {
		var in In
		if err := json.Unmarshal(x.Input, &in); err != nil {
			return nil, wire.Errorf(wire.Invalid, "the request cannot be read: %v", err)
		}
		return run(ctx, x, in)
	}
}

// onAction is on for an operation with no result, which cannot fail.
func onAction[In any](handlers map[string]handler, op wire.Op[In, wire.None], run func(In)) {
	on(handlers, op, func(_ context.Context, _ *exchange, in In) (wire.None, error) {
		run(in)
		return wire.None{}, nil
	})
}

func (g *guest) newHandlers() map[string]handler {
	h := map[string]handler{}
	onAction(h, wire.Ping, func(wire.None) {})
	onAction(h, wire.PauseAll, g.pause)
	on(h, wire.MeasureUsage, g.measure)

	on(h, wire.StartProcess, g.startProcess)
	on(h, wire.StartServices, func(_ context.Context, x *exchange, _ wire.None) ([]wire.Status, error) {
		return g.table.StartServices(x.env), nil
	})
	on(h, wire.ListProcesses, func(context.Context, *exchange, wire.None) ([]wire.Status, error) {
		return g.table.List(), nil
	})
	on(h, wire.ReadProcess, func(ctx context.Context, x *exchange, read wire.Read) (wire.Status, error) {
		return g.table.Read(ctx, read, x.output)
	})
	on(h, wire.FeedProcess, g.feedProcess)
	on(h, wire.ResizeProcess, g.resizeProcess)
	on(h, wire.StopProcess, func(ctx context.Context, _ *exchange, stop wire.Stop) (wire.Status, error) {
		return g.table.Stop(ctx, stop)
	})
	on(h, wire.RemoveProcess, func(_ context.Context, _ *exchange, ref wire.Ref) (wire.None, error) {
		return wire.None{}, g.table.Remove(ref)
	})

	on(h, wire.AwaitPort, g.awaitPort)
	on(h, wire.DialPort, func(ctx context.Context, x *exchange, port wire.Port) (_ wire.None, err error) {
		x.tunnel, err = dial(ctx, port.Number)
		return wire.None{}, err
	})

	on(h, wire.OpenGateway, g.openGateway)
	on(h, wire.AcceptConn, g.acceptConn)

	on(h, wire.RunCell, g.runCell)
	on(h, wire.StopCell, func(ctx context.Context, _ *exchange, name string) (wire.None, error) {
		g.cells.Stop(ctx, name)
		return wire.None{}, nil
	})

	on(h, wire.RunCall, func(ctx context.Context, x *exchange, call wire.Call) (wire.Outcome, error) {
		request := calls.Request{Call: call, Env: x.env, Variables: x.Variables, Resumed: x.Resumed, Output: x.output}
		return g.calls.Run(ctx, request)
	})
	on(h, wire.Notify, func(_ context.Context, _ *exchange, notice wire.Notice) (wire.None, error) {
		return wire.None{}, g.calls.Notify(notice)
	})
	on(h, wire.StopTurn, func(ctx context.Context, _ *exchange, turn string) (wire.None, error) {
		g.calls.StopTurn(ctx, turn)
		return wire.None{}, nil
	})
	onAction(h, wire.StopCall, g.calls.Stop)
	onAction(h, wire.ForgetCall, g.calls.Forget)
	onAction(h, wire.Acknowledge, g.calls.Acknowledge)
	onAction(h, opCarry, g.calls.Carry)
	g.addFunctionHandlers(h)
	g.addInputHandlers(h)
	return h
}

func (g *guest) addFunctionHandlers(h map[string]handler) {
	on(h, wire.OfferFunctions, func(_ context.Context, _ *exchange, offer wire.Offer) (wire.None, error) {
		err := broker.Install(g.cfg.Folders, offer)
		if err == nil {
			g.broker.Offer(offer)
		}
		return wire.None{}, err
	})
	on(h, wire.TakeCalls, func(ctx context.Context, _ *exchange, take wire.Take) (wire.Taken, error) {
		return g.broker.Take(ctx, take)
	})
	on(h, wire.CallFunction, func(ctx context.Context, _ *exchange, call wire.FunctionCall) (wire.Answer, error) {
		return g.broker.Call(ctx, call), nil
	})
	onAction(h, wire.AnswerCall, g.broker.Answer)
	onAction(h, wire.EndOffer, g.broker.End)
}

func (g *guest) addInputHandlers(h map[string]handler) {
	on(h, wire.CheckInputs, func(_ context.Context, _ *exchange, versions map[string]string) (wire.InputStates, error) {
		return g.copies.Check(versions), nil
	})
	on(h, wire.ListInput, func(_ context.Context, _ *exchange, part wire.InputBuckets) (map[string]string, error) {
		return g.copies.List(part), nil
	})
	on(h, wire.StageInput, func(_ context.Context, x *exchange, parts wire.Parts) (wire.None, error) {
		return wire.None{}, g.copies.Stage(parts, x.body)
	})
	on(h, wire.CommitInput, func(_ context.Context, _ *exchange, commit wire.Commit) (wire.None, error) {
		return wire.None{}, g.copies.Commit(commit)
	})
	onAction(h, wire.DropStage, g.copies.Drop)
}

func (g *guest) pause(p wire.Pause) {
	if p.Limit > 0 {
		g.spawner.Pause(p.Name, p.Limit)
	} else {
		g.spawner.Resume(p.Name)
	}
}

func (g *guest) startProcess(_ context.Context, x *exchange, start wire.Start) (wire.Status, error) {
	if _, err := g.table.Find(wire.Ref{Name: start.Name}); err != nil && x.Resumed && !start.Service {
		return wire.Status{Ref: start.Ref, State: wire.Lost, ExitCode: -1}, nil
	}
	return g.table.Start(table.Launch{Start: start, Env: x.env})
}

func (g *guest) feedProcess(ctx context.Context, _ *exchange, feed wire.Feed) (wire.None, error) {
	e, err := g.table.Find(feed.Ref)
	switch {
	case err != nil:
		return wire.None{}, err
	case feed.Close:
		return wire.None{}, e.CloseInput(ctx)
	}
	return wire.None{}, e.Feed(ctx, feed.Data)
}

func (g *guest) resizeProcess(_ context.Context, _ *exchange, resize wire.Resize) (wire.None, error) {
	e, err := g.table.Find(resize.Ref)
	if err != nil {
		return wire.None{}, err
	}
	return wire.None{}, e.Resize(resize.Rows, resize.Columns)
}

func (g *guest) runCell(ctx context.Context, x *exchange, request wire.Cell) (wire.CellResult, error) {
	if x.Resumed && g.cells.Find(request.Name) == nil {
		return cells.Lost(), nil
	}
	cell, err := g.cells.Submit(request, x.env)
	if err != nil {
		return wire.CellResult{}, err
	}
	return g.cells.Follow(ctx, cell, x.output)
}
