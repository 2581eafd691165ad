package lifecycle

import (
	"cmp"
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// noToken stands in for an empty token from the host, which must match no sandbox and never mean "any".
const noToken binding.Token = "none"

// Reinstate makes a retained sandbox the session's current one again: one that was taken for lost and
// turned out alive, say, or one from a failed turn. The current sandbox, if there is one, is retained
// for a full idle lifetime, and leases on it go on.
func (m *Manager) Reinstate(ctx context.Context, key binding.Key, token binding.Token) error {
	return m.operateOn(ctx, "reinstate", key, func(ctx context.Context) error {
		return m.reinstate(ctx, key, cmp.Or(token, noToken))
	})
}

func (m *Manager) reinstate(ctx context.Context, key binding.Key, token binding.Token) error {
	// The lease proves the sandbox alive, and keeps the sweep off it meanwhile.
	lease, err := m.acquire(ctx, requestByToken(rules.Ref{Key: key, Token: token}, rules.Upkeep))
	if err != nil {
		return err
	}
	defer lease.held.ReleaseWithoutLinger()

	before, err := m.records.Read(ctx, key)
	if err != nil {
		return err
	}
	after, err := m.records.ApplyTo(ctx, before, rules.Reinstate(token))
	if err != nil {
		return err
	}
	if wasCurrent := after.Outcome == rules.Unneeded && !after.Sent; wasCurrent {
		return nil
	}
	if previous := before.Current(); previous != nil && previous.Token != token {
		if retained := after.Record.Entry(previous.Token); retained != nil {
			m.report(EventRetained, key, retained)
		}
	}
	m.report(EventAdopted, key, after.Record.Entry(token))
	return nil
}
