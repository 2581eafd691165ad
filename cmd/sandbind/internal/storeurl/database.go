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

// OpenDatabase opens, to be read, a SQLite file that exists or a postgres:// URL. The URL's schema, if it has one, is
// searched first.
func OpenDatabase(location string) (*sql.DB, error) {
	if IsPath(location) {
		abs, err := filepath.Abs(location)
		if err == nil {
			_, err = os.Stat(abs)
		}
		if err != nil {
			return nil, err
		}
		path := "/" + strings.TrimPrefix(filepath.ToSlash(abs), "/")
		return sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=rw&_pragma=busy_timeout(5000)&_pragma=query_only(1)"}).String())
	}
	u, err := parseURL(location)
	if err != nil {
		return nil, err
	}
	if u.Scheme != "postgres" && u.Scheme != "postgresql" {
		return nil, errors.New("it is neither a SQLite path nor a postgres:// URL")
	}
	schema := take(u, "schema")
	cfg, err := pgx.ParseConfig(u.String())
	if err != nil { // its text quotes the URL
		return nil, errors.New("a parameter of the URL is not valid")
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, connectTimeout)
	if schema != "" {
		cfg.RuntimeParams["search_path"] = pgx.Identifier{schema}.Sanitize() + `, "$user", public`
	}
	return stdlib.OpenDB(*cfg), nil
}
