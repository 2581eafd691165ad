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
func (c *chat) acquire(ctx context.Context, key binding.Key, opts ...lifecycle.AcquireOption) (lease *lifecycle.Lease, err error) {
	if _, err := c.history.get(ctx, key); err != nil {
		return nil, err
	}
	err = c.withRoom(ctx, func() (err error) {
		lease, err = c.manager.Acquire(ctx, key, append(opts, lifecycle.Checked())...)
		return err
	})
	return lease, err
}

// withRoom tries again at the user's cap, once it has put their longest idle sandbox to sleep.
func (c *chat) withRoom(ctx context.Context, do func() error) error {
	err := do()
	if full, ok := errors.AsType[*lifecycle.QuotaError](err); ok && c.suspendIdlest(ctx, full.Sessions) {
		return do()
	}
	return err
}

func (c *chat) suspendIdlest(ctx context.Context, sessions []binding.Key) (suspended bool) {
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
	return slices.ContainsFunc(idle, func(s lifecycle.Status) bool { return c.manager.Suspend(ctx, s.Key) == nil })
}

// save takes a checkpoint, also of work that was stopped. Only the latest few with no label are kept. If it
// cannot, it tells the user.
func (c *chat) save(ctx context.Context, lease *lifecycle.Lease, label string) (ok bool) {
	ctx = context.WithoutCancel(ctx)
	saved, err := c.checkpoint(ctx, lease, label)
	// Stop has cut this very save, and the lease takes new work for a while
	if errors.Is(err, lifecycle.ErrInterrupted) {
		saved, err = c.checkpoint(ctx, lease, label)
	}
	if omitted := saved.Omitted(); label == "" && len(omitted) > 0 {
		text := fmt.Sprintf("Not backed up: %.200q (%s). Files left out: %d.", omitted[0].Path, omitted[0].Reason, len(omitted))
		c.tell(ctx, lease.Key(), entry{Kind: "notice", Text: text})
	}
	if err != nil {
		log.Printf("%q", err.Error())
		c.tell(ctx, lease.Key(), entry{Kind: "problem", Text: "The files could not be backed up. If the sandbox is lost, so are the latest changes."})
	}
	return err == nil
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
