package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	"github.com/sandbind/sandbind/usage"
)

type usageView struct {
	Tenant             string    `json:"tenant"`
	Environment        string    `json:"environment,omitempty"`
	Session            string    `json:"session,omitempty"`
	From               time.Time `json:"from"`
	To                 time.Time `json:"to,omitzero"`
	MeasuredSeconds    float64   `json:"measured_seconds"`
	EstimatedSeconds   float64   `json:"estimated_seconds"`
	MaintenanceSeconds float64   `json:"maintenance_seconds"`
	Runs               int       `json:"runs"`
	Open               int       `json:"open"`
}

func (a *app) usageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Sum sandboxes' running time, from the application's ledger",
		Long: `Sum sandboxes' running time for each tenant, from the ledger that the application keeps with package usage.
That is in the store's own database, unless the config file has ledger or ledger_env. --environment filters.

A time is a date, which begins at midnight UTC, or as in 2030-01-31T09:00:00+01:00. The period includes --from and
not --to. In CSV, a name that does not start with a letter gets an apostrophe first, so that a spreadsheet takes it as text.`,
		Example: `  sandbind usage
  sandbind usage --tenant acme --by session --from 2030-01-01 --to 2030-02-01 --csv`,
		Args: noArgs,
	}
	var q usage.Query
	cmd.Flags().StringVar(&q.Tenant, "tenant", "", "only this tenant's")
	cmd.Flags().StringVar(&q.Session, "session", "", "only this session's")
	from := cmd.Flags().String("from", "", "the period's start (default: the first of this month, or of the month before --to)")
	to := cmd.Flags().String("to", "", "the period's end (default: none)")
	by := cmd.Flags().StringSlice("by", nil, "divide further, by environment or session or both")
	asJSON := jsonFlag(cmd)
	asCSV := cmd.Flags().Bool("csv", false, "print CSV, with times in seconds")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		for _, name := range []string{"tenant", "session", "environment"} {
			if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
				return usageError("--%s is empty", name)
			}
		}
		for _, part := range *by {
			q.ByEnvironment = q.ByEnvironment || part == "environment"
			q.BySession = q.BySession || part == "session"
			if part != "environment" && part != "session" && part != "tenant" {
				return usageError("--by takes environment and session, not %q", part)
			}
		}
		q.From, q.To, err = parsePeriod(*from, *to)
		if err != nil {
			return err
		}
		q.Environment = a.environmentFlag
		totals, err := a.readLedger(cmd.Context(), q)
		switch {
		case err != nil:
			return err
		case *asCSV:
			return a.printUsageCSV(totals)
		}
		t := a.newTable(*asJSON, "TENANT", "ENVIRONMENT", "SESSION", "MEASURED", "ESTIMATED", "MAINTENANCE", "RUNS", "OPEN")
		for _, u := range totals {
			view := usageView{u.Tenant, u.Environment, u.Session, q.From, q.To, u.Measured.Seconds(), u.Estimated.Seconds(), u.Maintenance.Seconds(), u.Runs, u.Open}
			t.row(view, u.Tenant, u.Environment, u.Session, u.Measured.Round(time.Second), u.Estimated.Round(time.Second), u.Maintenance.Round(time.Second), u.Runs, u.Open)
		}
		return t.flush()
	}
	return cmd
}

func parsePeriod(fromText, toText string) (from, to time.Time, err error) {
	parse := func(flag, text string) (time.Time, error) {
		layout := time.RFC3339
		if len(text) <= len(time.DateOnly) {
			layout = time.DateOnly
		}
		t, err := time.Parse(layout, text)
		if err != nil && text != "" {
			return t, usageError("%s is %q: write 2030-01-31, or 2030-01-31T09:00:00Z", flag, text)
		}
		return t, nil
	}
	from, fromErr := parse("--from", fromText)
	to, toErr := parse("--to", toText)
	if last := cmp.Or(to, time.Now()).Add(-1).UTC(); fromText == "" {
		from = time.Date(last.Year(), last.Month(), 1, 0, 0, 0, 0, time.UTC)
	}
	if err = cmp.Or(fromErr, toErr); err == nil && toText != "" && !to.After(from) {
		err = usageError("--to must be after --from: the period does not include it")
	}
	return from, to, err
}

func (a *app) readLedger(ctx context.Context, q usage.Query) ([]usage.Total, error) {
	location, err := secret(a.config.LedgerEnv)
	if location = cmp.Or(expandHome(location), a.config.Ledger); location == "" && err == nil {
		location, _, err = a.storeLocation()
	}
	if err != nil {
		return nil, err
	}
	db, err := storeurl.OpenDatabase(location)
	if err == nil {
		defer db.Close()
		_, err = db.ExecContext(ctx, "SELECT 1 FROM sandbind_usage WHERE 1 = 0") // or the ledger would make one
	}
	if err != nil {
		return nil, fmt.Errorf("no ledger can be read at %s: %w\nSee 'sandbind usage --help'", storeurl.Redacted(location), err)
	}
	return usage.New(db).Totals(ctx, q)
}

func (a *app) printUsageCSV(totals []usage.Total) error {
	seconds := func(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'f', 3, 64) }
	rows := [][]string{{"tenant", "environment", "session", "measured_seconds", "estimated_seconds", "maintenance_seconds", "runs", "open"}}
	for _, u := range totals {
		rows = append(rows, []string{
			textCell(u.Tenant), textCell(u.Environment), textCell(u.Session),
			seconds(u.Measured), seconds(u.Estimated), seconds(u.Maintenance), strconv.Itoa(u.Runs), strconv.Itoa(u.Open),
		})
	}
	return csv.NewWriter(a.stdout).WriteAll(rows)
}

// textCell keeps a spreadsheet from taking a name for a formula, a number or a date, and a terminal from obeying it.
func textCell(name string) string {
	if first, _ := utf8.DecodeRuneInString(name); name != "" && !unicode.IsLetter(first) {
		name = "'" + name
	}
	return printable(name)
}
