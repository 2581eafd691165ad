package lifecycle

import (
	"context"
	"log/slog"
	"time"

	"github.com/sandbind/sandbind/binding"
)

// EventKind is what happened to a sandbox. Later releases may add kinds.
type EventKind string

// The kinds of event.
const (
	EventCreated   EventKind = "created"  // a new sandbox is ready
	EventReplaced  EventKind = "replaced" // a new sandbox is ready in place of a lost one
	EventWoken     EventKind = "woken"
	EventSuspended EventKind = "suspended"
	EventRetained  EventKind = "retained"
	EventLost      EventKind = "lost"
	EventFound     EventKind = "found"   // a sandbox that was taken for lost is alive
	EventAdopted   EventKind = "adopted" // an existing sandbox was adopted, imported or reinstated
	EventDeleted   EventKind = "deleted" // confirmed gone
	EventForgotten EventKind = "forgotten"
	EventFailed    EventKind = "failed"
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
	// Step and Err say what failed, for EventFailed.
	Step Step
	Err  error
}

const eventBacklog = 1024

func (m *Manager) emit(kind EventKind, key binding.Key, e *binding.Entry) {
	m.publish(eventFor(kind, key, e))
}

func (m *Manager) emitFailure(step Step, key binding.Key, e *binding.Entry, err error) {
	event := eventFor(EventFailed, key, e)
	event.Step, event.Err = step, err
	m.publish(event)
}

func eventFor(kind EventKind, key binding.Key, e *binding.Entry) Event {
	return Event{Kind: kind, Reason: e.Reason, Key: key, Token: e.Token, ID: e.ID, Environment: e.Environment}
}

func (m *Manager) publish(event Event) {
	event.Time = m.now()
	m.logEvent(event)
	if m.cfg.OnEvent == nil {
		return
	}
	select {
	case m.events <- event:
	default:
		m.log.Warn("sandbind: OnEvent is too slow, and an event was dropped", "kind", event.Kind)
	}
}

func (m *Manager) logEvent(event Event) {
	level := slog.LevelDebug
	if event.Kind == EventFailed || event.Kind == EventLost || event.Kind == EventFound {
		level = slog.LevelWarn
	}
	if !m.log.Enabled(context.Background(), level) {
		return
	}
	attrs := []any{
		"tenant", event.Key.Tenant, "session", event.Key.Session, "token", event.Token,
		"id", event.ID, "environment", event.Environment, "reason", event.Reason,
	}
	if event.Err != nil {
		attrs = append(attrs, "step", event.Step, "error", m.describe(event.Environment, event.Err))
	}
	m.log.Log(context.Background(), level, "sandbind: "+string(event.Kind), attrs...)
}

// deliverEvents runs until the manager's other work has finished and the backlog is empty.
func (m *Manager) deliverEvents(finished <-chan struct{}) {
	for {
		select {
		case event := <-m.events:
			m.deliver(event)
		case <-finished:
			for len(m.events) > 0 {
				m.deliver(<-m.events)
			}
			return
		}
	}
}

func (m *Manager) deliver(event Event) {
	defer func() {
		if r := recover(); r != nil {
			m.log.Error("sandbind: OnEvent panicked", "panic", r)
		}
	}()
	m.cfg.OnEvent(event)
}
