package ops

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// EventKind is lifecycle.EventKind.
type EventKind string

const (
	eventCreated       EventKind = "created"
	eventReplaced      EventKind = "replaced"
	eventWoken         EventKind = "woken"
	eventSuspended     EventKind = "suspended"
	eventRetained      EventKind = "retained"
	eventHalted        EventKind = "halted"
	eventReset         EventKind = "reset"
	eventLost          EventKind = "lost"
	eventNetworkClosed EventKind = "network-closed"
	eventFound         EventKind = "found"
	eventAdopted       EventKind = "adopted"
	eventDeleted       EventKind = "deleted"
	eventForgotten     EventKind = "forgotten"
	eventInterrupted   EventKind = "interrupted"
	eventPooled        EventKind = "pooled"
	eventPoolHit       EventKind = "pool-hit"
	eventPoolMiss      EventKind = "pool-miss"
	eventFailed        EventKind = "failed"
	eventStalled       EventKind = "stalled"
	eventResumed       EventKind = "resumed"
)

// Event is lifecycle.Event, without its time.
type Event struct {
	Kind   EventKind
	Reason binding.Reason
	rules.Ref
	ID, Environment string
	Step            rules.Step
	Err             error
}

func newEvent(kind EventKind, key binding.Key, e *binding.Entry) Event {
	if isPool(key) {
		key = binding.Key{}
	}
	return Event{Kind: kind, Reason: e.Reason, Ref: rules.Ref{Key: key, Token: e.Token}, ID: e.ID, Environment: e.Environment}
}

func (o *Ops) report(kind EventKind, key binding.Key, e *binding.Entry) {
	event := newEvent(kind, key, e)
	if kind == eventWoken {
		event.Reason = binding.ReasonWoken
	}
	o.cfg.Report(event)
}

func (o *Ops) reportFailure(step rules.Step, key binding.Key, e *binding.Entry, err error) {
	event := newEvent(eventFailed, key, e)
	event.Reason = reasonFor(step, e)
	event.Step = step
	event.Err = err
	o.cfg.Report(event)
}

// reasonFor says why a step is taken. For most, that is why the entry is in its state.
func reasonFor(step rules.Step, e *binding.Entry) binding.Reason {
	switch {
	case step == rules.StepSuspend && e.State != binding.Retained:
		return binding.ReasonIdle
	case step == rules.StepExpire:
		return binding.ReasonExpired
	}
	return e.Reason
}

func (o *Ops) describeFailure(e *binding.Entry, err error) rules.Failure {
	return rules.Failure{Text: o.envs.Redact(e.Environment, err), RetryAfter: providers.RetryAfter(err)}
}

// classify returns the result of a step that failed with an error of the store's or the provider's own.
func classify(err error) Result {
	switch {
	case remote.Throttled(err):
		return throttled
	case wait.Unanswered(err):
		return unanswered
	}
	return Failed
}

// putOff makes a step wait that ended with a result from classify, and reports it unless it was only
// throttled. It does neither if ctx was cancelled. It returns the result and the error.
func (o *Ops) putOff(ctx context.Context, step rules.Step, key binding.Key, e *binding.Entry, result Result, err error) (Result, error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return result, err
	}
	rule := rules.Postpone(e.Token, step, providers.RetryAfter(err))
	if result != throttled {
		o.reportFailure(step, key, e, err)
		rule = rules.RecordFailure(e.Token, step, o.describeFailure(e, err))
	}
	ctx, cancel := records.Afterwards(ctx)
	defer cancel()
	_, _ = o.records.Apply(ctx, key, rule) // or the step is simply due again
	return result, err
}
