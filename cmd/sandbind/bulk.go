package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle"
)

// yesFlag adds --yes, and returns a function that asks on a terminal if it was not given.
func (a *app) yesFlag(cmd *cobra.Command) (confirm func(question string) error) {
	yes := cmd.Flags().BoolP("yes", "y", false, "go ahead without asking")
	return func(question string) error {
		if *yes {
			return nil
		}
		if isTerminal(a.stdin) {
			fmt.Fprintf(a.stderr, "%s [y/N] ", printable(question))
			answered := make(chan string, 1)
			go func() {
				answer, _ := bufio.NewReader(a.stdin).ReadString('\n')
				answered <- strings.ToLower(strings.TrimSpace(answer))
			}()
			select {
			case answer := <-answered:
				if answer == "y" || answer == "yes" {
					return nil
				}
			case <-cmd.Context().Done():
			}
		}
		return &exitError{exitNoConsent, errors.New("nothing was changed: confirm at the prompt, or pass --yes")}
	}
}

type impactView struct {
	Sandboxes  int                   `json:"sandboxes"`
	Sessions   int                   `json:"sessions"`
	ByState    map[binding.State]int `json:"by_state"`
	InProgress []activityView        `json:"in_progress"`
	Unreadable int                   `json:"unreadable"`
	Pooled     int                   `json:"pooled,omitempty"`
}

type activityView struct {
	Tenant  string `json:"tenant"`
	Session string `json:"session"`
	Purpose string `json:"purpose"`
	Owner   string `json:"owner"`
}

func (a *app) printImpact(impact lifecycle.Impact, asJSON bool) error {
	view := impactView{impact.Sandboxes, len(impact.Sessions), impact.ByState, []activityView{}, len(impact.Unreadable), impact.Pooled}
	for _, work := range impact.InProgress {
		view.InProgress = append(view.InProgress, activityView{work.Key.Tenant, work.Key.Session, work.Purpose, work.Owner})
	}
	if err := a.report(asJSON, view, "This deletes %d sandboxes, with their files, in %d sessions.", view.Sandboxes, view.Sessions); err != nil || asJSON {
		return err
	}
	t := a.newTable(false)
	for _, state := range binding.States() {
		t.row(nil, "  "+string(state), impact.ByState[state])
	}
	if impact.Pooled > 0 {
		t.row(nil, "  of these, in the warm pool", impact.Pooled)
	}
	for _, work := range impact.InProgress {
		t.row(nil, "  in progress", fmt.Sprintf("%s of %v by %s", work.Purpose, work.Key, work.Owner))
	}
	for _, key := range impact.Unreadable {
		t.row(nil, "  unreadable", key)
	}
	return t.flush()
}

// bulk is a delete of all that a name covers.
type bulk struct {
	preview func(*lifecycle.Manager, context.Context, string) (lifecycle.Impact, error)
	remove  func(*lifecycle.Manager, context.Context, string, ...lifecycle.DestroyOption) (lifecycle.Impact, error)
	// checkUnused, if set, may refuse a name that no sandbox has.
	checkUnused func(ctx context.Context, store binding.Store, name string) error
	// leftOver, if set, tells what the delete could not remove.
	leftOver func(ctx context.Context, store binding.Store, name string) (string, error)
}

