package lifecycle

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// Forget takes one sandbox off the record, or with an empty token removes the whole record, even a
// corrupt one. It never calls the provider, so a sandbox that exists goes on costing money until
// [Manager.Reconcile] finds it. It is the operator's way out when an account is gone for good.
func (m *Manager) Forget(ctx context.Context, key binding.Key, token binding.Token) error {
	if err := key.Validate(); err != nil { // Unlike operateOn, this accepts a pool's record.
		return operationError("forget", binding.Key{}, err)
	}
	return m.operate(ctx, "forget", key, func(ctx context.Context) error { return m.forget(ctx, key, token) })
}

func (m *Manager) forget(ctx context.Context, key binding.Key, token binding.Token) error {
	whole := token == ""
	first, err := m.records.Read(ctx, key)
	if corrupt, ok := errors.AsType[*binding.CorruptError](err); ok && whole {
		return m.forgetCorrupt(ctx, key, corrupt.Revision)
	}
	if err != nil {
		return err
	}
	targets := rules.Teardown{Only: token}.Targets(&first)
	if !whole && len(targets) == 0 {
		return ErrNoSandbox
	}
	left, err := m.records.ApplyTo(ctx, first, rules.Forget(targets, whole))
	if err != nil {
		return err
	}
	for _, target := range targets {
		m.afterRemoval(ctx, EventForgotten, key, first.Entry(target))
	}
	if whole && len(left.Record.Entries) > 0 {
		return ErrBindingChanged
	}
	return nil
}

func (m *Manager) forgetCorrupt(ctx context.Context, key binding.Key, revision binding.Revision) error {
	if err := m.records.DeleteCorrupt(ctx, key, revision); err != nil {
		return err
	}
	m.report(EventForgotten, key, &binding.Entry{})
	return nil
}
