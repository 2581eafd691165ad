package main

import (
	"context"
	"errors"
	"log"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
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

// save takes a checkpoint, also of work that was stopped. Only the latest few with no label are kept. If it cannot, it tells the user.
func (c *chat) save(ctx context.Context, lease *lifecycle.Lease, label string) (ok bool) {
	ctx = context.WithoutCancel(ctx)
	var err error
	if label == "" {
		_, err = c.backups.Save(ctx, lease)
	} else {
		_, err = c.backups.Checkpoint(ctx, lease, label)
	}
	if err != nil && !errors.Is(err, lifecycle.ErrInterrupted) {
		log.Printf("%q", err.Error())
		c.tell(ctx, lease.Key(), entry{Kind: "problem", Text: "The files could not be backed up. If the sandbox is lost, so are the latest changes."})
	}
	return err == nil
}

// tell adds an entry that nothing else depends on.
func (c *chat) tell(ctx context.Context, key binding.Key, e entry) {
	if err := c.history.save(context.WithoutCancel(ctx), key, &e); err != nil && !errors.Is(err, errDeleted) {
		log.Printf("%q", err.Error())
	}
}
