package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/toolkit/process"
)

func (a *app) processLogsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs --tenant T --session S --name NAME [-f]",
		Short: "Print a process's output",
		Long: `Print a process's output, which has its stdout and stderr in order. Stderr tells what was dropped,
and with -f how the process ended. On a terminal, control characters are replaced.`,
		Example: "  sandbind process logs -f --tenant acme --session chat-42 --name web",
	}
	key := keyFlags(cmd)
	name := nameFlag(cmd)
	follow := cmd.Flags().BoolP("follow", "f", false,
		"go on until the process ends, and keep the sandbox running meanwhile")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.withProcesses(cmd.Context(), *key, existingOnly, func(lease *lifecycle.Lease) error {
			if err := a.startServices(cmd.Context(), lease); err != nil {
				return err
			}
			out := a.stdout
			if isTerminal(out) {
				filtered := transform.NewWriter(out, runes.Map(replaceControl))
				defer filtered.Close()
				out = filtered
			}
			return a.printLogs(cmd.Context(), lease, *name, *follow, out)
		})
	}
	return cmd
}

func replaceControl(r rune) rune {
	if unicode.IsControl(r) && !strings.ContainsRune("\n\t\r", r) {
		return unicode.ReplacementChar
	}
	return r
}

// untilDrained returns a context that ends once a teardown is waiting for the lease.
func untilDrained(ctx context.Context, lease *lifecycle.Lease) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		<-lease.Draining()
		cancel(errors.New("the sandbox is being suspended, moved or deleted"))
	}()
	return ctx, cancel
}

func (a *app) printLogs(ctx context.Context, lease *lifecycle.Lease, name string, follow bool, w io.Writer) error {
	ctx, cancel := untilDrained(ctx, lease)
	defer cancel(nil)
	status, err := process.Get(ctx, lease, name)
	if err != nil {
		return err
	}
	if !follow && status.OutputSize == 0 {
		return nil
	}
	for out, err := range process.Follow(ctx, lease, name, 0) {
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		if out.Dropped > 0 {
			fmt.Fprintf(a.stderr, "\nsandbind: %d bytes of output were dropped here\n", out.Dropped)
		}
		if _, err := w.Write(out.Data); err != nil {
			return err
		}
		if !follow && out.Next >= status.OutputSize {
			return nil
		}
		status.State = out.Status.State
		status.ExitCode = out.Status.ExitCode
	}
	a.warnf("%s: %s", name, printable(viewProcess(status).stateText()))
	return nil
}
