package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace"
)

// acquire leases a conversation's sandbox, unless the conversation has been deleted.
func (c *chat) acquire(
	ctx context.Context, key binding.Key, opts ...lifecycle.AcquireOption,
) (lease *lifecycle.Lease, err error) {
	if _, err := c.history.get(ctx, key); err != nil {
		return nil, err
	}
	err = c.withRoom(ctx, func() (err error) {
		lease, err = c.manager.Acquire(ctx, key, append(opts, lifecycle.Checked())...)
		return err
	})
	return lease, err
}

// withRoom calls do. If that fails because the user is at their cap, it suspends one of their sandboxes, and tries
// again.
func (c *chat) withRoom(ctx context.Context, do func() error) error {
	err := do()
	full, atCap := errors.AsType[*lifecycle.QuotaError](err)
	if !atCap {
		return err
	}
	if suspended := c.suspendLongestIdle(ctx, full.Sessions); !suspended {
		return err
	}
	return do()
}

func (c *chat) suspendLongestIdle(ctx context.Context, sessions []binding.Key) (suspended bool) {
	var idle []lifecycle.Status
	for _, key := range sessions {
		conversation, _ := c.history.get(ctx, key) // a deleted one is idle
		if status, err := c.manager.Status(ctx, key); err == nil && !conversation.Busy && status.Claim == nil {
			idle = append(idle, status)
		}
	}
	slices.SortFunc(idle, func(a, b lifecycle.Status) int {
		x, _ := a.Current()
		y, _ := b.Current()
		return x.UsedAt.Compare(y.UsedAt)
	})
	for _, status := range idle {
		if err := c.manager.Suspend(ctx, status.Key); err == nil {
			return true
		}
	}
	return false
}

// save takes a checkpoint, even of a turn that was stopped, and tells the user if it cannot. Of those with no label,
// only the latest few are kept.
func (c *chat) save(ctx context.Context, lease *lifecycle.Lease, label string) (ok bool) {
	ctx = context.WithoutCancel(ctx)
	backup, err := c.checkpoint(ctx, lease, label)
	if errors.Is(err, lifecycle.ErrInterrupted) {
		// Stop interrupted this save. The lease takes new work for a while afterwards.
		backup, err = c.checkpoint(ctx, lease, label)
	}
	if err != nil {
		log.Printf("%q", err.Error())
		const text = "The files could not be backed up. If the sandbox is lost, so are the latest changes."
		c.tell(ctx, lease.Key(), entry{Kind: "problem", Text: text})
		return false
	}
	if omitted := backup.Omitted(); label == "" && len(omitted) > 0 {
		first := omitted[0]
		text := fmt.Sprintf("Not backed up: %.200q (%s). Files left out: %d.", first.Path, first.Reason, len(omitted))
		c.tell(ctx, lease.Key(), entry{Kind: "notice", Text: text})
	}
	return true
}

func (c *chat) checkpoint(ctx context.Context, lease *lifecycle.Lease, label string) (workspace.Backup, error) {
	if label == "" {
		return c.backups.Save(ctx, lease)
	}
	return c.backups.Checkpoint(ctx, lease, label)
}

// prune frees the space that no checkpoint needs.
func (c *chat) prune(ctx context.Context) {
	if _, err := c.backups.PruneAll(ctx, c.manager); err != nil {
		log.Printf("%q", err.Error())
	}
}

// tell adds an entry that nothing else depends on.
func (c *chat) tell(ctx context.Context, key binding.Key, e entry) {
	if err := c.history.save(context.WithoutCancel(ctx), key, &e); err != nil && !errors.Is(err, errDeleted) {
		log.Printf("%q", err.Error())
	}
}
