package lifecycle

import (
	"context"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// discard runs the Discard hook for the request on b, and takes the request off the record.
func (m *Manager) discard(ctx context.Context, b binding.Binding) error {
	discarding := Discarding{
		Key:       b.Key,
		At:        b.Discard.At,
		Destroyed: slices.Clone(b.Discard.Tokens),
		Final:     b.Discard.Final,
	}
	if current := b.Current(); current != nil {
		discarding.Keep = []binding.Token{current.Token}
	}
	err := m.callHook(ctx, "Discard", func(ctx context.Context) error { return m.cfg.Hooks.Discard(ctx, discarding) })
	if err != nil {
		m.reportFailure(StepDiscard, b.Key, &binding.Entry{Reason: binding.ReasonDestroyed}, err)
		return err
	}
	_, err = m.records.Apply(ctx, b.Key, rules.ClearDiscard(*b.Discard))
	return err
}

// erase runs the Erase hook for the erasure that is due on b, and records how far it got.
func (m *Manager) erase(ctx context.Context, b binding.Binding) (Result, error) {
	began := m.records.Now()
	reserved, err := m.records.ApplyTo(ctx, b, rules.ReserveErase)
	if err != nil {
		return ResultFailed, err
	}
	if reserved.Outcome != rules.Done {
		return resultStale, nil
	}
	b = reserved.Record
	erasing := Erasing{Key: b.Key, At: b.Erasure.At, Destroyed: slices.Clone(b.Erasure.Tokens)}
	if b.Key == rules.TenantKey(b.Key.Tenant) {
		erasing.Key.Session = ""
	}
	var again time.Duration
	err = m.callHook(ctx, "Erase", func(ctx context.Context) (err error) {
		again, err = m.cfg.Hooks.Erase(ctx, erasing)
		return err
	})
	if err != nil {
		m.reportFailure(StepErase, erasing.Key, &binding.Entry{Reason: binding.ReasonDestroyed}, err)
		return ResultFailed, err
	}
	if _, err := m.records.ApplyTo(ctx, b, rules.FinishErase(b, began, again)); err != nil {
		return ResultFailed, err
	}
	return ResultDone, nil
}

// scheduleTenantErasure puts a purge on record for the Erase hook, if any manager has had one.
func (m *Manager) scheduleTenantErasure(ctx context.Context, tenant string) error {
	at := m.records.Now()
	listeners, err := m.records.Listeners(ctx, m.has)
	if err != nil || !listeners.Erase {
		return err
	}
	_, err = m.records.Apply(ctx, rules.TenantKey(tenant), rules.EraseTenant(at, m.cfg.Hooks.Purge != nil))
	return err
}
