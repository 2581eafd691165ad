package main

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// capUse is how many sandboxes count against a cap.
type capUse struct {
	used int
	// limit is the one on the record of the sandbox that was used last, at asOf.
	limit int
	asOf  time.Time
}

// capUses is by whose cap it is, such as "tenant acme".
type capUses map[string]capUse

// add counts a sandbox against its tenant's cap. If every tenant's are being counted, it does against its
// environment's too.
func (uses capUses) add(v sandboxView, allTenants bool) {
	uses.count("tenant "+v.Tenant, v.TenantCap, v.UsedAt)
	if allTenants {
		uses.count("environment "+v.Environment, v.EnvironmentCap, v.UsedAt)
	}
}

func (uses capUses) count(scope string, limit int, usedAt time.Time) {
	if limit <= 0 {
		return
	}
	use := uses[scope]
	use.used++
	if !usedAt.Before(use.asOf) {
		use.limit = limit
		use.asOf = usedAt
	}
	uses[scope] = use
}

func (a *app) printCapUses(uses capUses) error {
	if len(uses) == 0 {
		return nil
	}
	fmt.Fprintln(a.stdout)
	t := a.newTable(false, "CAP", "RUNNING")
	for _, scope := range slices.Sorted(maps.Keys(uses)) {
		t.row(nil, scope, fmt.Sprintf("%d of %d", uses[scope].used, uses[scope].limit))
	}
	return t.flush()
}
