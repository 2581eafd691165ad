package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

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
	described, _ := a.settingsOf(s.Environment)
	view := sandboxView{
		ID: s.ID, Tenant: key.Tenant, Session: key.Session, State: s.State, Reason: s.Reason, Token: s.Token,
		Environment: s.Environment, Provider: s.Kind, Account: s.Account, Template: s.Template,
		Outdated:   s.Outdated && (described.Template != nil || s.Generation < described.Generation),
		Generation: s.Generation,
		CreatedAt:  s.CreatedAt, UsedAt: s.UsedAt, RestoredAt: s.RestoredAt, AwakeUntil: s.AwakeUntil,
		Next: s.Next, NextAt: s.NextAt, Attempts: s.Attempts, LastError: s.LastError,
		HaltCause: s.HaltCause, HaltedAt: s.HaltedAt, ResetAt: s.ResetAt,
	}
	view.TenantCap, view.EnvironmentCap = s.Caps()
	for _, h := range s.Holds {
		view.Holds = append(view.Holds, holdView{h.Owner, h.ExpiresAt})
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

type listFilter struct {
	tenant, session, environment string
	states                       []string
	failing, outdated            bool
}

func (f listFilter) admits(v sandboxView) bool {
	return (f.session == "" || v.Session == f.session) && (f.environment == "" || v.Environment == f.environment) &&
		(len(f.states) == 0 || slices.Contains(f.states, string(v.State))) &&
		(!f.failing || v.LastError != "") && (!f.outdated || v.Outdated)
}

func (a *app) lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List the sandboxes on record",
		Long: `List the sandboxes on record, without asking any provider. --environment also filters.
Below them come the use of each cap that a running sandbox is under, and each warm pool.
Unreadable records are named on stderr, and make the exit code 1.`,
		Example: `  sandbind ls
  sandbind ls --tenant acme --state deleting,retained --json`,
		Args: noArgs,
	}
	var filter listFilter
	var states []string
	for _, state := range binding.States() {
		states = append(states, string(state))
	}
	cmd.Flags().StringVar(&filter.tenant, "tenant", "", "only this tenant's")
	cmd.Flags().StringVar(&filter.session, "session", "", "only this session's")
	cmd.Flags().StringSliceVar(&filter.states, "state", nil, fmt.Sprintf("only those in these states %v", states))
	cmd.Flags().BoolVar(&filter.failing, "failing", false, "only those whose last step failed")
	cmd.Flags().BoolVar(&filter.outdated, "outdated", false, "only those from an older template, network, options or generation")
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(states, cobra.ShellCompDirectiveNoFileComp))
	asJSON := jsonFlag(cmd)
	onlyPools := cmd.Flags().Bool("pools", false, "list the warm pools instead, with their hits and misses")
	for _, filter := range []string{"tenant", "session", "state", "failing", "outdated"} {
		cmd.MarkFlagsMutuallyExclusive("pools", filter)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *onlyPools {
			return a.lsPools(cmd.Context(), *asJSON)
		}
		for _, state := range filter.states {
			if !slices.Contains(states, state) {
				return usageError("unknown state %q: choose from %v", state, states)
			}
		}
		if err := (binding.Query{Tenant: filter.tenant}).Validate(); err != nil {
			return usageError("%w", err)
		}
		filter.environment = a.environmentFlag
		return a.ls(cmd.Context(), filter, *asJSON)
	}
	return cmd
}

func (a *app) ls(ctx context.Context, filter listFilter, asJSON bool) error {
	var views []sandboxView
	var unreadable []error
	var pooled []poolView
	uses := capUses{}
	if store, err := a.openStore(ctx, reading); unlessNoStore(err) != nil {
		return err
	} else if err == nil {
		m, err := a.manage(ctx, store, reading)
		if err == nil && filter.tenant == "" && !asJSON {
			pooled, err = viewPools(ctx, store, filter.environment)
		}
		if err != nil {
			return unlessNoStore(err)
		}
		for status, err := range listWithPools(ctx, m, filter.tenant, pooled) {
			if _, ok := binding.Unreadable(err); ok {
				unreadable = append(unreadable, err)
			} else if err != nil {
				return err
			}
			_, pool := status.Key.Pool()
			for _, sandbox := range status.Sandboxes {
				view := a.viewSandbox(status.Key, sandbox)
				uses.add(view, filter.tenant == "")
				if filter.admits(view) && (!pool || filter.tenant != "") {
					views = append(views, view)
				}
			}
		}
	}
	slices.SortStableFunc(views, func(x, y sandboxView) int {
		return cmp.Or(cmp.Compare(x.Tenant, y.Tenant), cmp.Compare(x.Session, y.Session))
	})
	t := a.newTable(asJSON, "TENANT", "SESSION", "STATE", "ID", "ENVIRONMENT", "USED", "NEXT")
	for _, v := range views {
		state := string(v.State)
		if v.Outdated {
			state += " (outdated)"
		}
		t.row(v, v.Tenant, v.Session, state, v.ID, v.Environment, relative(v.UsedAt), v.outlook())
	}
	err := t.flush()
	if err == nil && !asJSON {
		err = a.printCapUses(uses)
	}
	if err == nil && len(pooled) > 0 {
		fmt.Fprintln(a.stdout)
		err = a.printPools(pooled, false)
	}
	return errors.Join(append(unreadable, err)...)
}
