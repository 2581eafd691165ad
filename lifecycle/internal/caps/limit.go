package caps

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/sandbind/sandbind/lifecycle/internal/rules"
)

// A cap is written to the store as it is looked up, for the managers that have no way to look it up.

// storeLimitEvery is how soon a cap that has not changed is written again, in case another manager wrote its own.
const storeLimitEvery = time.Minute

// storedLimit is the cap that this manager last wrote for a scope.
type storedLimit struct {
	limit int
	at    time.Time
}

// storeLimit records a scope's cap, where zero is none. If that fails, the next call tries again.
func (t *Table) storeLimit(ctx context.Context, scope Scope, limit int) {
	t.mu.Lock()
	last, _ := t.stored.Get(scope)
	t.mu.Unlock()
	if last.limit == limit && time.Since(last.at) < storeLimitEvery {
		return
	}
	var value string
	if limit > 0 {
		value = strconv.Itoa(limit)
	}
	if t.records.SetSetting(ctx, scope.limitSetting(), value) != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stored.Put(scope, storedLimit{limit: limit, at: time.Now()})
}

// loadLimit returns the cap that any manager last stored for a scope, or zero.
func (t *Table) loadLimit(ctx context.Context, scope Scope) (int, error) {
	value, err := t.records.Setting(ctx, scope.limitSetting())
	if value == "" {
		return 0, err
	}
	limit, err := strconv.Atoi(value)
	if err != nil || limit <= 0 {
		return 0, fmt.Errorf("the store's setting %q is damaged", scope.limitSetting())
	}
	return limit, nil
}

// ForgetTenant removes a tenant's cap from the store.
func (t *Table) ForgetTenant(ctx context.Context, tenant string) error {
	scope := Scope{Cap: rules.TenantCap, Name: tenant}
	t.mu.Lock()
	t.stored.Remove(scope)
	t.mu.Unlock()
	return t.records.SetSetting(ctx, scope.limitSetting(), "")
}
