package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

type sessionView struct {
	Tenant         string           `json:"tenant"`
	Session        string           `json:"session"`
	Sandboxes      []sandboxView    `json:"sandboxes"`
	Claim          *claimView       `json:"claim,omitempty"`
	LastLoss       *lossView        `json:"last_loss,omitempty"`
	Predecessor    *predecessorView `json:"predecessor,omitempty"`
	EraseAt        time.Time        `json:"erase_at,omitzero"`
	DiscardPending bool             `json:"discard_pending,omitempty"`
	EndedUntil     time.Time        `json:"ended_until,omitzero"`
	DueAt          time.Time        `json:"due_at"`
}

type claimView struct {
	holdView
	Purpose string `json:"purpose"`
}

type lossView struct {
	ID         string        `json:"id"`
	At         time.Time     `json:"at"`
	Detail     string        `json:"detail"`
	ReplacedBy binding.Token `json:"replaced_by,omitempty"`
}

type predecessorView struct {
	Token  binding.Token  `json:"token"`
	Reason binding.Reason `json:"reason"`
	At     time.Time      `json:"at"`
}

var reasonTexts = map[binding.Reason]string{
	binding.ReasonRequested: "made when the session first asked", binding.ReasonReplacement: "made in place of a lost sandbox",
	binding.ReasonImported: "made by the application, and imported", binding.ReasonAdopted: "found at the provider, and adopted",
	binding.ReasonReinstated: "made current again", binding.ReasonIdle: "stopped for lack of use", binding.ReasonWoken: "woken by a use",
	binding.ReasonTurnFailed: "kept after a failed turn", binding.ReasonLost: "confirmed lost", binding.ReasonFound: "taken for lost, and found alive",
	binding.ReasonMoving: "being moved from", binding.ReasonMoved: "part of a move, a rebuild or a rewind", binding.ReasonSuperseded: "another became current",
	binding.ReasonSuspended: "stopped on request", binding.ReasonRewound: "kept so that a rewind can be undone", binding.ReasonUndone: "its rewind was undone",
	binding.ReasonAbandoned: "its creation failed", binding.ReasonExpired: "it reached the end of its policy", binding.ReasonDestroyed: "a destroy was asked for",
	binding.ReasonPooled: "made for a warm pool", binding.ReasonHandedOver: "a session is taking it from its pool",
	binding.ReasonDisplaced: "its pool gave way to a session", binding.ReasonUnfit: "too old for its pool, outdated or not running",
	binding.ReasonEnded: "the session was ended or purged", binding.ReasonRetired: "its environment was retired", binding.ReasonStray: "a stray, deleted on request",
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
		m, err := a.openManager(cmd.Context(), reading)
		if err != nil {
			return err
		}
		status, err := m.Status(cmd.Context(), *key)
		if err == nil && status.DueAt.IsZero() {
			err = fmt.Errorf("there is no record of session %v", *key)
		}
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

func (a *app) viewSession(s lifecycle.Status) sessionView {
	view := sessionView{
		Tenant: s.Key.Tenant, Session: s.Key.Session, Sandboxes: []sandboxView{},
		DiscardPending: s.Discard != nil, EndedUntil: s.EndedUntil, DueAt: s.DueAt,
	}
	for _, sandbox := range s.Sandboxes {
		view.Sandboxes = append(view.Sandboxes, a.viewSandbox(s.Key, sandbox))
	}
	if s.Claim != nil {
		view.Claim = &claimView{holdView{s.Claim.Owner, s.Claim.ExpiresAt}, s.Claim.Purpose}
	}
	if loss := s.LastLoss; loss != nil {
		view.LastLoss = &lossView{loss.ID, loss.At, loss.Detail, loss.ReplacedBy}
	}
	if p := s.Predecessor; p != nil {
		view.Predecessor = &predecessorView{p.Token, p.Reason, p.At}
	}
	if s.Erasure != nil {
		view.EraseAt = s.Erasure.DueAt
	}
	return view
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
		line("Ended", "usable again "+moment(v.EndedUntil))
	}
	if v.Claim != nil {
		line("In progress", v.Claim.Purpose+", by "+v.Claim.Owner)
	}
	if v.LastLoss != nil {
		line("Last loss", fmt.Sprintf("%s (%s), %s", v.LastLoss.ID, v.LastLoss.Detail, moment(v.LastLoss.At)))
	}
	if v.Predecessor != nil {
		line("Earlier sandbox", fmt.Sprintf("%s, %s", v.Predecessor.Reason, moment(v.Predecessor.At)))
	}
	line("Erasure due", moment(v.EraseAt))
	if v.DiscardPending {
		line("Pending", "the application's Discard hook has yet to hear of a destroy")
	}
	for _, s := range v.Sandboxes {
		line("Sandbox", cmp.Or(s.ID, "(its ID is not known)"))
		line("  State", fmt.Sprintf("%s: %s", s.State, cmp.Or(reasonTexts[s.Reason], string(s.Reason))))
		line("  Token", string(s.Token))
		line("  Environment", fmt.Sprintf("%s (%s, account %s)", s.Environment, s.Provider, s.Account))
		line("  Template", s.Template)
		if s.Outdated {
			line("  Outdated", "its environment's template, network, options or generation has changed")
		}
		line("  Created", moment(s.CreatedAt))
		line("  Restored from", moment(s.RestoredAt))
		line("  Last used", moment(s.UsedAt))
		if s.HaltCause != "" {
			line("  Last stopped", moment(s.HaltedAt)+", because "+s.HaltCause)
		}
		if !s.ResetAt.IsZero() {
			line("  Last reset", moment(s.ResetAt)+", when it lost its files outside the workspace")
		}
		for _, h := range s.Holds {
			line("  Held by", h.Owner+", expiring "+relative(h.ExpiresAt))
		}
		line("  Next", s.outlook())
		line("  Due", moment(s.NextAt))
		line("  Last error", s.LastError)
	}
	return t.flush()
}

func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return fmt.Sprintf("%s (%s)", t.UTC().Format(time.RFC3339), relative(t))
}
