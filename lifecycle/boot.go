package lifecycle

import (
	"context"
	"errors"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/envs"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/providers"
)

// noteBoot records and reports what is new in a provider's account of a sandbox's start. It returns the record
// afterwards.
func (m *Manager) noteBoot(
	ctx context.Context,
	b binding.Binding,
	token binding.Token,
	boot rules.Boot,
) (binding.Binding, error) {
	before := b.Entry(token)
	if before == nil || !boot.Changes(before) {
		return b, nil
	}
	ctx, cancel := records.CleanupContext(ctx)
	defer cancel()
	noted, err := m.records.ApplyTo(ctx, b, rules.NoteBoot(token, boot))
	if err != nil {
		return b, err
	}
	if noted.Outcome != rules.Done {
		return noted.Record, nil
	}
	if boot.HasNewHalt(before) {
		event := newEvent(EventHalted, b.Key, before)
		event.Err = &providers.Halt{Cause: boot.Halt.Cause, At: boot.Halt.At}
		m.publish(event)
	}
	if boot.IsReset(before) {
		m.report(EventReset, b.Key, before)
	}
	return noted.Record, nil
}

// noteHalt records a halt, which may be nil. Best effort: the provider reports it again at the next wake.
func (m *Manager) noteHalt(ctx context.Context, env *envs.Env, ref rules.Ref, halt *providers.Halt) {
	if halt == nil {
		return
	}
	ctx, cancel := records.CleanupContext(ctx)
	defer cancel()
	if b, err := m.records.Read(ctx, ref.Key); err == nil {
		_, _ = m.noteBoot(ctx, b, ref.Token, rules.Boot{Halt: remote.StoredHalt(env, halt)})
	}
}

// haltIn returns the halt that cut a call short, or nil. It looks only inside the provider's own error, since a
// caller's writer may have failed with another sandbox's halt.
func haltIn(err error) *providers.Halt {
	failure, ok := errors.AsType[*providers.Error](err)
	if !ok {
		return nil
	}
	halt, _ := errors.AsType[*providers.Halt](failure.Err)
	return halt
}
