package conformance

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/sandbind/sandbind/binding"
)

// access is one call on one key. A write to the zero revision is a delete.
type access struct {
	write      bool
	prev, next binding.Revision
}

// outcome is what a read saw, or how a write ended.
type outcome struct {
	saw binding.Revision
	err error
}

// register models a record as its revision. A write that returned an error may still land, if its condition holds
// at some moment of its interval. The interval of a write with an unknown outcome never ends, so that write may be
// ordered after all the rest, which is the same as never landing.
var register = porcupine.Model{
	Init: func() any { return binding.Revision("") },
	Step: func(state, input, output any) (bool, any) {
		in := input.(access)
		out := output.(outcome)
		switch {
		case !in.write:
			return out.saw == state, state
		case in.prev == state:
			return true, in.next
		}
		return out.err != nil, state
	},
}

// recordHistory has clients read and write one key. Each round starts from a common read, so writes collide.
func (c *storeCheck) recordHistory() []porcupine.Operation {
	const clients, rounds = 6, 30
	var clock atomic.Int64
	histories := make([][]porcupine.Operation, clients)
	read := func(client int) binding.Revision {
		call := clock.Add(1)
		b, err := c.handle(client).Get(c.ctx, chat)
		if !errors.Is(err, binding.ErrNotFound) {
			c.ok("Get", err)
		}
		histories[client] = append(histories[client], porcupine.Operation{
			ClientId: client,
			Input:    access{},
			Output:   outcome{saw: b.Revision},
			Call:     call,
			Return:   clock.Add(1),
		})
		return b.Revision
	}
	write := func(client int, prev binding.Revision, deletes bool, timeout time.Duration) {
		ctx, cancel := context.WithTimeout(c.ctx, timeout)
		defer cancel()
		b := record(chat)
		op := porcupine.Operation{ClientId: client, Call: clock.Add(1)}
		var err error
		if deletes {
			op.Input = access{write: true, prev: prev}
			err = c.handle(client).Delete(ctx, chat, prev)
		} else {
			op.Input = access{write: true, prev: prev, next: b.Revision}
			err = c.handle(client).Put(ctx, b, prev)
		}
		op.Output = outcome{err: err}
		op.Return = clock.Add(1)
		if err != nil && !errors.Is(err, binding.ErrConflict) {
			if deadline, _ := ctx.Deadline(); time.Now().Before(deadline) {
				c.failf("a write failed with %v, though its context had not ended", err)
			}
			op.Return = math.MaxInt64
		}
		histories[client] = append(histories[client], op)
	}
	for round := range rounds {
		common := read(round % clients)
		c.together(clients, func(client int) {
			random := rand.New(rand.NewPCG(uint64(round), uint64(client)))
			timeout := c.lagTimeout
			if client == 0 && round%4 == 0 {
				timeout = time.Duration(random.IntN(500)) * time.Microsecond
			}
			write(client, common, random.IntN(4) == 0, timeout)
			write(client, read(client), random.IntN(4) == 0, c.lagTimeout)
			read(client)
		})
	}
	return slices.Concat(histories...)
}

func checkHistory(history []porcupine.Operation, timeout time.Duration) error {
	const enough = 20
	var won, lost int
	for _, op := range history {
		switch err := op.Output.(outcome).err; {
		case !op.Input.(access).write:
		case err == nil:
			won++
		case errors.Is(err, binding.ErrConflict):
			lost++
		}
	}
	switch result, info := porcupine.CheckOperationsVerbose(register, history, timeout); {
	case result == porcupine.Illegal:
		const message = "no order of the calls explains their results; these follow the longest that does:\n%s"
		return fmt.Errorf(message, unexplained(history, info))
	case result == porcupine.Unknown:
		return errors.New("the checker ran out of time")
	case won < enough || lost < enough:
		return fmt.Errorf("there was no real contention: %d writes won and %d lost, want %d of each", won, lost, enough)
	}
	return nil
}

// unexplained describes the earliest calls that the longest valid order leaves out.
func unexplained(history []porcupine.Operation, info porcupine.LinearizationInfo) string {
	var longest []porcupine.Operation
	for _, order := range slices.Concat(info.PartialLinearizationsOperations()...) {
		if len(order) > len(longest) {
			longest = order
		}
	}
	left := slices.DeleteFunc(slices.Clone(history), func(op porcupine.Operation) bool {
		return slices.ContainsFunc(longest, func(placed porcupine.Operation) bool { return placed.Call == op.Call })
	})
	slices.SortFunc(left, func(a, b porcupine.Operation) int { return int(a.Call - b.Call) })
	var text strings.Builder
	for _, op := range left[:min(len(left), 8)] {
		in := op.Input.(access)
		out := op.Output.(outcome)
		if in.write {
			fmt.Fprintf(&text, "  client %d wrote %.8q over %.8q: error %v\n", op.ClientId, in.next, in.prev, out.err)
		} else {
			fmt.Fprintf(&text, "  client %d read %.8q\n", op.ClientId, out.saw)
		}
	}
	return text.String()
}
