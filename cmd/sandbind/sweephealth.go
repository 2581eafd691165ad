package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sandbind/sandbind/binding"
)

const (
	overdueAfter     = 10 * time.Minute
	erasureLateAfter = 48 * time.Hour
)

// sweepHealth is what the records show of the sweep, in whichever process that runs.
type sweepHealth struct {
	// These count sessions.
	overdue, lateDiscards, lateErasures int

	environments map[string]*environmentHealth
}

type environmentHealth struct {
	overdue  int       // sessions
	dueSince time.Time // of the session that is most overdue

	failing, unsaved int    // sandboxes
	lastError        string // of one that is failing
}

func (h *sweepHealth) add(b binding.Binding) {
	isOverdue := time.Since(b.DueAt) > overdueAfter
	if isOverdue {
		h.overdue++
	}
	if b.Discard != nil && time.Since(b.Discard.At) > overdueAfter {
		h.lateDiscards++
	}
	if b.Erasure != nil && time.Since(b.Erasure.At) > erasureLateAfter {
		h.lateErasures++
	}
	counted := map[string]bool{} // the environments in which the session has been counted as overdue
	for _, e := range b.Entries {
		env := h.environment(e.Environment)
		if isOverdue && !counted[e.Environment] {
			counted[e.Environment] = true
			env.addOverdue(b.DueAt)
		}
		if e.Retry.Attempts > 0 {
			env.failing++
			env.lastError = e.Retry.LastError
		}
		if e.Save.Failed && e.Save.Needed && e.State != binding.Deleting {
			env.unsaved++
		}
	}
}

func (h *sweepHealth) environment(name string) *environmentHealth {
	if h.environments == nil {
		h.environments = map[string]*environmentHealth{}
	}
	if h.environments[name] == nil {
		h.environments[name] = &environmentHealth{}
	}
	return h.environments[name]
}

func (env *environmentHealth) addOverdue(dueAt time.Time) {
	if env.overdue == 0 || dueAt.Before(env.dueSince) {
		env.dueSince = dueAt
	}
	env.overdue++
}

func (h *sweepHealth) checks() []checkView {
	var checks []checkView
	// The count is the first argument of the format.
	warnIfAny := func(name string, count int, format string, more ...any) {
		if count > 0 {
			args := append([]any{count}, more...)
			checks = append(checks, warningCheck(name, fmt.Sprintf(format, args...)))
		}
	}
	warnIfAny("sweep", h.overdue, "%d sessions are over 10 minutes overdue: is anything sweeping?")
	warnIfAny("sweep", h.lateDiscards,
		"%d destroyed sessions have waited over 10 minutes for the application's Discard hook")
	warnIfAny("sweep", h.lateErasures,
		"%d sessions were destroyed over two days ago, and the application's Erase hook has yet to finish")
	for _, environment := range slices.Sorted(maps.Keys(h.environments)) {
		env := h.environments[environment]
		name := "sweep of " + environment
		warnIfAny(name, env.overdue,
			"stalled or behind: %d sessions are overdue, and the first was due %s. The application's log says why",
			relative(env.dueSince))
		warnIfAny(name, env.failing, "%d sandboxes have a step that fails, such as: %s", env.lastError)
		warnIfAny(name, env.unsaved, "%d sandboxes have work that the Save hook could not save")
	}
	return checks
}
