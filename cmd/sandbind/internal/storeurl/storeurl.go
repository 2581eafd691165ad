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

// errBadParameter stands in for pgx's error, which quotes the URL.
var errBadParameter = errors.New("a parameter of the URL is not valid")

// serverLike matches a URL, even a mistyped one, and a connection string with a password.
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
	var store Store
	switch u.Scheme {
	case "postgres", "postgresql":
		store, closeStore, err = openPostgres(ctx, u, mustExist)
	case "redis", "rediss":
		store, closeStore, err = openRedis(ctx, u, mustExist)
	default:
		return nil, nil, errors.New("the store is not a path, a postgres:// URL or a redis:// URL")
	}
	if err != nil {
		if closeStore != nil {
			_ = closeStore()
		}
		return nil, nil, fmt.Errorf("%s: %w", Redacted(location), err)
	}
	return store, closeStore, nil
}

func parseURL(location string) (*url.URL, error) {
	u, err := url.Parse(location)
	if err != nil || u.Opaque != "" || mayHaveStrayPassword(u) {
		return nil, errors.New("the store's URL is not valid: percent-encode any of / ? # @ % in its password")
	}
	return u, nil
}

// mayHaveStrayPassword reports whether an unescaped password may have ended up in the path, the query or the fragment,
// where it would be printed.
func mayHaveStrayPassword(u *url.URL) bool {
	return u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@")
}

// Redacted returns a location that is safe to print.
func Redacted(location string) string {
	if IsPath(location) {
		return location
	}
	u, err := url.Parse(location)
	if err != nil || u.Host == "" || mayHaveStrayPassword(u) {
		return "(a URL)"
	}
	return redact.URL(u)
}

// removeParameter takes one of this package's own parameters out of a URL, and returns its value.
func removeParameter(u *url.URL, name string) string {
	query := u.Query()
	value := query.Get(name)
	query.Del(name)
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return value
}

func openPostgres(ctx context.Context, u *url.URL, mustExist bool) (Store, func() error, error) {
	opts := &pgstore.Options{Schema: removeParameter(u, "schema"), MustExist: mustExist}
	cfg, err := pgxpool.ParseConfig(u.String())
	if err != nil {
		return nil, nil, errBadParameter
	}
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, connectTimeout)
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), cfg)
	if err != nil {
		return nil, nil, err
	}
	closePool := func() error {
		pool.Close()
		return nil
	}
	store, err := pgstore.New(ctx, pool, opts)
	return store, closePool, err
}

func init() { logging.Disable() } // the client would log each failed dial to stderr

func openRedis(ctx context.Context, u *url.URL, mustExist bool) (Store, func() error, error) {
	prefix := removeParameter(u, "prefix")
	allowLoss := removeParameter(u, "allow_loss") == "true"
	isCluster := removeParameter(u, "cluster") == "true"
	client, err := newRedisClient(u, isCluster)
	if err != nil {
		return nil, nil, err
	}
	opts := &redisstore.Options{
		Prefix:    prefix,
		MustExist: mustExist,
		// A store that exists must open even on a server that may lose it, if only to be copied elsewhere.
		AllowLoss: allowLoss || mustExist,
		Logger:    slog.New(slog.DiscardHandler),
	}
	store, err := redisstore.New(ctx, client, opts)
	if errors.Is(err, redisstore.ErrNotDurable) {
		err = fmt.Errorf("%w (allow_loss=true in the URL)", err)
	}
	return store, client.Close, err
}

func newRedisClient(u *url.URL, isCluster bool) (redis.UniversalClient, error) {
	if isCluster {
		cfg, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, err
		}
		cfg.ContextTimeoutEnabled = true
		return redis.NewClusterClient(cfg), nil
	}
	cfg, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, err
	}
	cfg.ContextTimeoutEnabled = true
	return redis.NewClient(cfg), nil
}
