package pool

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/pools"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// scan queues what the pool's records need. finished means that there is nothing left to keep.
func (k *keeper) scan(ctx context.Context) (finished bool, _ error) {
	k.queue = nil
	settings, err := k.pools.cfg.Host.Settings(ctx, k.name)
	if err != nil {
		return errors.Is(err, envs.ErrUnknown), err
	}
	if settings.Size > 0 {
		k.inCharge = true
	}
	if !k.inCharge {
		return true, nil
	}
	k.size = settings.Size
	byIndex, err := k.readRecords(ctx)
	if err != nil {
		return false, err
	}
	if err := k.useSettings(ctx, settings); err != nil {
		return false, err
	}
	k.queueTasks(byIndex)
	if len(k.queue) > 0 || len(k.busy) > 0 {
		return false, nil
	}
	k.clearFailure() // Other managers may have filled it.
	if settings.Size > 0 {
		return false, nil
	}
	err = k.pools.records.UpdatePoolNote(ctx, k.name, func(note *pools.Note) { *note = pools.Note{} })
	return err == nil, err
}

// readRecords returns the pool's records by index, with nil for one that is unreadable.
func (k *keeper) readRecords(ctx context.Context) (map[int]*binding.Binding, error) {
	byIndex := map[int]*binding.Binding{}
	for b, err := range k.pools.records.List(ctx, Query(k.name)) {
		_, unreadable := binding.Unreadable(err)
		if err != nil && !unreadable {
			return nil, err
		}
		index, err := strconv.Atoi(b.Key.Session)
		switch {
		case err != nil: // It is the record of a stray that is being deleted.
		case unreadable:
			byIndex[index] = nil
		default:
			byIndex[index] = &b
		}
	}
	return byIndex, nil
}

// useSettings makes the keeper work towards the given settings. If they are new, it forgets earlier failures.
func (k *keeper) useSettings(ctx context.Context, settings Settings) error {
	wanted, err := k.wantedPool(ctx, settings)
	if err != nil {
		return err
	}
	wanted.Since = k.wanted.Since
	if wanted != k.wanted || k.settings.Env == nil {
		wanted.Since = k.pools.records.Now()
		k.fillsNotBefore = time.Time{}
		k.clearFailure()
	}
	k.settings = settings
	k.wanted = wanted
	k.size = wanted.Size
	return nil
}

// wantedPool returns an empty pool if the settings have none, or the environment is retired.
func (k *keeper) wantedPool(ctx context.Context, settings Settings) (rules.WantedPool, error) {
	if settings.Size == 0 {
		return rules.WantedPool{Generation: settings.Env.Generation}, nil
	}
	wanted, err := settings.Wanted(ctx)
	if err != nil {
		return wanted, err
	}
	err = k.pools.records.CheckNotRetired(ctx, k.name)
	if errors.Is(err, records.ErrRetired) {
		wanted.Size = 0
		return wanted, nil
	}
	return wanted, err
}

// queueTasks shuffles the tasks, so that managers which keep one pool seldom pick the same.
func (k *keeper) queueTasks(byIndex map[int]*binding.Binding) {
	for index := range k.wanted.Size {
		if _, present := byIndex[index]; !present {
			byIndex[index] = &binding.Binding{}
		}
	}
	now := k.pools.records.Now()
	for index, b := range byIndex {
		if b == nil || k.busy[index] {
			continue
		}
		if need := k.wanted.Need(b, index, now); need != rules.PoolNeedsNothing {
			k.queue = append(k.queue, task{index: index, need: need})
		}
	}
	shuffle(k.queue)
}

// publish writes the pool's note for operators, if it has changed or is old.
func (k *keeper) publish(ctx context.Context) {
	now := k.pools.records.Now()
	next := pools.Note{Size: k.size, Digest: k.wanted.Digest, LastError: k.lastError, KeptAt: k.published.KeptAt}
	if next == k.published && now.Sub(k.published.KeptAt) < pools.NoteEvery {
		return
	}
	next.KeptAt = now
	err := k.pools.records.UpdatePoolNote(ctx, k.name, func(note *pools.Note) {
		counts := note.Counts
		*note = next
		note.Counts = counts
	})
	if err == nil {
		k.published = next
	}
}
