package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/settings"
	"github.com/sandbind/sandbind/lifecycle"
)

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

func viewImpact(impact lifecycle.Impact) impactView {
	view := impactView{
		Sandboxes:  impact.Sandboxes,
		Sessions:   len(impact.Sessions),
		ByState:    impact.ByState,
		InProgress: []activityView{},
		Unreadable: len(impact.Unreadable),
		Pooled:     impact.Pooled,
	}
	for _, work := range impact.InProgress {
		view.InProgress = append(view.InProgress, activityView{
			Tenant:  work.Key.Tenant,
			Session: work.Key.Session,
			Purpose: work.Purpose,
			Owner:   work.Owner,
		})
	}
	return view
}

func (a *app) printImpact(impact lifecycle.Impact, asJSON bool) error {
	if asJSON {
		return printJSON(a.stdout, viewImpact(impact))
	}
	const summary = "This deletes %d sandboxes, with their files, in %d sessions.\n"
	if _, err := fmt.Fprintf(a.stdout, summary, impact.Sandboxes, len(impact.Sessions)); err != nil {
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

// bulkDelete is a delete of all the sandboxes that a name covers.
type bulkDelete struct {
	preview func(*lifecycle.Manager, context.Context, string) (lifecycle.Impact, error)
	remove  func(*lifecycle.Manager, context.Context, string, ...lifecycle.DestroyOption) (lifecycle.Impact, error)
	// checkUnused, if set, may refuse a name that no sandbox has.
	checkUnused func(ctx context.Context, store binding.Store, name string) error
	// remainder, if set, describes what the delete could not remove, or returns "".
	remainder func(ctx context.Context, store binding.Store) (string, error)
}

// bulkCommand makes cmd preview a delete, ask, and then carry it out.
func (a *app) bulkCommand(cmd *cobra.Command, b bulkDelete) *cobra.Command {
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
		ctx, name := cmd.Context(), args[0]
		store, m, err := a.openStoreAndManager(ctx, accessManage)
		if err != nil {
			return err
		}
		impact, err := b.checkedPreview(ctx, store, m, name)
		if err != nil {
			return err
		}
		if err := a.printImpact(impact, *asJSON); err != nil {
			return err
		}
		if *dryRun {
			return nil
		}
		if err := confirm(fmt.Sprintf("Go on and %s %q?", cmd.Name(), name)); err != nil {
			return err
		}
		stopProgress := a.progress("deleting")
		impact, err = b.remove(m, ctx, name, append(options(), lifecycle.Consent())...)
		stopProgress()
		if err != nil {
			return err
		}
		summary, err := b.summary(ctx, store, impact, name)
		if err != nil {
			return err
		}
		fmt.Fprintln(a.stderr, summary)
		return nil
	}
	return cmd
}

func (b bulkDelete) checkedPreview(
	ctx context.Context, store binding.Store, m *lifecycle.Manager, name string,
) (lifecycle.Impact, error) {
	impact, err := b.preview(m, ctx, name)
	if err != nil {
		return impact, err
	}
	if impact.Sandboxes == 0 && b.checkUnused != nil {
		return impact, b.checkUnused(ctx, store, name)
	}
	return impact, nil
}

// summary says what a finished delete has done.
func (b bulkDelete) summary(
	ctx context.Context, store binding.Store, impact lifecycle.Impact, name string,
) (string, error) {
	if b.remainder != nil {
		remainder, err := b.remainder(ctx, store)
		if err != nil {
			return "", err
		}
		if remainder != "" {
			return "No sandbox remains. " + remainder, nil
		}
	}
	if impact.Sandboxes == 0 {
		return fmt.Sprintf("Done: there was no sandbox on record for %q.", name), nil
	}
	return "Done: none remains.", nil
}

// checkEnvironmentIsKnown refuses a name that neither the store nor the config has, which is probably misspelt.
func (a *app) checkEnvironmentIsKnown(ctx context.Context, store binding.Store, name string) error {
	retired, err := store.Setting(ctx, settings.RetiredName(name))
	if err != nil {
		return err
	}
	_, configErr := a.environmentConfig(name)
	if retired != "" || configErr == nil || name == a.environmentFlag {
		return nil
	}
	return fmt.Errorf("no sandbox on record is in the environment %q, and the config file does not name it: "+
		"see 'sandbind ls' for the names, or repeat it with --environment to retire it all the same", name)
}

// unerasedBackups describes what only the application's hooks can erase.
func unerasedBackups(ctx context.Context, store binding.Store) (string, error) {
	eraseHook, err := store.Setting(ctx, settings.EraseHookName)
	if err != nil {
		return "", err
	}
	if eraseHook != "" {
		return "The application's sweep discards the tenant's backups, and erases them a day from now.", nil
	}
	discardHook, err := store.Setting(ctx, settings.DiscardHookName)
	if err != nil || discardHook == "" {
		return "", err
	}
	return "The application's sweep runs its Discard hook. " +
		"It has no Erase hook, so what it kept of expired sessions stays.", nil
}

func (a *app) retireCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "retire ENVIRONMENT",
		Short:   "Close an environment to new sandboxes, and delete all that it has",
		Example: "  sandbind retire eu --dry-run\n  sandbind retire eu --yes",
	}
	return a.bulkCommand(cmd, bulkDelete{
		preview:     (*lifecycle.Manager).PreviewRetire,
		remove:      (*lifecycle.Manager).Retire,
		checkUnused: a.checkEnvironmentIsKnown,
	})
}

func (a *app) purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "purge TENANT",
		Short:   "Delete all of a tenant's sandboxes",
		Example: "  sandbind purge acme --dry-run\n  sandbind purge acme --yes",
	}
	keepClosed := cmd.Flags().Bool("keep-closed", false,
		"refuse the tenant new sandboxes, until 'sandbind reopen --tenant'")
	purge := func(
		m *lifecycle.Manager, ctx context.Context, tenant string, opts ...lifecycle.DestroyOption,
	) (lifecycle.Impact, error) {
		if *keepClosed {
			opts = append(opts, lifecycle.KeepClosed())
		}
		return m.Purge(ctx, tenant, opts...)
	}
	return a.bulkCommand(cmd, bulkDelete{
		preview:   (*lifecycle.Manager).PreviewPurge,
		remove:    purge,
		remainder: unerasedBackups,
	})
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
		hasTenant, hasEnvironment := *tenant != "", len(args) == 1
		if hasTenant == hasEnvironment {
			return usageError("name an environment, or pass --tenant")
		}
		m, err := a.openManager(cmd.Context(), accessManage)
		if err != nil {
			return err
		}
		if hasTenant {
			return m.ReopenTenant(cmd.Context(), *tenant)
		}
		return m.Reopen(cmd.Context(), args[0])
	}
	return cmd
}
