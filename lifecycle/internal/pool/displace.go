package pool

import (
	"context"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/wait"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// maxFailedDisplacements is how many pooled sandboxes may fail to be deleted before a session gives up on them.
const maxFailedDisplacements = 3

// Displace deletes a pooled sandbox to make room under the environment's cap, which the given records fill. It
// reports whether there may be room now. If room is only about to come, it first pauses, for longer as tries grows.
func (p *Pools) Displace(ctx context.Context, env *envs.Env, filledBy []binding.Key, tries int) (bool, error) {
	keys := slices.DeleteFunc(slices.Clone(filledBy), func(key binding.Key) bool { return !rules.IsPool(key) })
	shuffle(keys)
	roomSoon := false
	failures := 0
	for _, key := range keys {
		tidied, err := p.records.Apply(ctx, key, rules.OnlyTidy)
		if _, unreadable := binding.Unreadable(err); unreadable {
			continue
		}
		if err != nil {
			return false, err
		}
		e, soon := rules.Displaceable(&tidied.Record, p.records.Now())
		if e == nil {
			roomSoon = roomSoon || soon
			continue
		}
		mark := rules.DiscardPooled(e.Token, "", binding.ReasonDisplaced)
		result, _ := p.discard(ctx, env, tidied.Record, e.Token, mark) // A failure is on record for the sweep.
		switch result {
		case Done:
			return true, nil
		case Stale:
			roomSoon = true
		default:
			failures++
		}
		if failures == maxFailedDisplacements {
			return false, ctx.Err()
		}
	}
	if !roomSoon {
		return false, nil
	}
	return true, wait.Sleep(ctx, wait.BackOff(2*time.Millisecond, time.Second, tries))
}
