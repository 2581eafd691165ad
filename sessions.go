package sandbind

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

// Session is a conversation that has a sandbox or a checkpoint.
type Session struct {
	Key Key
	// State is its sandbox's, such as [binding.Ready] or [binding.Suspended]. It is empty if it has only checkpoints.
	State binding.State
	// SavedAt is when its files were last saved, or zero if it has had none.
	SavedAt time.Time
}

// Sessions returns a tenant's sessions, sorted by their keys. It reads the store and the backups, and wakes nothing.
func (c *Client) Sessions(ctx context.Context, tenant string) (sessions []Session, err error) {
	err = c.do(ctx, func(ctx context.Context) (err error) {
		sessions, err = c.sessions(ctx, tenant)
		return err
	})
	return sessions, err
}

func (c *Client) sessions(ctx context.Context, tenant string) ([]Session, error) {
	saved, err := c.cfg.Backups.Sessions(ctx, tenant) // This also refuses an empty tenant, which a query takes for all.
	if err != nil {
		return nil, err
	}
	byKey := map[Key]Session{}
	for _, s := range saved {
		byKey[s.Key] = Session{Key: s.Key, SavedAt: s.SavedAt}
	}
	for status, err := range c.manager.List(ctx, binding.Query{Tenant: tenant}) {
		if err != nil {
			return nil, err
		}
		if current, ok := status.Current(); ok {
			byKey[status.Key] = Session{Key: status.Key, State: current.State, SavedAt: byKey[status.Key].SavedAt}
		} else if !status.EndedUntil.IsZero() {
			delete(byKey, status.Key)
		}
	}
	bySession := func(a, b Session) int { return cmp.Compare(a.Key.Session, b.Key.Session) }
	return slices.SortedFunc(maps.Values(byKey), bySession), nil
}

// Delete stops the session's turns, and erases its sandboxes and checkpoints. Its name leaves the store and the ledger
// a day later, and until then a late message gets [ErrDeleted].
//
// Nil means that this is done, or is on record for the sweep to finish, as it does if the provider is down.
func (c *Client) Delete(ctx context.Context, key Key) error {
	return c.doBetweenTurns(ctx, key, func(ctx context.Context) error { return c.delete(ctx, key) })
}

func (c *Client) delete(ctx context.Context, key Key) error {
	if _, err := c.manager.Interrupt(ctx, key); err != nil {
		return err
	}
	return ignore(c.manager.End(ctx, key), lifecycle.ErrPending)
}

// DeleteTenant is [Client.Delete] for each of a tenant's sessions. The tenant can start new ones afterwards.
func (c *Client) DeleteTenant(ctx context.Context, tenant string) error {
	if c.isInsideTurn(ctx, func(key Key) bool { return key.Tenant == tenant }) {
		return wrap(errInsideTurn)
	}
	return c.do(ctx, func(ctx context.Context) error {
		if err := (Key{Tenant: tenant, Session: "-"}).Validate(); err != nil {
			return err
		}
		// The purge reaches what cannot be listed or deleted one by one.
		sessions, listErr := c.sessions(ctx, tenant)
		var deletes errgroup.Group
		deletes.SetLimit(16)
		for _, s := range sessions {
			deletes.Go(func() error { return c.delete(ctx, s.Key) })
		}
		deleteErr := deletes.Wait()
		_, purgeErr := c.manager.Purge(ctx, tenant, lifecycle.Consent())
		return errors.Join(listErr, deleteErr, ignore(purgeErr, lifecycle.ErrPending))
	})
}
