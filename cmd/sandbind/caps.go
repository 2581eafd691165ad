package main

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// capUse is how many sandboxes have a place under a cap. The limit is the one that the latest used had.
type capUse struct {
	used, limit int
	asOf        time.Time
}

// capUses counts places by whose cap they are under.
type capUses map[string]capUse

// add counts a sandbox's places, and its environment's only if every tenant's sandboxes are being counted.
func (uses capUses) add(v sandboxView, allTenants bool) {
	count := func(scope string, limit int) {
		if use := uses[scope]; limit > 0 {
			use.used++
			if !v.UsedAt.Before(use.asOf) {
				use.limit = limit
				use.asOf = v.UsedAt
			}
			uses[scope] = use
		}
	}
	count("tenant "+v.Tenant, v.TenantCap)
	if allTenants {
		count("environment "+v.Environment, v.EnvironmentCap)
	}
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
