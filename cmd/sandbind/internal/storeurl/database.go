package storeurl

import (
	"cmp"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// OpenDatabase opens a SQLite file that exists, or a postgres:// URL, for reading. The URL's schema, if it has one, is
// searched first.
func OpenDatabase(location string) (*sql.DB, error) {
	if IsPath(location) {
		return openSQLiteDatabase(location)
	}
	return openPostgresDatabase(location)
}

func openSQLiteDatabase(name string) (*sql.DB, error) {
	abs, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(abs); err != nil {
		return nil, err
	}
	source := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(abs), "/"),
		RawQuery: "mode=rw&_pragma=busy_timeout(5000)&_pragma=query_only(1)",
	}
	return sql.Open("sqlite", source.String())
}

func openPostgresDatabase(location string) (*sql.DB, error) {
	u, err := parseURL(location)
	if err != nil {
		return nil, err
	}
	if u.Scheme != "postgres" && u.Scheme != "postgresql" {
		return nil, errors.New("it is neither a SQLite path nor a postgres:// URL")
	}
	schema := removeParameter(u, "schema")
	cfg, err := pgx.ParseConfig(u.String())
	if err != nil {
		return nil, errBadParameter
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, connectTimeout)
	if schema != "" {
		cfg.RuntimeParams["search_path"] = pgx.Identifier{schema}.Sanitize() + `, "$user", public`
	}
	return stdlib.OpenDB(*cfg), nil
}
