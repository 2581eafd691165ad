package functions

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sandbind/sandbind/internal/guest"
	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle"
)

//go:embed app.py
var module string

// Options adjusts [Serve] and [Describe]. A nil *Options is the zero value.
type Options struct {
	// Turn names the message. If a replica dies, the next to serve that name takes over the calls that are waiting,
	// for up to 3 minutes.
	Turn string
	// AtOnce is how many calls run at once, while others wait. The default is 16.
	AtOnce int
	// MaxCalls is how many may be made in all. The default is 1,000.
	MaxCalls int
	// Logger hears of the errors that the sandbox may not see. The default is slog.Default.
	Logger *slog.Logger
}

func (o *Options) withDefaults() Options {
	filled := *cmp.Or(o, &Options{})
	filled.AtOnce = cmp.Or(max(0, filled.AtOnce), 16)
	filled.MaxCalls = cmp.Or(max(0, filled.MaxCalls), 1000)
	filled.Logger = cmp.Or(filled.Logger, slog.Default())
	return filled
}

// server answers one turn's calls.
type server struct {
	Options
	lease     *lifecycle.Lease
	functions []Function
	offer     wire.Offer
	// slots has a value for each call that has yet to be answered, and running for each function that has yet to
	// return.
	slots, running chan struct{}
	// cancels has the cancel function of each call under way, by its ID.
	cancels sync.Map
	// made counts the calls. Only the loop uses it.
	made int
	// answering counts the loop, and the goroutine of each call.
	answering sync.WaitGroup
}

// Serve answers the calls of what the tools, or packages python and process, run in a lease's sandbox. It returns once
// it is ready. Each function gets a context that comes from ctx, and also ends if its caller goes.
//
// Call stop before releasing the lease. It cancels the functions that are running, and from then on a call fails.
func Serve(ctx context.Context, lease *lifecycle.Lease, all []Function, opts *Options) (stop func(), _ error) {
	if err := Check(all); err != nil {
		return nil, fmt.Errorf("functions: %w", err)
	}
	if lease.As(new(providerkit.InMemory)) {
		return func() {}, nil
	}
	s := &server{Options: opts.withDefaults(), lease: lease, functions: slices.Clone(all)}
	s.slots = make(chan struct{}, s.AtOnce)
	s.running = make(chan struct{}, s.AtOnce)
	s.offer = wire.Offer{Server: random.Hex(8), Turn: cmp.Or(s.Turn, random.Hex(8)), AtOnce: s.AtOnce, Module: module}
	for _, f := range all {
		s.offer.Functions = append(s.offer.Functions, f.forGuest())
	}
	if _, err := guest.Do(ctx, lease, wire.OfferFunctions, s.offer, guest.Options{}); err != nil {
		return nil, fmt.Errorf("functions: %w", err)
	}

	calling, cancelCalls := context.WithCancel(ctx)
	// Where a wait for calls is a command, it costs less to end it by a message than to kill it.
	taking, cancelTaking := context.WithCancel(context.WithoutCancel(ctx))
	s.answering.Go(func() { s.takeCalls(taking, calling) })
	return sync.OnceFunc(func() {
		cancelCalls()
		if guest.CleanUp(ctx, lease, wire.EndOffer, s.offer.Server) != nil {
			cancelTaking() // The sandbox's calls then wait a while for another replica.
		}
		defer time.AfterFunc(time.Second, cancelTaking).Stop()
		s.answering.Wait()
		cancelTaking()
	}), nil
}

// takeCalls returns when the offer is over. calling is for the functions.
func (s *server) takeCalls(ctx, calling context.Context) {
	take := wire.Take{Server: s.offer.Server}
	for idle := 0; ctx.Err() == nil && s.lease.Context().Err() == nil; {
		taken, err := guest.Do(ctx, s.lease, wire.TakeCalls, take, guest.Options{Wait: wire.TakeWait})
		if taken.IsOver || calling.Err() != nil {
			return
		}
		if wire.CodeOf(err) == wire.NoOffer { // The guest has restarted.
			take.After = 0
			_, _ = guest.Do(
				ctx,
				s.lease,
				wire.OfferFunctions,
				s.offer,
				guest.Options{},
			) // If it fails, this comes again.
		}
		for _, id := range taken.Abandoned {
			if cancel, ok := s.cancels.Load(id); ok {
				cancel.(context.CancelFunc)()
			}
		}
		idle++
		for _, call := range taken.Calls {
			if call.ID > take.After {
				take.After = call.ID
				idle = 0
				s.start(ctx, calling, call)
			}
		}
		if idle > 1 { // A sandbox that answers at once with nothing must not keep the host busy.
			_ = wait.Sleep(calling, wait.BackOff(time.Millisecond, 250*time.Millisecond, idle))
		}
	}
}

// start returns once the call has a slot.
func (s *server) start(ctx, calling context.Context, call wire.FunctionCall) {
	select {
	case s.slots <- struct{}{}:
	case <-calling.Done():
		return
	}
	f, refusal := s.admit(call)
	calling, cancel := context.WithCancel(calling)
	s.cancels.Store(call.ID, cancel)
	s.answering.Go(func() {
		defer func() { <-s.slots }()
		defer cancel()
		defer s.cancels.Delete(call.ID)
		answer := refusal
		if refusal.Failure == "" {
			answer = f.run(calling, call.Arguments, s.Logger, s.running)
		}
		answer.ID = call.ID
		s.send(ctx, calling, answer)
	})
}

// admit returns the function to run, or else why not.
func (s *server) admit(call wire.FunctionCall) (_ Function, refusal wire.Answer) {
	s.made++
	i := slices.IndexFunc(s.functions, func(f Function) bool { return f.name == call.Name })
	switch {
	case call.MayHaveRun && (i < 0 || !s.functions[i].isRepeatable):
		return Function{}, wire.AnswerCut
	case i < 0:
		return Function{}, failure(wire.Unavailable, "the application has no function %.80q now", call.Name)
	case s.made > s.MaxCalls:
		return Function{}, failure(wire.OverLimit, "a message may make %d calls, and this one has", s.MaxCalls)
	case len(call.Arguments) > wire.MaxArguments:
		return Function{}, wire.AnswerTooLarge
	}
	return s.functions[i], wire.Answer{}
}

// send tries for as long as the caller waits.
func (s *server) send(ctx, calling context.Context, answer wire.Answer) {
	for calling.Err() == nil {
		if _, err := guest.Do(ctx, s.lease, wire.AnswerCall, answer, guest.Options{}); err == nil {
			return
		}
		if wait.Sleep(s.lease.Context(), 250*time.Millisecond) != nil {
			return
		}
	}
}
