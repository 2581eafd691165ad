//go:build linux

// Package broker keeps the calls of the host's functions until a host has answered them. The calls outlast a host, and
// end with the guest, as their callers do.
package broker

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/untrusted"
)

const (
	// takeoverWait is how long calls wait for another host, once theirs has gone without a word.
	takeoverWait = 3 * time.Minute
	// firstWait is how long they wait after the guest's start, for a host that has yet to find that it restarted.
	firstWait  = 10 * time.Second
	maxWaiting = 1024
)

// Broker is safe for concurrent use.
type Broker struct {
	mu sync.Mutex
	// changed is closed, and replaced, at each change.
	changed chan struct{}
	// offer has no Server between turns.
	offer wire.Offer
	// ended is the last server to end its offer.
	ended string
	// takers counts the hosts that are waiting for calls. With none, calls wait until the deadline.
	takers    int
	deadline  time.Time
	calls     []*call
	lastID    uint64
	abandoned []uint64
}

type call struct {
	wire.FunctionCall
	takenBy string
	answer  chan wire.Answer
}

// New returns a broker with no offer.
func New() *Broker {
	// Its IDs are above an earlier guest's, whose answers may still arrive.
	now := time.Now()
	return &Broker{changed: make(chan struct{}), deadline: now.Add(firstWait), lastID: uint64(now.UnixMicro())}
}

func (b *Broker) announce() {
	close(b.changed)
	b.changed = make(chan struct{})
}

// Offer begins a turn, or takes one over.
func (b *Broker) Offer(offer wire.Offer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if offer.Server == b.ended {
		return
	}
	if b.offer.Server != "" && offer.Turn != b.offer.Turn {
		b.failAll()
	}
	b.offer = offer
	b.deadline = time.Now().Add(takeoverWait)
	b.announce()
}

// End ends a server's offer.
func (b *Broker) End(server string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = server
	if server == b.offer.Server {
		b.offer = wire.Offer{}
		b.deadline = time.Time{}
		b.failAll()
		b.announce()
	}
}

func (b *Broker) failAll() {
	for _, c := range b.calls {
		if c.takenBy == "" {
			c.answer <- wire.AnswerNoTurn
		} else {
			c.answer <- wire.AnswerCut
		}
	}
	b.calls = nil
	b.abandoned = nil
}

// Call waits for a call's answer, or until its caller has gone.
func (b *Broker) Call(ctx context.Context, request wire.FunctionCall) wire.Answer {
	isTooLarge := len(request.Arguments) > wire.MaxArguments || len(request.Name) > 100
	if isTooLarge || untrusted.Unmarshal(request.Arguments, new(json.RawMessage), wire.MaxArgumentValues) != nil {
		return wire.AnswerTooLarge
	}
	c := b.add(request)
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		b.failIfDeserted()
		select {
		case answer := <-c.answer:
			return answer
		case <-ticker.C:
		case <-ctx.Done():
			b.abandon(c)
			return wire.AnswerCut
		}
	}
}

func (b *Broker) add(request wire.FunctionCall) *call {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastID++
	c := &call{answer: make(chan wire.Answer, 1)}
	c.FunctionCall = wire.FunctionCall{ID: b.lastID, Name: request.Name, Arguments: request.Arguments}
	if len(b.calls) >= maxWaiting {
		c.answer <- wire.Answer{Failure: wire.OverLimit, Message: "too many calls are waiting"}
		return c
	}
	b.calls = append(b.calls, c)
	b.announce()
	return c
}

func (b *Broker) failIfDeserted() {
	b.mu.Lock()
	defer b.mu.Unlock()
	isServed := b.takers > 0 && b.offer.Server != ""
	if !isServed && time.Now().After(b.deadline) {
		b.failAll()
	}
}

func (b *Broker) abandon(c *call) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.remove(c.ID) != nil && c.takenBy != "" {
		b.abandoned = append(b.abandoned, c.ID)
	}
}

func (b *Broker) remove(id uint64) *call {
	i := slices.IndexFunc(b.calls, func(c *call) bool { return c.ID == id })
	if i < 0 {
		return nil
	}
	c := b.calls[i]
	b.calls = slices.Delete(b.calls, i, i+1)
	b.announce()
	return c
}

// Answer passes an answer on, if its caller still waits.
func (b *Broker) Answer(answer wire.Answer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c := b.remove(answer.ID); c != nil {
		c.answer <- answer
	}
}

// Take waits until there is something for a server, or for [wire.TakeWait].
func (b *Broker) Take(ctx context.Context, take wire.Take) (wire.Taken, error) {
	ctx, cancel := context.WithTimeout(ctx, wire.TakeWait)
	defer cancel()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.offer.Server == "" && b.ended != take.Server {
		return wire.Taken{}, wire.Errorf(wire.NoOffer, "no functions are on offer")
	}
	b.takers++
	defer func() { b.takers-- }()
	for b.offer.Server == take.Server {
		b.deadline = time.Now().Add(takeoverWait)
		if ctx.Err() != nil {
			return wire.Taken{}, nil // The host asks again, if it is there.
		}
		if taken := b.take(take); len(taken.Calls)+len(taken.Abandoned) > 0 {
			return taken, nil
		}
		changed := b.changed
		b.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
	return wire.Taken{IsOver: true}, nil
}

// take gives out again what the server took and did not receive, as when its exchange was cut.
func (b *Broker) take(take wire.Take) wire.Taken {
	taken := wire.Taken{Abandoned: b.abandoned}
	b.abandoned = nil
	size := 0
	for _, c := range b.calls[:min(len(b.calls), b.offer.AtOnce)] {
		if c.ID <= take.After {
			continue
		}
		size += len(c.Arguments)
		c.MayHaveRun = c.MayHaveRun || c.takenBy != "" && c.takenBy != take.Server
		c.takenBy = take.Server
		taken.Calls = append(taken.Calls, c.FunctionCall)
		if size > 1<<10 { // A result has a limit on its values too.
			break
		}
	}
	return taken
}
