package ops

import (
	"context"
	"errors"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/holds"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// noteBoot records and reports what is new in a provider's word on a sandbox. It returns the record afterwards.
func (o *Ops) noteBoot(ctx context.Context, b binding.Binding, token binding.Token, boot rules.Boot) (binding.Binding, error) {
	before := b.Entry(token)
	if before == nil || !boot.IsNews(before) {
		return b, nil
	}
	ctx, cancel := records.Afterwards(ctx)
	defer cancel()
	noted, err := o.records.ApplyTo(ctx, b, rules.NoteBoot(token, boot))
	if err != nil {
		return b, err
	}
	if noted.Outcome == rules.Done && boot.Halts(before) {
		event := newEvent(eventHalted, b.Key, before)
		event.Err = &providers.Halt{Cause: boot.HaltCause, At: boot.HaltedAt}
		o.cfg.Report(event)
	}
	if noted.Outcome == rules.Done && boot.Resets(before) {
		o.report(eventReset, b.Key, before)
	}
	return noted.Record, nil
}

// noteHalt records a halt, which may be nil. If that fails, the next wake hears of it again.
func (o *Ops) noteHalt(ctx context.Context, env *envs.Env, ref rules.Ref, halt *providers.Halt) {
	if halt == nil {
		return
	}
	ctx, cancel := records.Afterwards(ctx)
	defer cancel()
	if b, err := o.records.Read(ctx, ref.Key); err == nil {
		_, _ = o.noteBoot(ctx, b, ref.Token, remote.Halted(env, halt))
	}
}

// haltIn returns the halt that cut a call short, or nil. A caller's writer may have failed with another sandbox's.
func haltIn(err error) *providers.Halt {
	failure, ok := errors.AsType[*providers.Error](err)
	if !ok {
		return nil
	}
	halt, _ := errors.AsType[*providers.Halt](failure.Err)
	return halt
}

// warmAgain runs the Warm hook on a sandbox that was reset, or waits for whoever does. The outcome is Stale if
// the sandbox is no longer the hold's.
func (o *Ops) warmAgain(ctx context.Context, b binding.Binding, hold *holds.Hold, handle *remote.Handle) (records.Result, error) {
	e := b.Entry(hold.Token)
	if e == nil || !e.Unwarmed || o.cfg.Hooks.Warm == nil || hold.Mode == rules.Upkeep {
		return records.Result{Record: b, Outcome: rules.Unneeded}, nil
	}
	defer handle.KeepAwake(ctx)()
	for tries := 1; ; tries++ {
		result, err := o.tryWarming(ctx, rules.Ref{Key: b.Key, Token: hold.Token}, hold.Term, handle)
		if err != nil || result.Outcome != rules.Waiting {
			return result, err
		}
		if err := wait.Sleep(ctx, wait.BackOff(time.Millisecond, longestPoll, tries)); err != nil {
			return result, err
		}
	}
}

func (o *Ops) tryWarming(ctx context.Context, ref rules.Ref, hold rules.Term, handle *remote.Handle) (records.Result, error) {
	// Attempts in one manager can share a hold, so the record does not keep them apart.
	if _, busy := o.warming.LoadOrStore(ref, true); busy {
		return records.Result{Outcome: rules.Waiting}, nil
	}
	defer o.warming.Delete(ref)
	begun, err := o.records.Apply(ctx, ref.Key, rules.BeginWarming(hold))
	if begun.Outcome != rules.Done {
		return begun, err
	}

	e := begun.Record.Entry(ref.Token)
	warmed := e.System
	failure := o.callWarm(ctx, Preparation{Ref: ref, Environment: e.Environment, Origin: Woken, Sandbox: handle.Sandbox})
	if failure != nil {
		warmed = ""
		o.reportFailure(rules.StepConnect, ref.Key, e, failure)
	}
	ctx, cancel := records.Afterwards(ctx)
	defer cancel()
	ended, err := o.records.Apply(ctx, ref.Key, rules.EndWarming(hold, warmed))
	if failure != nil {
		return ended, failure
	}
	return ended, err
}

// callWarm lifts any disk limit meanwhile, or a full sandbox could never be had to delete from.
func (o *Ops) callWarm(ctx context.Context, p Preparation) error {
	warm := func() error {
		_, err := o.cfg.Hooks.Warm(ctx, p)
		return err
	}
	var limiter providers.DiskLimiter
	if p.Sandbox.As(&limiter) {
		return limiter.Overfill(ctx, warm)
	}
	return warm()
}
