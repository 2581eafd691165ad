package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/lifecycle"
)

// Query chooses runs, and how to sum them. The zero Query sums all time for each tenant.
type Query struct {
	// From and To bound the period, which includes From and not To. A run that crosses either is cut there, so
	// periods that meet add up. A zero time is no bound.
	From, To time.Time
	// Each of these, if set, selects only the runs that match it.
	Tenant, Environment, Session string
	// Totals are always by tenant. These divide them further. Destroyed sessions share one with no Session.
	ByEnvironment, BySession bool
}

// Total is the running time of one tenant, or of one of its environments or sessions. The three kinds do not overlap.
type Total struct {
	Tenant, Environment, Session string // the last two if the query divides by them
	// Measured is users' time whose start and stop were seen, and Estimated the rest of users' time.
	Measured, Estimated time.Duration
	// Maintenance is time that was not a user's, such as a wake for a backup. A warm pool's has a tenant of its own.
	Maintenance time.Duration
	// Runs counts the runs, and Open those that had not ended when they were last recorded, up to 15 minutes ago.
	Runs, Open int
}

// Totals returns the running time in a period, sorted by tenant, environment and session.
func (l *Ledger) Totals(ctx context.Context, q Query) ([]Total, error) {
	totals, err := l.totals(ctx, q)
	if err != nil {
		return nil, fmt.Errorf("usage: totals: %w", err)
	}
	slices.SortFunc(totals, func(a, b Total) int {
		return cmp.Or(
			cmp.Compare(a.Tenant, b.Tenant),
			cmp.Compare(a.Environment, b.Environment),
			cmp.Compare(a.Session, b.Session),
		)
	})
	return totals, nil
}

func (l *Ledger) totals(ctx context.Context, q Query) (totals []Total, _ error) {
	if !q.To.IsZero() && q.To.Before(q.From) {
		return nil, errors.New("the period ends before it begins")
	}
	if err := l.prepare(ctx); err != nil {
		return nil, err
	}
	statement, args := q.statement()
	rows, err := l.db.QueryContext(ctx, l.qualify(statement), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var t Total
		var measured, estimated, maintenance int64
		err := rows.Scan(&t.Tenant, &t.Environment, &t.Session, &measured, &estimated, &maintenance, &t.Runs, &t.Open)
		if err != nil {
			return nil, err
		}
		if max(measured, estimated, maintenance) > math.MaxInt64/int64(time.Millisecond) {
			return nil, fmt.Errorf(
				"the total of %q is over the 292 years that a Duration holds: ask for a shorter period",
				t.Tenant,
			)
		}
		t.Measured = time.Duration(measured) * time.Millisecond
		t.Estimated = time.Duration(estimated) * time.Millisecond
		t.Maintenance = time.Duration(maintenance) * time.Millisecond
		totals = append(totals, t)
	}
	return totals, rows.Err()
}

// totalsSQL takes the period as $1 and $2, and the users' purpose as $3. COLUMNS and FILTERS are placeholders.
const totalsSQL = `
	SELECT tenant, environment, session,
		CAST(SUM(CASE WHEN purpose = $3 AND estimated = 0 THEN ms ELSE 0 END) AS BIGINT),
		CAST(SUM(CASE WHEN purpose = $3 AND estimated = 1 THEN ms ELSE 0 END) AS BIGINT),
		CAST(SUM(CASE WHEN purpose <> $3 THEN ms ELSE 0 END) AS BIGINT), COUNT(*), SUM(is_open)
	FROM (
		SELECT tenant, COLUMNS, purpose, estimated, is_open,
			CASE WHEN end_ms < $2 THEN end_ms ELSE $2 END - CASE WHEN start_ms > $1 THEN start_ms ELSE $1 END AS ms
		FROM sandbind_usage WHERE end_ms > $1 AND start_ms < $2 FILTERS
	) AS runs GROUP BY tenant, environment, session`

func (q Query) statement() (string, []any) {
	to := int64(math.MaxInt64)
	if !q.To.IsZero() {
		to = q.To.UnixMilli()
	}
	args := []any{q.From.UnixMilli(), to, string(lifecycle.RunForUser)}
	where := ""
	filters := []struct{ column, value string }{
		{"tenant", q.Tenant}, {"environment", q.Environment}, {"session", q.Session},
	}
	for _, filter := range filters {
		if filter.value != "" {
			args = append(args, filter.value)
			where += fmt.Sprintf(" AND %s = $%d", filter.column, len(args))
		}
	}
	column := func(name string, wanted bool) string {
		if wanted {
			return name
		}
		return "CAST('' AS TEXT) AS " + name
	}
	columns := column("environment", q.ByEnvironment) + ", " + column("session", q.BySession)
	return strings.NewReplacer("COLUMNS", columns, "FILTERS", where).Replace(totalsSQL), args
}