// bulkCommand previews, asks, and then deletes.
func (a *app) bulkCommand(cmd *cobra.Command, b bulk) *cobra.Command {
	confirm := a.yesFlag(cmd)
	options := forceFlag(cmd)
	asJSON := jsonFlag(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "print only the preview")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("give one name, as in: sandbind %s", cmd.Use)
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		store, err := a.openStore(ctx, tending)
		if err != nil {
			return err
		}
		m, err := a.manage(ctx, store, tending)
		if err != nil {
			return err
		}
		impact, err := b.preview(m, ctx, args[0])
		if err == nil && impact.Sandboxes == 0 && b.checkUnused != nil {
			err = b.checkUnused(ctx, store, args[0])
		}
		if err != nil {
			return err
		}
		if err := a.printImpact(impact, *asJSON); err != nil || *dryRun {
			return err
		}
		if err := confirm(fmt.Sprintf("Go on and %s %q?", cmd.Name(), args[0])); err != nil {
			return err
		}
		if impact, err = b.remove(m, ctx, args[0], append(options(), lifecycle.Consent())...); err != nil {
			return err
		}
		var leftOver string
		if b.leftOver != nil {
			leftOver, err = b.leftOver(ctx, store, args[0])
		}
		switch {
		case err != nil:
		case leftOver != "":
			fmt.Fprintln(a.stderr, "No sandbox remains. "+leftOver)
		case impact.Sandboxes == 0:
			fmt.Fprintf(a.stderr, "Done: there was no sandbox on record for %q.\n", args[0])
		default:
			fmt.Fprintln(a.stderr, "Done: none remains.")
		}
		return err
	}
	return cmd
}

// checkEnvironment refuses a name that nothing knows, which is most likely misspelt.
func (a *app) checkEnvironment(ctx context.Context, store binding.Store, name string) error {
	retired, err := store.Setting(ctx, settings.RetiredName(name))
	if _, unknown := a.settingsOf(name); err != nil || retired != "" || unknown == nil || name == a.environmentFlag {
		return err
	}
	return fmt.Errorf("no sandbox on record is in the environment %q, and the config file does not name it: "+
		"see 'sandbind ls' for the names, or repeat it with --environment to retire it all the same", name)
}

// unerasedBackups tells of what only the application's hooks can erase.
func unerasedBackups(ctx context.Context, store binding.Store, _ string) (string, error) {
	erases, err := store.Setting(ctx, settings.EraseHookName)
	if erases != "" || err != nil {
		return "The application's sweep discards the tenant's backups, and erases them a day from now.", err
	}
	discards, err := store.Setting(ctx, settings.DiscardHookName)
	if discards != "" {
		return "The application's sweep runs its Discard hook. It has no Erase hook, so what it kept of expired sessions stays.", err
	}
	return "", err
}

func (a *app) retireCommand() *cobra.Command {
	return a.bulkCommand(&cobra.Command{
		Use:     "retire ENVIRONMENT",
		Short:   "Close an environment to new sandboxes, and delete all that it has",
		Example: "  sandbind retire eu --dry-run\n  sandbind retire eu --yes",
	}, bulk{preview: (*lifecycle.Manager).PreviewRetire, remove: (*lifecycle.Manager).Retire, checkUnused: a.checkEnvironment})
}

func (a *app) purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "purge TENANT",
		Short:   "Delete all of a tenant's sandboxes",
		Example: "  sandbind purge acme --dry-run\n  sandbind purge acme --yes",
	}
	keepClosed := cmd.Flags().Bool("keep-closed", false, "refuse the tenant new sandboxes, until 'sandbind reopen --tenant'")
	purge := func(m *lifecycle.Manager, ctx context.Context, tenant string, opts ...lifecycle.DestroyOption) (lifecycle.Impact, error) {
		if *keepClosed {
			opts = append(opts, lifecycle.KeepClosed())
		}
		return m.Purge(ctx, tenant, opts...)
	}
	return a.bulkCommand(cmd, bulk{preview: (*lifecycle.Manager).PreviewPurge, remove: purge, leftOver: unerasedBackups})
}

func (a *app) reopenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "reopen (ENVIRONMENT | --tenant T)",
		Short:   "Let a retired environment, or a closed tenant, have new sandboxes again",
		Example: "  sandbind reopen eu",
		Args:    cobra.MaximumNArgs(1),
	}
	tenant := cmd.Flags().String("tenant", "", "a tenant that was purged with --keep-closed")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if (*tenant == "") == (len(args) == 0) {
			return usageError("name an environment, or pass --tenant")
		}
		m, err := a.openManager(cmd.Context(), tending)
		switch {
		case err != nil:
			return err
		case *tenant != "":
			return m.ReopenTenant(cmd.Context(), *tenant)
		}
		return m.Reopen(cmd.Context(), args[0])
	}
	return cmd
}
