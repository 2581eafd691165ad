package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

const (
	overdueAfter = 10 * time.Minute
	lateErasure  = 48 * time.Hour
)

// sweepHealth is what the records show of the sweep, in whichever process that runs.
type sweepHealth struct {
	overdue, discards, erasures int
	environments                map[string]*environmentHealth
}

type environmentHealth struct {
	overdue, failing, unsaved int
	dueSince                  time.Time
	lastError                 string
}

func (h *sweepHealth) add(b binding.Binding) {
	overdue := time.Since(b.DueAt) > overdueAfter
	if overdue {
		h.overdue++
	}
	if b.Discard != nil && time.Since(b.Discard.At) > overdueAfter {
		h.discards++
	}
	if b.Erasure != nil && time.Since(b.Erasure.At) > lateErasure {
		h.erasures++
	}
	if h.environments == nil {
		h.environments = map[string]*environmentHealth{}
	}
	for i, e := range b.Entries {
		env := h.environments[e.Environment]
		if env == nil {
			env = &environmentHealth{dueSince: time.Now()}
			h.environments[e.Environment] = env
		}
		if overdue && !slices.ContainsFunc(b.Entries[:i], func(other binding.Entry) bool {
			return other.Environment == e.Environment
		}) {
			env.overdue++
			env.dueSince = slices.MinFunc([]time.Time{env.dueSince, b.DueAt}, time.Time.Compare)
		}
		if e.Attempts > 0 {
			env.failing = env.failing + 1
			env.lastError = e.LastError
		}
		if e.SaveFailed && e.Unsaved && e.State != binding.Deleting {
			env.unsaved++
		}
	}
}

func (h *sweepHealth) checks() (checks []checkView) {
	warn := func(check string, count int, format string, args ...any) {
		if count > 0 {
			checks = append(checks, checkView{check, "warning", fmt.Sprintf(format, append([]any{count}, args...)...)})
		}
	}
	warn("sweep", h.overdue, "%d sessions are over 10 minutes overdue: is anything sweeping?")
	warn("sweep", h.discards, "%d destroyed sessions have waited over 10 minutes for the application's Discard hook")
	warn("sweep", h.erasures, "%d sessions were destroyed over two days ago, and the application's Erase hook has yet to finish")
	for _, name := range slices.Sorted(maps.Keys(h.environments)) {
		env, check := h.environments[name], "sweep of "+name
		warn(check, env.overdue, "stalled or behind: %d sessions are overdue, and the first was due %s. The application's log says why", relative(env.dueSince))
		warn(check, env.failing, "%d sandboxes have a step that fails, such as: %s", env.lastError)
		warn(check, env.unsaved, "%d sandboxes have work that the Save hook could not save")
	}
	return checks
}
