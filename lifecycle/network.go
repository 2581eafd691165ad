package lifecycle

import (
	"context"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/remote"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// closeNetwork takes the direct network from a sandbox that was made open, unless its environment asks for that.
// It returns the record afterwards.
func (m *Manager) closeNetwork(
	ctx context.Context,
	b binding.Binding,
	token binding.Token,
	handle *remote.Handle,
) (binding.Binding, error) {
	e := b.Entry(token)
	if e == nil || !handle.Env.MustClose(e.Spec) {
		return b, nil
	}
	closed, err := handle.CloseNetwork(ctx)
	if err != nil {
		return b, fmt.Errorf("closing the network that the sandbox was made with: %w", err)
	}
	if !closed {
		return b, nil
	}
	if knownOpen := e.Spec.Network != ""; knownOpen {
		m.report(EventNetworkClosed, b.Key, e)
	}
	recorded, err := m.records.ApplyTo(ctx, b, rules.RecordNetwork(token, handle.Env.ClosedDigest()))
	if err != nil {
		return b, err
	}
	return m.noteBoot(ctx, recorded.Record, token, handle.Boot()) // Closing may have restarted it.
}
