package lifecycle

import (
	"context"
	"log/slog"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// EventKind is what happened to a sandbox. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	EventCreated       EventKind = "created"  // a new sandbox is ready
	EventReplaced      EventKind = "replaced" // a new sandbox is ready in place of a lost one
	EventWoken         EventKind = "woken"
	EventSuspended     EventKind = "suspended"
	EventRetained      EventKind = "retained"
	EventHalted        EventKind = "halted" // the provider stopped it for what it did, and Err is a *providers.Halt
	EventReset         EventKind = "reset"  // it woke with its workspace, and without its other files
	EventLost          EventKind = "lost"
	EventNetworkClosed EventKind = "network-closed" // it was open, and its environment does not ask for that
	EventFound         EventKind = "found"          // a sandbox that was taken for lost is alive
	EventAdopted       EventKind = "adopted"        // an existing sandbox was adopted, imported or reinstated
	EventDeleted       EventKind = "deleted"        // confirmed gone
	EventForgotten     EventKind = "forgotten"      // by Forget, or by a pool that found it to be a session's
	EventInterrupted   EventKind = "interrupted"    // this manager interrupted a turn
	EventFailed        EventKind = "failed"
	// EventPooled means that a sandbox has joined a [Pool]. Events about a pool's sandboxes have no Key.
	EventPooled EventKind = "pooled"
	// EventPoolHit means that a session's new sandbox comes from its environment's pool, and EventPoolMiss
	// that it does not.
	EventPoolHit  EventKind = "pool-hit"
	EventPoolMiss EventKind = "pool-miss"
	// EventStalled means that a sweep can get no work done in an environment: its lookup fails, its steps
	// keep failing, or its provider has asked for a long pause. Under [Manager.Run], EventResumed follows once
	// a step there succeeds, or none is left. They name only the Environment.
	EventStalled EventKind = "stalled"
	EventResumed EventKind = "resumed"
)

// Event is one thing that this manager did, or failed to do. Events are for watching: a crash can lose
// one, and managers that race may each report the same delete.
type Event struct {
	Kind        EventKind
	Reason      binding.Reason
	Time        time.Time
	Key         binding.Key
	Token       binding.Token
	ID          string // empty if the provider never gave one
	Environment string
	// Step and Err say what failed, for EventFailed. EventStalled and EventHalted have Err too.
	Step Step
	Err  error
}

// newEvent returns an event about a sandbox, without its time.
func newEvent(kind EventKind, key binding.Key, e *binding.Entry) Event {
	if rules.IsPool(key) {
		key = binding.Key{}
	}
	return Event{Kind: kind, Reason: e.Reason, Key: key, Token: e.Token, ID: e.ID, Environment: e.Environment}
}

// report publishes an event about a sandbox.
func (m *Manager) report(kind EventKind, key binding.Key, e *binding.Entry) {
	event := newEvent(kind, key, e)
	if kind == EventWoken {
		event.Reason = binding.ReasonWoken
	}
	m.publish(event)
}

// reportFailure publishes an EventFailed.
func (m *Manager) reportFailure(step Step, key binding.Key, e *binding.Entry, err error) {
	event := newEvent(EventFailed, key, e)
	event.Reason = reasonFor(step, e)
	event.Step = step
	event.Err = err
	m.publish(event)
}

// reasonFor says why a step is taken. For most, that is why the entry is in its state.
func reasonFor(step Step, e *binding.Entry) binding.Reason {
	switch {
	case step == StepSuspend && e.State != binding.Retained:
		return binding.ReasonIdle
	case step == StepExpire:
		return binding.ReasonExpired
	}
	return e.Reason
}

// publish logs an event, and queues it for the host. It does not block.
func (m *Manager) publish(event Event) {
	event.Time = m.records.Now()
	m.logEvent(event)
	m.events.add(event)
}

func (m *Manager) logEvent(event Event) {
	log := m.cfg.Logger
	level := slog.LevelDebug
	switch event.Kind {
	case EventFailed, EventHalted, EventLost, EventFound, EventForgotten, EventNetworkClosed:
		level = slog.LevelWarn
	case EventStalled:
		log.Warn("sandbind: the sweep of an environment is stalled",
			"environment", event.Environment, "error", m.envs.redact(event.Environment, event.Err))
		return
	case EventResumed:
		log.Info("sandbind: the sweep of an environment has resumed", "environment", event.Environment)
		return
	}
	if !log.Enabled(context.Background(), level) {
		return
	}
	attrs := []any{
		"tenant", event.Key.Tenant, "session", event.Key.Session, "token", event.Token,
		"id", event.ID, "environment", event.Environment, "reason", event.Reason,
	}
	if event.Err != nil {
		attrs = append(attrs, "step", event.Step, "error", m.envs.redact(event.Environment, event.Err))
	}
	log.Log(context.Background(), level, "sandbind: "+string(event.Kind), attrs...)
}
