package slots

import (
	"context"
	"fmt"
	"strconv"
	"time"
)

// A cap is written to the store as it is looked up, for the managers that have no way to look it up.

// noteLimitEvery is how soon a cap that has not changed is written again, in case another manager wrote its own.
const noteLimitEvery = time.Minute

type notedLimit struct {
	limit int
	at    time.Time
}

func (s Scope) limitName() string { return s.prefix() + "/limit" }

// NoteLimit records a scope's cap, where zero is none. If that fails, the next call tries again.
func (t *Table) NoteLimit(ctx context.Context, scope Scope, limit int) {
	t.mu.Lock()
	last, _ := t.noted.Get(scope)
	t.mu.Unlock()
	if last.limit == limit && time.Since(last.at) < noteLimitEvery {
		return
	}
	var value string
	if limit > 0 {
		value = strconv.Itoa(limit)
	}
	if t.records.SetSetting(ctx, scope.limitName(), value) != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.noted.Put(scope, notedLimit{limit, time.Now()})
}

// LastLimit returns the cap that was last noted for a scope, or zero.
func (t *Table) LastLimit(ctx context.Context, scope Scope) (int, error) {
	value, err := t.records.Setting(ctx, scope.limitName())
	if value == "" {
		return 0, err
	}
	limit, err := strconv.Atoi(value)
	if err != nil || limit <= 0 {
		return 0, fmt.Errorf("the store's setting %q is damaged", scope.limitName())
	}
	return limit, nil
}

// ForgetLimit removes a scope's cap from the store.
func (t *Table) ForgetLimit(ctx context.Context, scope Scope) error {
	t.mu.Lock()
	t.noted.Remove(scope)
	t.mu.Unlock()
	return t.records.SetSetting(ctx, scope.limitName(), "")
}
