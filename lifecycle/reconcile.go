package lifecycle

import (
	"context"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle/internal/ops"
)

// FindingKind is a way in which the provider and the store disagree. Later releases may add kinds.
type FindingKind string

// The kinds of finding.
const (
	// FindingStray is a sandbox made through this store that is not on record.
	FindingStray FindingKind = "stray"
	// FindingForeign is a sandbox of this namespace made through another store. That may be a lost
	// database, or another deployment that is still using it.
	FindingForeign FindingKind = "foreign"
	// FindingUnexplained is a sandbox of this namespace whose labels name no session.
	FindingUnexplained FindingKind = "unexplained"
	// FindingMissing is a sandbox on record that one read did not find. It is not a confirmed loss.
	FindingMissing FindingKind = "missing"
	// FindingUnchecked is a sandbox or a record that could not be compared; Err says why.
	FindingUnchecked FindingKind = "unchecked"
)

// Finding is one disagreement between the provider and the store.
type Finding struct {
	Kind  FindingKind
	Key   binding.Key // zero if it is not known, as of an unrecorded sandbox that was made for a [Pool]
	Token binding.Token
	ID    string
	Err   error
}

// Reconcile compares an environment's sandboxes of this namespace with the store, and reports. It
// changes no sandbox and no record: see [Manager.Adopt] and [Manager.DeleteStray]. A provider's list can
// lag, so a sandbox made moments ago may be missed.
func (m *Manager) Reconcile(ctx context.Context, environment string) (findings []Finding, err error) {
	err = m.query(ctx, "reconcile", binding.Key{}, func(ctx context.Context) error {
		found, err := m.ops.Reconcile(ctx, environment)
		findings = convertAll(found, func(f ops.Finding) Finding {
			return Finding{Kind: FindingKind(f.Kind), Key: f.Key, Token: f.Token, ID: f.ID, Err: f.Err}
		})
		return err
	})
	return findings, err
}
