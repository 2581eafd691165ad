// Package caps limits how many sandboxes run at once, for each tenant and each environment.
//
// A cap of N is N store-wide settings, its slots. Each is only a pointer to a record, and is taken for as long as
// that record has its nonce. So a crash leaks no slot: ordinary recovery ends the run, and the slot is free.
//
// To take one: choose a slot that is free, write it on the record as pending, swap the setting, and confirm it on
// the record. Only then call the provider. An [Admission] takes these steps for one sandbox.
package caps

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/cache"
	"github.com/sandbind/sandbind/lifecycle/internal/records"
	"github.com/sandbind/sandbind/lifecycle/internal/rules"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

// NoCap is a limit that lifts the cap which the store remembers.
const NoCap = math.MaxInt

// Config is what a [Table] needs.
type Config struct {
	Records *records.Store
	Tasks   *tasks.Group
	// TenantLimit returns a tenant's cap, where zero is none. If it is nil, the caps that the store remembers apply.
	TenantLimit func(ctx context.Context, tenant string) (int, error)
	// FullError makes the error for a cap that the given sessions fill.
	FullError func(scope Scope, limit int, filledBy []binding.Key) error
	// DisplaceTimeout is how long an admission goes on deleting pooled sandboxes to make room.
	DisplaceTimeout time.Duration
}

// Table is one manager's access to the caps.
type Table struct {
	cfg     Config
	records *records.Store

	mu     sync.Mutex
	full   cache.Cache[Scope, fullCap]
	stored cache.Cache[Scope, storedLimit]
}

// New returns a table.
func New(cfg Config) *Table {
	return &Table{
		cfg:     cfg,
		records: cfg.Records,
		full:    cache.Cache[Scope, fullCap]{Limit: 1024},
		stored:  cache.Cache[Scope, storedLimit]{Limit: 16384},
	}
}

// Scope is one tenant, or one environment.
type Scope struct {
	Cap  rules.Cap
	Name string
}

func scopeOf(c rules.Cap, key binding.Key, environment string) Scope {
	if c == rules.TenantCap {
		return Scope{Cap: c, Name: key.Tenant}
	}
	return Scope{Cap: c, Name: environment}
}

// The names of settings, and their values, are part of the stored format.

// sizeSetting is also the prefix of the scope's other settings.
func (s Scope) sizeSetting() string {
	kind := "environment"
	if s.Cap == rules.TenantCap {
		kind = "tenant"
	}
	return fmt.Sprintf("slots/%s/%s", kind, binding.Key{Tenant: s.Name}.Hash())
}

func (s Scope) slotSetting(index int) string { return fmt.Sprint(s.sizeSetting(), "/", index) }

func (s Scope) limitSetting() string { return s.sizeSetting() + "/limit" }

// pointer is the value of a slot's setting.
type pointer struct {
	Tenant  string `json:"tenant"`
	Session string `json:"session"`
	Nonce   string `json:"nonce"`
}

func (p pointer) key() binding.Key { return binding.Key{Tenant: p.Tenant, Session: p.Session} }

func pointerTo(key binding.Key, slot binding.Slot) string {
	value, _ := json.Marshal(pointer{key.Tenant, key.Session, slot.Nonce}) // Text always encodes.
	return string(value)
}
