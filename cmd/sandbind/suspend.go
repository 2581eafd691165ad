package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) suspendCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "suspend --tenant T --session S",
		Short: "Stop a session's sandbox now, and keep its files",
		Long: `Stop a session's sandbox now, after waiting up to 30 seconds for work in flight. Its next use wakes it.
If the application saves sandboxes, its sweep wakes this one later to do that.`,
		Example: "  sandbind suspend --tenant acme --session chat-42",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := a.openManager(cmd.Context(), accessManage)
		if err != nil {
			return err
		}
		defer a.progress("saving and stopping")()
		return m.Suspend(cmd.Context(), *key)
	}
	return cmd
}

func (a *app) interruptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "interrupt --tenant T --session S",
		Short: "Stop the turn that is running in a session",
		Long: "Cancel the commands of the turn that is running in a session, in whichever process. " +
			"That takes up to 10 seconds.",
		Example: "  sandbind interrupt --tenant acme --session chat-42",
		Args:    noArgs,
	}
	key := keyFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := a.openManager(cmd.Context(), accessRead)
		if err != nil {
			return err
		}
		interrupted, err := m.Interrupt(cmd.Context(), *key)
		if err != nil {
			return err
		}
		text := "Told its turn to stop."
		if !interrupted {
			text = fmt.Sprintf("No turn is running in session %v.", *key)
		}
		return a.report(*asJSON, map[string]bool{"interrupted": interrupted}, "%s", text)
	}
	return cmd
}
