package main

import (
	"fmt"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

// sandboxView is a sandbox as --json prints it. Fields may be added, and none changed.
type sandboxView struct {
	ID             string         `json:"id"`
	Tenant         string         `json:"tenant"`
	Session        string         `json:"session"`
	State          binding.State  `json:"state"`
	Reason         binding.Reason `json:"reason"`
	Token          binding.Token  `json:"token"`
	Environment    string         `json:"environment"`
	Provider       string         `json:"provider"`
	Account        string         `json:"account"`
	Template       string         `json:"template,omitempty"`
	Outdated       bool           `json:"outdated"`
	Generation     int            `json:"generation,omitempty"`
	TenantCap      int            `json:"tenant_cap,omitempty"`
	EnvironmentCap int            `json:"environment_cap,omitempty"`
	CreatedAt      time.Time      `json:"created_at"`
	UsedAt         time.Time      `json:"used_at,omitzero"`
	RestoredAt     time.Time      `json:"restored_at,omitzero"`
	Holds          []holdView     `json:"holds,omitempty"`
	AwakeUntil     time.Time      `json:"awake_until,omitzero"`
	Next           lifecycle.Step `json:"next,omitempty"`
	NextAt         time.Time      `json:"next_at,omitzero"`
	Attempts       int            `json:"attempts,omitempty"`
	LastError      string         `json:"last_error,omitempty"`
	HaltCause      string         `json:"halt_cause,omitempty"`
	HaltedAt       time.Time      `json:"halted_at,omitzero"`
	ResetAt        time.Time      `json:"reset_at,omitzero"`
}

type holdView struct {
	Owner     string    `json:"owner"`
	ExpiresAt time.Time `json:"expires_at"`
}

func (a *app) viewSandbox(key binding.Key, s lifecycle.SandboxStatus) sandboxView {
	// If the config names no template, it may only be the template that differs, so just the generation counts.
	cfg, _ := a.environmentConfig(s.Environment)
	canTellOutdated := cfg.Template != nil || s.Generation < cfg.Generation
	view := sandboxView{
		ID:             s.ID,
		Tenant:         key.Tenant,
		Session:        key.Session,
		State:          s.State,
		Reason:         s.Reason,
		Token:          s.Token,
		Environment:    s.Environment,
		Provider:       s.Kind,
		Account:        s.Account,
		Template:       s.Template,
		Outdated:       s.Outdated && canTellOutdated,
		Generation:     s.Generation,
		TenantCap:      s.TenantCap,
		EnvironmentCap: s.EnvironmentCap,
		CreatedAt:      s.CreatedAt,
		UsedAt:         s.UsedAt,
		RestoredAt:     s.RestoredAt,
		AwakeUntil:     s.AwakeUntil,
		Next:           s.Next,
		NextAt:         s.NextAt,
		Attempts:       s.Attempts,
		LastError:      s.LastError,
		HaltCause:      s.HaltCause,
		HaltedAt:       s.HaltedAt,
		ResetAt:        s.ResetAt,
	}
	for _, h := range s.Holds {
		view.Holds = append(view.Holds, holdView{Owner: h.Owner, ExpiresAt: h.ExpiresAt})
	}
	if !s.AwakeUntil.IsZero() {
		view.Holds = append(view.Holds, holdView{Owner: "keep-awake", ExpiresAt: s.AwakeUntil})
	}
	return view
}

// outlook says what happens to a sandbox next.
func (v sandboxView) outlook() string {
	switch {
	case !v.AwakeUntil.IsZero() && v.Attempts == 0:
		return "kept awake, ending " + relative(v.AwakeUntil)
	case v.Next == "" && len(v.Holds) > 0:
		return "in use"
	case v.Next == "" && (v.State == binding.Creating || v.Reason == binding.ReasonMoving):
		return "in progress"
	case v.Next == "":
		return "kept"
	case v.Attempts > 0:
		return fmt.Sprintf("%s %s (%d failed)", v.Next, relative(v.NextAt), v.Attempts)
	case v.NextAt.Before(time.Now()):
		return fmt.Sprintf("%s at the next sweep", v.Next)
	}
	return fmt.Sprintf("%s %s", v.Next, relative(v.NextAt))
}

// sessionView is a session as --json prints it. Fields may be added, and none changed.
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

func (a *app) viewSession(s lifecycle.Status) sessionView {
	view := sessionView{
		Tenant:         s.Key.Tenant,
		Session:        s.Key.Session,
		Sandboxes:      []sandboxView{},
		DiscardPending: s.Discard != nil,
		EndedUntil:     s.EndedUntil,
		DueAt:          s.DueAt,
	}
	for _, sandbox := range s.Sandboxes {
		view.Sandboxes = append(view.Sandboxes, a.viewSandbox(s.Key, sandbox))
	}
	if s.Claim != nil {
		hold := holdView{Owner: s.Claim.Owner, ExpiresAt: s.Claim.ExpiresAt}
		view.Claim = &claimView{holdView: hold, Purpose: string(s.Claim.Purpose)}
	}
	if loss := s.LastLoss; loss != nil {
		view.LastLoss = &lossView{ID: loss.ID, At: loss.At, Detail: loss.Detail, ReplacedBy: loss.ReplacedBy}
	}
	if p := s.Predecessor; p != nil {
		view.Predecessor = &predecessorView{Token: p.Token, Reason: p.Reason, At: p.At}
	}
	if s.Erasure != nil {
		view.EraseAt = s.Erasure.DueAt
	}
	return view
}
