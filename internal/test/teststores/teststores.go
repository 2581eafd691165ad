// Package teststores opens the bundled durable stores, for tests and benchmarks that run on all of them.
package teststores

import (
	"context"
	"log/slog"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/pgstore"
	"github.com/sandbind/sandbind/redisstore"
	"github.com/sandbind/sandbind/sqlitestore"
)

// Open opens a SQLite path or a test server's URL. The URL may end in "#name", for a schema or a prefix.
func Open(ctx context.Context, location string) (_ binding.Store, closeStore func() error, _ error) {
	switch url, name, _ := strings.Cut(location, "#"); {
	case strings.HasPrefix(url, "postgres://"):
		pool, err := pgxpool.New(context.WithoutCancel(ctx), url)
		if err != nil {
			return nil, nil, err
		}
		store, err := pgstore.New(ctx, pool, &pgstore.Options{Schema: name})
		closePool := func() error {
			pool.Close()
			return nil
		}
		return store, closePool, err
	case strings.HasPrefix(url, "redis://"):
		options, err := redis.ParseURL(url)
		if err != nil {
			return nil, nil, err
		}
		client := redis.NewClient(options)
		storeOptions := &redisstore.Options{Prefix: name, Logger: slog.New(slog.DiscardHandler)}
		store, err := redisstore.New(ctx, client, storeOptions)
		return store, client.Close, err
	}
	store, err := sqlitestore.Open(ctx, location, nil)
	return store, store.Close, err
}
