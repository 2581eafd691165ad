package main

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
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

const usageHelp = `Sum sandboxes' running time for each tenant, ` +
	`from the ledger that the application keeps with package usage.
That is in the store's own database, unless the config file has ledger or ledger_env. --environment filters.

A time is a date, which begins at midnight UTC, or as in 2030-01-31T09:00:00+01:00. The period includes --from and
not --to. In CSV, a name that does not start with a letter gets an apostrophe first, ` +
	`so that a spreadsheet takes it as text.`

func (a *app) usageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Sum sandboxes' running time, from the application's ledger",
		Long:  usageHelp,
		Example: `  sandbind usage
  sandbind usage --tenant acme --by session --from 2030-01-01 --to 2030-02-01 --csv`,
		Args: noArgs,
	}
	var q usage.Query
	cmd.Flags().StringVar(&q.Tenant, "tenant", "", "only this tenant's")
	cmd.Flags().StringVar(&q.Session, "session", "", "only this session's")
	from := cmd.Flags().String("from", "",
		"the period's start (default: the first of this month, or of the month before --to)")
	to := cmd.Flags().String("to", "", "the period's end (default: none)")
	by := cmd.Flags().StringSlice("by", nil, "divide further, by environment or session or both")
	asJSON := jsonFlag(cmd)
	asCSV := cmd.Flags().Bool("csv", false, "print CSV, with times in seconds")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if err := rejectEmpty(cmd, "tenant", "session", "environment"); err != nil {
			return err
		}
		for _, part := range *by {
			switch part {
			case "environment":
				q.ByEnvironment = true
			case "session":
				q.BySession = true
			case "tenant": // totals are always by tenant
			default:
				return usageError("--by takes environment and session, not %q", part)
			}
		}
		q.From, q.To, err = parsePeriod(*from, *to)
		if err != nil {
			return err
		}
		q.Environment = a.environmentFlag
		totals, err := a.readLedger(cmd.Context(), q)
		if err != nil {
			return err
		}
		if *asCSV {
			return a.printUsageCSV(totals)
		}
		return a.printUsage(totals, q, *asJSON)
	}
	return cmd
}

// parsePeriod reads --from and --to, either of which may be empty.
func parsePeriod(fromText, toText string) (from, to time.Time, err error) {
	from, err = parseTime("--from", fromText)
	if err != nil {
		return from, to, err
	}
	to, err = parseTime("--to", toText)
	if err != nil {
		return from, to, err
	}
	if fromText == "" {
		lastInstant := cmp.Or(to, time.Now()).Add(-time.Nanosecond).UTC()
		from = time.Date(lastInstant.Year(), lastInstant.Month(), 1, 0, 0, 0, 0, time.UTC)
	}
	if toText != "" && !to.After(from) {
		return from, to, usageError("--to must be after --from: the period does not include it")
	}
	return from, to, nil
}

// parseTime reads a date or a time. Empty text is the zero time.
func parseTime(flagName, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	layout := time.RFC3339
	if len(text) <= len(time.DateOnly) {
		layout = time.DateOnly
	}
	t, err := time.Parse(layout, text)
	if err != nil {
		return t, usageError("%s is %q: write 2030-01-31, or 2030-01-31T09:00:00Z", flagName, text)
	}
	return t, nil
}

func (a *app) ledgerLocation() (string, error) {
	if a.config.LedgerEnv != "" {
		location, err := secret(a.config.LedgerEnv)
		return expandHome(location), err
	}
	if a.config.Ledger != "" {
		return a.config.Ledger, nil
	}
	location, _, err := a.storeLocation()
	return location, err
}

func (a *app) readLedger(ctx context.Context, q usage.Query) ([]usage.Total, error) {
	location, err := a.ledgerLocation()
	if err != nil {
		return nil, err
	}
	ledger, closeLedger, err := storeurl.OpenLedger(ctx, location)
	if errors.Is(err, storeurl.ErrNoLedger) && a.isDataFolder { // The application makes it when a first run has ended.
		return nil, nil
	}
	if errors.Is(err, storeurl.ErrNoLedger) || errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no running time is counted at %s\n"+
			"An application counts it with sandbind.Config's Dir or Ledger. "+
			"If its ledger is in another database, name that in the config file", storeurl.Redacted(location))
	}
	if err != nil {
		return nil, fmt.Errorf("no ledger can be read at %s: %w", storeurl.Redacted(location), err)
	}
	a.closers = append(a.closers, closeLedger)
	return ledger.Totals(ctx, q)
}

func (a *app) printUsage(totals []usage.Total, q usage.Query, asJSON bool) error {
	round := func(d time.Duration) time.Duration { return d.Round(time.Second) }
	t := a.newTable(asJSON, "TENANT", "ENVIRONMENT", "SESSION", "MEASURED", "ESTIMATED", "MAINTENANCE", "RUNS", "OPEN")
	for _, u := range totals {
		view := usageView{
			Tenant:             u.Tenant,
			Environment:        u.Environment,
			Session:            u.Session,
			From:               q.From,
			To:                 q.To,
			MeasuredSeconds:    u.Measured.Seconds(),
			EstimatedSeconds:   u.Estimated.Seconds(),
			MaintenanceSeconds: u.Maintenance.Seconds(),
			Runs:               u.Runs,
			Open:               u.Open,
		}
		t.row(view, u.Tenant, u.Environment, u.Session,
			round(u.Measured), round(u.Estimated), round(u.Maintenance), u.Runs, u.Open)
	}
	return t.flush()
}

func (a *app) printUsageCSV(totals []usage.Total) error {
	seconds := func(d time.Duration) string { return strconv.FormatFloat(d.Seconds(), 'f', 3, 64) }
	rows := [][]string{{
		"tenant", "environment", "session",
		"measured_seconds", "estimated_seconds", "maintenance_seconds",
		"runs", "open",
	}}
	for _, u := range totals {
		rows = append(rows, []string{
			textCell(u.Tenant), textCell(u.Environment), textCell(u.Session),
			seconds(u.Measured), seconds(u.Estimated), seconds(u.Maintenance),
			strconv.Itoa(u.Runs), strconv.Itoa(u.Open),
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
