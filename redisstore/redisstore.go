// Package redisstore keeps bindings in Redis or Redis Cluster.
//
// The records are the only list of sandboxes that cost money and hold users' files, so the server must be set
// up as a database, not a cache: appendonly yes, appendfsync always, and maxmemory-policy noeviction.
// Replication is asynchronous, so a failover can still lose the last writes; reconcile after one.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/sandbind/sandbind/internal/storekit"
)

// Options adjusts [New]. A nil *Options is the zero value.
type Options struct {
	// Prefix starts every key, and has no braces. The default is "sandbind:".
	Prefix string
	// MustExist makes New write nothing. It fails with [fs.ErrNotExist] if there is no store under the prefix.
	MustExist bool
	// AllowLoss accepts a server that has no append-only file, or may evict the store's keys, as for a test. Such a
	// server forgets sandboxes at a restart, or when it is full.
	AllowLoss bool
	// Logger gets the warnings of [Store.Check] at the start. The default is slog.Default.
	Logger *slog.Logger
}

// Store is a binding.Store on Redis. Make one with [New].
type Store struct {
	client redis.UniversalClient
	prefix string
	codec  *storekit.Codec
}

const layoutVersion = 1

// New returns the store under a prefix. The client stays the caller's to close. One that reads from replicas,
// has client-side caching, or is a Ring, is refused, since it could miss an acknowledged write. Set
// ContextTimeoutEnabled on it, or a call that is under way outlasts its context's deadline.
func New(ctx context.Context, client redis.UniversalClient, opts *Options) (*Store, error) {
	opts = cmp.Or(opts, &Options{})
	s := &Store{client: client, prefix: cmp.Or(opts.Prefix, "sandbind:"), codec: new(storekit.Codec)}
	if err := s.checkServer(ctx, opts); err != nil {
		return nil, wrap(err)
	}
	if err := s.open(ctx, opts.MustExist); err != nil {
		return nil, wrap(err)
	}
	return s, nil
}

func (s *Store) checkServer(ctx context.Context, opts *Options) error {
	if s.client == nil || strings.ContainsAny(s.prefix, "{}") {
		return errors.New("the client is nil, or the Prefix has a brace")
	}
	if err := checkClient(ctx, s.client); err != nil {
		return err
	}
	found, _ := s.findRisks(ctx) // hosted servers often hide their settings
	if len(found.severe) > 0 && !opts.AllowLoss {
		problems := strings.Join(found.severe, "; ")
		return fmt.Errorf("%w: %s; mend that, or set Options.AllowLoss", ErrNotDurable, problems)
	}
	for _, warning := range union(found.severe, found.minor) {
		cmp.Or(opts.Logger, slog.Default()).Warn("redisstore: " + warning)
	}
	return nil
}

func (s *Store) open(ctx context.Context, mustExist bool) error {
	name := s.prefix + "{meta}:version"
	version, err := s.client.Get(ctx, name).Int()
	// It writes only if the key is missing, since a full server refuses any write.
	if errors.Is(err, redis.Nil) && !mustExist {
		err = s.client.SetNX(ctx, name, layoutVersion, 0).Err()
		if err == nil {
			version, err = s.client.Get(ctx, name).Int()
		}
	}
	if errors.Is(err, redis.Nil) {
		return fmt.Errorf("there is no sandbind store under the prefix %q: %w", s.prefix, fs.ErrNotExist)
	}
	return cmp.Or(err, storekit.CheckSchema(version, layoutVersion))
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redisstore: %w", err)
}
