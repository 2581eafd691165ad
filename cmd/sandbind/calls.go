package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/internal/calllog"
	"github.com/sandbind/sandbind/workspace"
)

func (a *app) callsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "calls --tenant T --session S",
		Short: "List a session's recent tool calls, with their times and outcomes",
		Long: `List a session's recent tool calls, oldest first.
It reads them from beside the checkpoints, and wakes nothing.
They are logged by an application that uses sandbind.Client, and by 'sandbind mcp', for a session's last 50 turns.

  ok          it succeeded                  yielded     its command went on after the call
  exit N      its command ended with N      stopped     the user stopped it
  error       the model was told of one     remembered  it had run in an earlier try
  failed      the application got one       unfinished  it is running, or its replica died`,
		Example: "  sandbind calls --data data --tenant acme --session chat-42\n" +
			"  sandbind calls --data data --tenant acme --session chat-42 --last 3 --full",
		Args: noArgs,
	}
	key := keyFlags(cmd)
	asJSON := jsonFlag(cmd)
	last := cmd.Flags().Int("last", 20, "how many calls to list")
	full := cmd.Flags().Bool("full", false, "print up to 4,000 bytes of each call's input, and the end of its output")
	cmd.MarkFlagsMutuallyExclusive("json", "full")
	cmd.RunE = a.withBackups(func(ctx context.Context, backups workspace.Backups, _ []string) error {
		if *last < 1 {
			return usageError("--last must be at least 1")
		}
		calls, err := calllog.Read(ctx, backups.Storage, *key, *last)
		switch {
		case err != nil:
			return err
		case len(calls) == 0:
			a.warnf("no calls are logged for %s: 'sandbind ls' has the sessions' names", printable(key.String()))
			return nil
		case *full:
			return a.printCallsInFull(calls)
		}
		t := a.newTable(*asJSON, "BEGAN", "TOOK", "MESSAGE", "TOOL", "OUTCOME", "INPUT")
		for _, c := range calls {
			t.row(
				c,
				beganText(c),
				durationText(c),
				shorten(c.Message, 16),
				c.Tool,
				outcomeText(c),
				shorten(c.Input, 60),
			)
		}
		return t.flush()
	})
	return cmd
}

func (a *app) printCallsInFull(calls []calllog.Call) error {
	var text strings.Builder
	quote := func(prefix, lines string) {
		for line := range strings.Lines(lines) {
			line = strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    ")
			fmt.Fprintln(&text, prefix, printable(line))
		}
	}
	for _, c := range calls {
		fmt.Fprintln(
			&text,
			printable(strings.Join([]string{beganText(c), c.Tool, outcomeText(c), durationText(c)}, "  ")),
		)
		quote("  >", c.Input)
		quote("  <", c.Output)
	}
	_, err := fmt.Fprint(a.stdout, text.String())
	return err
}

func beganText(c calllog.Call) string { return c.BeganAt.Local().Format(time.DateTime) }

func durationText(c calllog.Call) string {
	if c.EndedAt.IsZero() {
		return ""
	}
	return c.EndedAt.Sub(c.BeganAt).Round(time.Millisecond).String()
}

func outcomeText(c calllog.Call) string {
	if c.Outcome == calllog.Exited {
		return fmt.Sprint(c.Outcome, " ", c.ExitCode)
	}
	return string(c.Outcome)
}
