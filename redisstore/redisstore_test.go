//go:build unix

package redisstore_test

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/conformance"
	"github.com/sandbind/sandbind/internal/random"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/redisstore"
)

func testStore(t *testing.T, connect func() redis.UniversalClient) {
	conformance.TestStore(t, conformance.StoreHarness{
		Abilities: conformance.Reopen | conformance.Plant,
		New: func(t *testing.T) conformance.StoreFixture {
			opts := &redisstore.Options{Prefix: "sandbind-test-" + random.Hex(4) + ":"}
			first, second, third := connect(), connect(), connect()
			t.Cleanup(func() {
				ctx := context.Background()
				for _, key := range third.Keys(ctx, opts.Prefix+"*").Val() {
					third.Del(ctx, key)
				}
				_ = errors.Join(first.Close(), second.Close(), third.Close())
			})
			store := Must(redisstore.New(t.Context(), first, opts))(t)
			return conformance.StoreFixture{
				Store: store, Second: Must(redisstore.New(t.Context(), second, opts))(t), Plant: store.Plant,
				Reopen: func(ctx context.Context) (binding.Store, error) {
					_ = errors.Join(first.Close(), second.Close())
					return redisstore.New(ctx, third, opts)
				},
			}
		},
	})
}

func TestConformance(t *testing.T) {
	url := testservers.RedisURL(t)
	testStore(t, func() redis.UniversalClient { return redis.NewClient(Must(redis.ParseURL(url))(t)) })
}

func TestConformanceOnACluster(t *testing.T) {
	addrs := testservers.RedisCluster(t)
	testStore(t, func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, Password: testservers.Password})
	})
	replicas := redis.NewClusterClient(
		&redis.ClusterOptions{Addrs: addrs, Password: testservers.Password, RouteRandomly: true},
	)
	defer replicas.Close()
	Mentions(t, Err(redisstore.New(t.Context(), replicas, nil)), "replicas")
}

func TestOpening(t *testing.T) {
	ctx := t.Context()
	server := testservers.Redis(t, "--appendonly", "no", "--maxmemory-policy", "allkeys-lru")
	client := redis.NewClient(Must(redis.ParseURL(server.URL))(t))
	stranger := redis.NewClient(&redis.Options{Addr: server.Addr(), Password: "wrong"})
	defer client.Close()
	defer stranger.Close()
	Mentions(t, Err(redisstore.New(ctx, stranger, nil)), "WRONGPASS")
	refused := Err(redisstore.New(ctx, client, nil))
	Is(t, refused, redisstore.ErrNotDurable)
	Mentions(t, refused, "appendonly is no", "allkeys-lru", "AllowLoss")
	Is(t, Err(redisstore.New(ctx, client, &redisstore.Options{MustExist: true, AllowLoss: true})), fs.ErrNotExist)
	Mentions(t, Err(redisstore.New(ctx, client, &redisstore.Options{Prefix: "{app}"})), "brace")

	var log strings.Builder
	opts := &redisstore.Options{AllowLoss: true, Logger: slog.New(slog.NewTextHandler(&log, nil))}
	store := Must(redisstore.New(ctx, client, opts))(t)
	Contains(t, log.String(), "appendonly is no", "allkeys-lru")
	OK(t, store.Put(ctx, Record(binding.Key{Tenant: "a", Session: "b"}), ""))
	Contains(t, client.Info(ctx, "keyspace").Val(), "keys=4,expires=0")

	OK(t, client.Set(ctx, "sandbind:{meta}:version", 99, 0).Err())
	Mentions(t, Err(redisstore.New(ctx, client, &redisstore.Options{AllowLoss: true})), "version 99", "upgrade")
}

func TestServerThatHidesItsSettingsOrIsFull(t *testing.T) {
	open := func(settings ...string) (*redis.Client, string) {
		client := redis.NewClient(Must(redis.ParseURL(testservers.Redis(t, settings...).URL))(t))
		t.Cleanup(func() { _ = client.Close() })
		var log strings.Builder
		opts := &redisstore.Options{AllowLoss: true, Logger: slog.New(slog.NewTextHandler(&log, nil))}
		Must(redisstore.New(t.Context(), client, opts))(t)
		return client, log.String()
	}
	hiding, log := open(
		"--rename-command",
		"CONFIG",
		"HIDDEN",
		"--appendonly",
		"no",
		"--maxmemory-policy",
		"allkeys-lru",
	)
	Contains(t, log, "appendonly is no", "allkeys-lru")
	Is(t, Err(redisstore.New(t.Context(), hiding, nil)), redisstore.ErrNotDurable)

	client, log := open("--maxmemory-policy", "volatile-lru")
	Equal(t, "warnings", log, "")
	OK(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	store := Must(redisstore.New(t.Context(), client, nil))(t)
	Mentions(t, store.Put(t.Context(), Record(binding.Key{Tenant: "a", Session: "b"}), ""), "OOM")
}

func TestAClientThatCouldReadStaleRecordsIsRefused(t *testing.T) {
	ctx, primary := t.Context(), testservers.Redis(t)
	open := func(client redis.UniversalClient) error {
		defer client.Close()
		return Err(redisstore.New(ctx, client, nil))
	}
	OK(t, open(redis.NewClient(Must(redis.ParseURL(primary.URL))(t))))

	for _, cache := range []func(*redis.Options){
		func(o *redis.Options) { o.ClientSideCacheConfig = &redis.ClientSideCacheConfig{} },
		func(o *redis.Options) { o.ClientSideCache = redis.NewLocalCache(redis.CacheConfig{}) },
	} {
		options := Must(redis.ParseURL(primary.URL))(t)
		cache(options)
		Mentions(t, open(redis.NewClient(options)), "client-side caching")
	}
	cluster := &redis.ClusterOptions{
		Addrs:                 []string{primary.Addr()},
		ClientSideCacheConfig: &redis.ClientSideCacheConfig{},
	}
	Mentions(t, open(redis.NewClusterClient(cluster)), "client-side caching")

	// A Sentinel client with ReplicaOnly differs from others only in the server that it dials.
	host, port, _ := strings.Cut(primary.Addr(), ":")
	replica := testservers.Redis(t, "--replicaof", host, port, "--masterauth", testservers.Password)
	Mentions(t, open(redis.NewClient(Must(redis.ParseURL(replica.URL))(t))), "replicas")
}
