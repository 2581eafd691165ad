package main

import (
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
		Args:    cobra.NoArgs,
	}
	key, options := keyFlags(cmd), forceFlag(cmd)
	token := cmd.Flags().String("token", "", "delete only the sandbox with this token")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := a.openManager(cmd.Context(), tending)
		if err != nil {
			return unlessNoStore(err)
		}
		opts := options()
		if cmd.Flags().Changed("token") {
			opts = append(opts, lifecycle.OnlyToken(binding.Token(*token)))
		}
		return m.Destroy(cmd.Context(), *key, opts...)
	}
	return cmd
}

func forceFlag(cmd *cobra.Command) func() []lifecycle.DestroyOption {
	force := cmd.Flags().Bool("force", false, "do not wait for work in flight")
	return func() []lifecycle.DestroyOption {
		if *force {
			return []lifecycle.DestroyOption{lifecycle.Force()}
		}
		return nil
	}
}
