package pool

import (
	"sync"

	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
)

// count adds hits and misses to a pool's note in the background, so that no session waits for the write.
func (p *Pools) count(environment string, counts pools.Counts) {
	p.noteUse(environment)
	needsWriter := p.counts.add(environment, counts)
	if needsWriter {
		_ = p.cfg.Tasks.GoWork(func() { p.writeCounts(environment) })
	}
}

func (p *Pools) writeCounts(environment string) {
	for {
		counts, ok := p.counts.take(environment)
		if !ok {
			return
		}
		ctx, cancel := records.CleanupContext(p.cfg.Tasks.Context())
		// Best effort: no decision rests on the counts.
		_ = p.records.UpdatePoolNote(ctx, environment, func(note *pools.Note) { note.Add(counts) })
		cancel()
	}
}

// pendingCounts has the hits and misses that are not yet in the store.
type pendingCounts struct {
	mu sync.Mutex
	// byEnvironment has an environment for as long as a goroutine is writing its counts.
	byEnvironment map[string]pools.Counts
}

// add reports whether the caller must start the environment's writer.
func (c *pendingCounts) add(environment string, more pools.Counts) (needsWriter bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts, hasWriter := c.byEnvironment[environment]
	counts.Add(more)
	c.byEnvironment[environment] = counts
	return !hasWriter
}

// take returns what the writer is to write, or false if it is to stop.
func (c *pendingCounts) take(environment string) (pools.Counts, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.byEnvironment[environment]
	if counts == (pools.Counts{}) {
		delete(c.byEnvironment, environment)
		return counts, false
	}
	c.byEnvironment[environment] = pools.Counts{}
	return counts, true
}
