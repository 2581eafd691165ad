// Package storeurl opens any of the bundled stores by its location, for the CLI.
package storeurl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/redact"
	"github.com/sandbind/sandbind/pgstore"
	"github.com/sandbind/sandbind/redisstore"
	"github.com/sandbind/sandbind/sqlitestore"
)

// Store is an open store.
type Store interface {
	binding.Store
	// Check returns what is wrong with the file, or with the server's settings.
	Check(ctx context.Context) ([]string, error)
}

const connectTimeout = 10 * time.Second

var serverLike = regexp.MustCompile(`://|^(?i)(postgres(ql)?|rediss?):|(^|\s)password=`)

// IsPath reports whether a location is a SQLite file's.
func IsPath(location string) bool { return !serverLike.MatchString(location) }

// Open opens a SQLite path, a postgres:// URL, which may have a parameter schema, or a redis:// URL, which
// may have prefix, cluster=true and allow_loss=true. No error holds the URL's password.
func Open(ctx context.Context, location string, mustExist bool) (_ Store, closeStore func() error, _ error) {
	if IsPath(location) {
		store, err := sqlitestore.Open(ctx, location, &sqlitestore.Options{MustExist: mustExist})
		if err != nil {
			return nil, nil, err
		}
		return store, store.Close, nil
	}
	u, err := parseURL(location)
	if err != nil {
		return nil, nil, err
	}
	open := map[string]func(context.Context, *url.URL, bool) (Store, func() error, error){
		"postgres": openPostgres, "postgresql": openPostgres, "redis": openRedis, "rediss": openRedis,
	}[u.Scheme]
	if open == nil {
		return nil, nil, errors.New("the store is not a path, a postgres:// URL or a redis:// URL")
	}
	store, closeStore, err := open(ctx, u, mustExist)
	if err != nil {
		if closeStore != nil {
			_ = closeStore()
		}
		return nil, nil, fmt.Errorf("%s: %w", Redacted(location), err)
	}
	return store, closeStore, nil
}

func parseURL(location string) (*url.URL, error) {
	// An unescaped password can spill into the path, the query or the fragment, where it would be printed.
	u, err := url.Parse(location)
	if err != nil || u.Opaque != "" || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, errors.New("the store's URL is not valid: percent-encode any of / ? # @ % in its password")
	}
	return u, nil
}

// Redacted returns a location that is safe to print.
func Redacted(location string) string {
	if IsPath(location) {
		return location
	}
	u, err := url.Parse(location)
	if err != nil || u.Host == "" || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return "(a URL)"
	}
	return redact.URL(u)
}

// take removes one of this package's own parameters from a URL.
func take(u *url.URL, name string) string {
	query := u.Query()
	defer func() {
		query.Del(name)
		u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	}()
	return query.Get(name)
}

func openPostgres(ctx context.Context, u *url.URL, mustExist bool) (Store, func() error, error) {
	opts := &pgstore.Options{Schema: take(u, "schema"), MustExist: mustExist}
	cfg, err := pgxpool.ParseConfig(u.String())
	if err != nil { // its text quotes the URL
		return nil, nil, errors.New("a parameter of the URL is not valid")
	}
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, connectTimeout)
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg)
	if err != nil {
		return nil, nil, err
	}
	store, err := pgstore.New(ctx, pool, opts)
	return store, func() error {
		pool.Close()
		return nil
	}, err
}

func init() { logging.Disable() } // the client would log each failed dial to stderr

func openRedis(ctx context.Context, u *url.URL, mustExist bool) (Store, func() error, error) {
	opts := &redisstore.Options{Prefix: take(u, "prefix"), MustExist: mustExist, Logger: slog.New(slog.DiscardHandler)}
	// A store that is there already must stay within reach, if only to be copied elsewhere.
	opts.AllowLoss = take(u, "allow_loss") == "true" || mustExist
	var client redis.UniversalClient
	if take(u, "cluster") == "true" {
		cfg, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, nil, err
		}
		cfg.ContextTimeoutEnabled = true
		client = redis.NewClusterClient(cfg)
	} else {
		cfg, err := redis.ParseURL(u.String())
		if err != nil {
			return nil, nil, err
		}
		cfg.ContextTimeoutEnabled = true
		client = redis.NewClient(cfg)
	}
	store, err := redisstore.New(ctx, client, opts)
	if errors.Is(err, redisstore.ErrNotDurable) {
		err = fmt.Errorf("%w (allow_loss=true in the URL)", err)
	}
	return store, client.Close, err
}
