package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
)

type listFilter struct {
	tenant, session, environment string
	states                       []string
	failing, outdated            bool
}

func (f listFilter) matches(v sandboxView) bool {
	switch {
	case f.session != "" && v.Session != f.session:
		return false
	case f.environment != "" && v.Environment != f.environment:
		return false
	case len(f.states) > 0 && !slices.Contains(f.states, string(v.State)):
		return false
	case f.failing && v.LastError == "":
		return false
	case f.outdated && !v.Outdated:
		return false
	default:
		return true
	}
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
	cmd.Flags().BoolVar(&filter.outdated, "outdated", false,
		"only those from an older template, network, options or generation")
	completeWith(cmd, "state", states)
	asJSON := jsonFlag(cmd)
	onlyPools := cmd.Flags().Bool("pools", false, "list the warm pools instead, with their hits and misses")
	for _, name := range []string{"tenant", "session", "state", "failing", "outdated"} {
		cmd.MarkFlagsMutuallyExclusive("pools", name)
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

// listing is what ls prints.
type listing struct {
	sandboxes  []sandboxView
	capUses    capUses
	pools      []poolView
	unreadable []error
}

func (a *app) ls(ctx context.Context, filter listFilter, asJSON bool) error {
	store, err := a.openStore(ctx, accessRead)
	if errors.Is(err, errNoStore) {
		return a.printListing(listing{}, asJSON)
	}
	if err != nil {
		return err
	}
	found, err := a.readListing(ctx, store, filter, asJSON)
	if err != nil {
		return ignoreNoStore(err)
	}
	printErr := a.printListing(found, asJSON)
	return errors.Join(append(found.unreadable, printErr)...)
}

func (a *app) readListing(ctx context.Context, store binding.Store, filter listFilter, asJSON bool) (listing, error) {
	m, err := a.newManager(ctx, store, accessRead)
	if err != nil {
		return listing{}, err
	}
	found := listing{capUses: capUses{}}
	allTenants := filter.tenant == ""
	if allTenants && !asJSON {
		found.pools, err = viewPools(ctx, store, filter.environment)
		if err != nil {
			return listing{}, err
		}
	}
	for status, err := range listWithPools(ctx, m, filter.tenant, found.pools) {
		if isUnreadable(err) {
			found.unreadable = append(found.unreadable, err)
			continue
		}
		if err != nil {
			return listing{}, err
		}
		// A pool's sandboxes count against caps, but are listed only if --tenant names the pool.
		isHidden := allTenants && isPoolRecord(status.Key)
		for _, sandbox := range status.Sandboxes {
			view := a.viewSandbox(status.Key, sandbox)
			found.capUses.add(view, allTenants)
			if filter.matches(view) && !isHidden {
				found.sandboxes = append(found.sandboxes, view)
			}
		}
	}
	slices.SortStableFunc(found.sandboxes, func(x, y sandboxView) int {
		return cmp.Or(cmp.Compare(x.Tenant, y.Tenant), cmp.Compare(x.Session, y.Session))
	})
	return found, nil
}

func (a *app) printListing(found listing, asJSON bool) error {
	t := a.newTable(asJSON, "TENANT", "SESSION", "STATE", "ID", "ENVIRONMENT", "USED", "NEXT")
	for _, v := range found.sandboxes {
		state := string(v.State)
		if v.Outdated {
			state += " (outdated)"
		}
		t.row(v, v.Tenant, v.Session, state, v.ID, v.Environment, relative(v.UsedAt), v.outlook())
	}
	if err := t.flush(); err != nil {
		return err
	}
	if asJSON {
		return nil
	}
	if err := a.printCapUses(found.capUses); err != nil {
		return err
	}
	if len(found.pools) == 0 {
		return nil
	}
	fmt.Fprintln(a.stdout)
	return a.printPools(found.pools, false)
}
