package main

import (
	"bufio"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
)

// noArgs is like cobra.NoArgs, but does not call a stray word an unknown command.
func noArgs(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return nil
	case cmd.Flags().Lookup("session") != nil:
		return fmt.Errorf("%s takes no argument: name a session with --session %q", cmd.Name(), args[0])
	default:
		return fmt.Errorf("%s takes no argument, and got %q", cmd.Name(), args[0])
	}
}

// group makes cmd a command that only holds others, and refuses a name that is not among them.
func group(cmd *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(subcommands...)
	return cmd
}

// keyFlags adds --tenant and --session, and has them checked before the command does any I/O.
func keyFlags(cmd *cobra.Command) *binding.Key {
	var key binding.Key
	cmd.Flags().StringVar(&key.Tenant, "tenant", "", "the session's tenant (required)")
	cmd.Flags().StringVar(&key.Session, "session", "", "the session (required)")
	_ = cmd.MarkFlagRequired("tenant")
	_ = cmd.MarkFlagRequired("session")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if err := key.Validate(); err != nil {
			return usageError("%w", err)
		}
		return nil
	}
	return &key
}

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON, one object a line")
}

// forceFlag adds --force, and returns a function that gives the options which it stands for.
func forceFlag(cmd *cobra.Command) func() []lifecycle.DestroyOption {
	force := cmd.Flags().Bool("force", false, "do not wait for work in flight")
	return func() []lifecycle.DestroyOption {
		if *force {
			return []lifecycle.DestroyOption{lifecycle.Force()}
		}
		return nil
	}
}

// rejectEmpty returns a usage error if one of the flags was given an empty value, as by an unset shell variable.
func rejectEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if given := cmd.Flag(name); given.Changed && given.Value.String() == "" {
			return usageError("--%s is empty", name)
		}
	}
	return nil
}

func completeWith(cmd *cobra.Command, flagName string, choices []string) {
	_ = cmd.RegisterFlagCompletionFunc(flagName, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// yesFlag adds --yes, and returns a function that asks on a terminal if it was not given.
func (a *app) yesFlag(cmd *cobra.Command) (confirm func(question string) error) {
	yes := cmd.Flags().BoolP("yes", "y", false, "go ahead without asking")
	return func(question string) error {
		if *yes {
			return nil
		}
		if isTerminal(a.stdin) {
			answer := a.prompt(cmd.Context(), question)
			if answer == "y" || answer == "yes" {
				return nil
			}
		}
		return noConsentError("nothing was changed: confirm at the prompt, or pass --yes")
	}
}

// prompt returns the user's answer in lower case, or "" if ctx ends first.
func (a *app) prompt(ctx context.Context, question string) string {
	fmt.Fprintf(a.stderr, "%s [y/N] ", printable(question))
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answered:
		return answer
	case <-ctx.Done():
		return ""
	}
}
