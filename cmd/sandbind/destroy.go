package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

func (a *app) destroyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "destroy --tenant T --session S",
		Short: "Delete a session's sandboxes and their files",
		Long: `Delete a session's sandboxes and their files, after waiting up to 30 seconds for work in flight.
The session can be used again, and starts clean.`,
		Example: "  sandbind destroy --tenant acme --session chat-42",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	options := forceFlag(cmd)
	token := cmd.Flags().String("token", "", "delete only the sandbox with this token")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := a.openManager(cmd.Context(), accessManage)
		if err != nil {
			return ignoreNoStore(err)
		}
		opts := options()
		if cmd.Flags().Changed("token") {
			opts = append(opts, lifecycle.OnlyToken(binding.Token(*token)))
		}
		defer a.progress("deleting")()
		return m.Destroy(cmd.Context(), *key, opts...)
	}
	return cmd
}

func (a *app) endCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "end --tenant T --session S",
		Short:   "Delete a session's sandboxes, and refuse the session for a day",
		Example: "  sandbind end --tenant acme --session chat-42",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	options := forceFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := a.openManager(cmd.Context(), accessManage)
		if err != nil {
			return err
		}
		defer a.progress("deleting")()
		return m.End(cmd.Context(), *key, options()...)
	}
	return cmd
}

func (a *app) forgetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget --tenant T --session S",
		Short: "Remove a session's record, even a corrupt one, without deleting its sandboxes",
		Long: `Remove a session's record, even a corrupt one, without asking the provider. A sandbox that exists
goes on costing money until 'sandbind reconcile' finds it. Use it when an account is gone for good.`,
		Example: "  sandbind forget --tenant acme --session chat-42 --yes",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	confirm := a.yesFlag(cmd)
	token := cmd.Flags().String("token", "", "forget only the sandbox with this token")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := rejectEmpty(cmd, "token"); err != nil {
			return err
		}
		m, err := a.openManager(cmd.Context(), accessRead)
		if err != nil {
			return err
		}
		if err := a.previewForget(cmd.Context(), m, *key); err != nil {
			return err
		}
		if err := confirm("Forget " + cmp.Or(*token, "all of this") + ", and leave it at the provider?"); err != nil {
			return err
		}
		return m.Forget(cmd.Context(), *key, binding.Token(*token))
	}
	return cmd
}

// previewForget prints the session's record, or why it cannot be read.
func (a *app) previewForget(ctx context.Context, m *lifecycle.Manager, key binding.Key) error {
	status, err := recordedStatus(ctx, m, key)
	if isUnreadable(err) {
		fmt.Fprintln(a.stderr, printable(err.Error()))
		return nil
	}
	if err != nil {
		return err
	}
	return a.printSession(a.viewSession(status))
}
