package lifecycle

import "log/slog"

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
