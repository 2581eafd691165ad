package lifecycle

import (
	"context"
	"log/slog"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/ops"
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
	EventForgotten     EventKind = "forgotten"      // by Forget, or as a stray that a pool took for its own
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
	ID          string // empty if the provider never told it
	Environment string
	// Step and Err say what failed, for EventFailed. EventStalled and EventHalted have Err too.
	Step Step
	Err  error
}

func (m *Manager) publish(e ops.Event) {
	event := Event{
		Kind: EventKind(e.Kind), Reason: e.Reason, Time: m.records.Now(), Key: e.Key, Token: e.Token,
		ID: e.ID, Environment: e.Environment, Step: Step(e.Step), Err: e.Err,
	}
	m.logEvent(event)
	m.events.add(event)
}

func (m *Manager) logEvent(event Event) {
	level := slog.LevelDebug
	switch event.Kind {
	case EventFailed, EventHalted, EventLost, EventFound, EventForgotten, EventNetworkClosed:
		level = slog.LevelWarn
	case EventStalled:
		m.cfg.Logger.Warn("sandbind: the sweep of an environment is stalled", "environment", event.Environment, "error", m.envs.Redact(event.Environment, event.Err))
		return
	case EventResumed:
		m.cfg.Logger.Info("sandbind: the sweep of an environment has resumed", "environment", event.Environment)
		return
	}
	if !m.cfg.Logger.Enabled(context.Background(), level) {
		return
	}
	attrs := []any{
		"tenant", event.Key.Tenant, "session", event.Key.Session, "token", event.Token,
		"id", event.ID, "environment", event.Environment, "reason", event.Reason,
	}
	if event.Err != nil {
		attrs = append(attrs, "step", event.Step, "error", m.envs.Redact(event.Environment, event.Err))
	}
	m.cfg.Logger.Log(context.Background(), level, "sandbind: "+string(event.Kind), attrs...)
}

const eventBacklog = 1024

// eventQueue hands events to the host's listener, in order, and never holds up the manager.
type eventQueue struct {
	listener func(Event)
	log      *slog.Logger
	backlog  chan Event
	// delivered is closed once the manager has finished, and so has the listener.
	delivered <-chan struct{}
}

func newEventQueue(listener func(Event), log *slog.Logger, finished <-chan struct{}) *eventQueue {
	if listener == nil {
		return &eventQueue{delivered: finished}
	}
	delivered := make(chan struct{})
	q := &eventQueue{listener: listener, log: log, backlog: make(chan Event, eventBacklog), delivered: delivered}
	go func() {
		defer close(delivered)
		for {
			select {
			case event := <-q.backlog:
				q.deliver(event)
			case <-finished:
				for len(q.backlog) > 0 {
					q.deliver(<-q.backlog)
				}
				return
			}
		}
	}()
	return q
}

func (q *eventQueue) add(event Event) {
	if q.listener == nil {
		return
	}
	select {
	case q.backlog <- event:
	default:
		q.log.Warn("sandbind: OnEvent is too slow, and an event was dropped", "kind", event.Kind)
	}
}

func (q *eventQueue) deliver(event Event) {
	defer func() {
		if r := recover(); r != nil {
			q.log.Error("sandbind: OnEvent panicked", "panic", r)
		}
	}()
	q.listener(event)
}
