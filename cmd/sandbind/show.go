package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

var reasonTexts = map[binding.Reason]string{
	binding.ReasonRequested:   "made when the session first asked",
	binding.ReasonReplacement: "made in place of a lost sandbox",
	binding.ReasonImported:    "made by the application, and imported",
	binding.ReasonAdopted:     "found at the provider, and adopted",
	binding.ReasonReinstated:  "made current again",
	binding.ReasonIdle:        "stopped for lack of use",
	binding.ReasonWoken:       "woken by a use",
	binding.ReasonTurnFailed:  "kept after a failed turn",
	binding.ReasonLost:        "confirmed lost",
	binding.ReasonFound:       "taken for lost, and found alive",
	binding.ReasonMoving:      "being moved from",
	binding.ReasonMoved:       "part of a move, a rebuild or a rewind",
	binding.ReasonSuperseded:  "another became current",
	binding.ReasonSuspended:   "stopped on request",
	binding.ReasonRewound:     "kept so that a rewind can be undone",
	binding.ReasonUndone:      "its rewind was undone",
	binding.ReasonAbandoned:   "its creation failed",
	binding.ReasonExpired:     "it reached the end of its policy",
	binding.ReasonDestroyed:   "a destroy was asked for",
	binding.ReasonPooled:      "made for a warm pool",
	binding.ReasonHandedOver:  "a session is taking it from its pool",
	binding.ReasonDisplaced:   "its pool gave way to a session",
	binding.ReasonUnfit:       "too old for its pool, outdated or not running",
	binding.ReasonEnded:       "the session was ended or purged",
	binding.ReasonRetired:     "its environment was retired",
	binding.ReasonStray:       "a stray, deleted on request",
}

func (a *app) showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "show --tenant T --session S",
		Short:   "Tell why a session's sandboxes exist, who holds them, and what happens next",
		Example: "  sandbind show --tenant acme --session chat-42",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := a.openManager(cmd.Context(), accessRead)
		if err != nil {
			return err
		}
		status, err := recordedStatus(cmd.Context(), m, *key)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(a.stdout, a.viewSession(status))
		}
		return a.printSession(a.viewSession(status))
	}
	return cmd
}

// recordedStatus is Manager.Status that fails for a session with no record.
func recordedStatus(ctx context.Context, m *lifecycle.Manager, key binding.Key) (lifecycle.Status, error) {
	status, err := m.Status(ctx, key)
	if err == nil && status.DueAt.IsZero() {
		return status, fmt.Errorf("there is no record of session %v", key)
	}
	return status, err
}

func (a *app) printSession(v sessionView) error {
	t := a.newTable(false)
	line := func(label, text string) {
		if text != "" {
			t.row(nil, label, text)
		}
	}
	line("Session", binding.Key{Tenant: v.Tenant, Session: v.Session}.String())
	if !v.EndedUntil.IsZero() {
		line("Ended", "usable again "+timestamp(v.EndedUntil))
	}
	if v.Claim != nil {
		line("In progress", v.Claim.Purpose+", by "+v.Claim.Owner)
	}
	if v.LastLoss != nil {
		line("Last loss", fmt.Sprintf("%s (%s), %s", v.LastLoss.ID, v.LastLoss.Detail, timestamp(v.LastLoss.At)))
	}
	if v.Predecessor != nil {
		line("Earlier sandbox", fmt.Sprintf("%s, %s", v.Predecessor.Reason, timestamp(v.Predecessor.At)))
	}
	line("Erasure due", timestamp(v.EraseAt))
	if v.DiscardPending {
		line("Pending", "the application's Discard hook has yet to hear of a destroy")
	}
	for _, s := range v.Sandboxes {
		describeSandbox(s, line)
	}
	return t.flush()
}

// describeSandbox calls line for each fact about a sandbox. The text is empty if there is nothing to say.
func describeSandbox(s sandboxView, line func(label, text string)) {
	line("Sandbox", cmp.Or(s.ID, "(its ID is not known)"))
	line("  State", fmt.Sprintf("%s: %s", s.State, cmp.Or(reasonTexts[s.Reason], string(s.Reason))))
	line("  Token", string(s.Token))
	line("  Environment", fmt.Sprintf("%s (%s, account %s)", s.Environment, s.Provider, s.Account))
	line("  Template", s.Template)
	if s.Outdated {
		line("  Outdated", "its environment's template, network, options or generation has changed")
	}
	line("  Created", timestamp(s.CreatedAt))
	line("  Restored from", timestamp(s.RestoredAt))
	line("  Last used", timestamp(s.UsedAt))
	if s.HaltCause != "" {
		line("  Last stopped", timestamp(s.HaltedAt)+", because "+s.HaltCause)
	}
	if !s.ResetAt.IsZero() {
		line("  Last reset", timestamp(s.ResetAt)+", when it lost its files outside the workspace")
	}
	for _, h := range s.Holds {
		line("  Held by", h.Owner+", expiring "+relative(h.ExpiresAt))
	}
	line("  Next", s.outlook())
	line("  Due", timestamp(s.NextAt))
	line("  Last error", s.LastError)
}

// timestamp gives a time in UTC, and how far off it is. It is empty for the zero time.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return fmt.Sprintf("%s (%s)", t.UTC().Format(time.RFC3339), relative(t))
}
