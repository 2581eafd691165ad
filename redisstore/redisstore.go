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
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/sandbind/sandbind/internal/storekit"
)

// Options adjusts [New]. A nil *Options is the zero value.
type Options struct {
	// Prefix starts every key, and has no braces. The default is "sandbind:".
	Prefix string
	// MustExist makes New write nothing. It fails with [fs.ErrNotExist] if there is no store under the prefix.
	MustExist bool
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
	if err := s.open(ctx, opts.MustExist); err != nil {
		return nil, wrap(err)
	}
	warnings, _ := s.Check(ctx) // hosted servers often hide their settings
	for _, warning := range warnings {
		cmp.Or(opts.Logger, slog.Default()).Warn("redisstore: " + warning)
	}
	return s, nil
}

func (s *Store) open(ctx context.Context, mustExist bool) error {
	if s.client == nil || strings.ContainsAny(s.prefix, "{}") {
		return errors.New("the client is nil, or the Prefix has a brace")
	}
	if err := checkClient(ctx, s.client); err != nil {
		return err
	}
	name := s.prefix + "{meta}:version"
	version, err := s.client.Get(ctx, name).Int()
	if errors.Is(err, redis.Nil) && !mustExist { // and only then, since a full server refuses any write
		if err = s.client.SetNX(ctx, name, layoutVersion, 0).Err(); err == nil {
			version, err = s.client.Get(ctx, name).Int()
		}
	}
	if errors.Is(err, redis.Nil) {
		return fmt.Errorf("there is no sandbind store under the prefix %q: %w", s.prefix, fs.ErrNotExist)
	}
	return cmp.Or(err, storekit.CheckSchema(version, layoutVersion))
}

// Check returns a warning for each setting, on any primary, under which an acknowledged write can be lost.
// Where the server hides CONFIG GET it returns that error, beside the warnings that INFO gives grounds for.
func (s *Store) Check(ctx context.Context) (warnings []string, err error) {
	var mu sync.Mutex
	check := func(ctx context.Context, node redis.Cmdable) error {
		found, err := checkNode(ctx, node)
		mu.Lock()
		defer mu.Unlock()
		warnings = append(warnings, found...)
		return err
	}
	if cluster, ok := s.client.(*redis.ClusterClient); ok {
		err = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return check(ctx, node) })
	} else {
		err = check(ctx, s.client)
	}
	slices.Sort(warnings)
	return slices.Compact(warnings), wrap(err)
}

func checkNode(ctx context.Context, node redis.Cmdable) (warnings []string, hidden error) {
	setting := func(name, section, field string) string {
		config, err := node.ConfigGet(ctx, name).Result()
		if hidden = cmp.Or(hidden, err); err == nil || section == "" {
			return config[name]
		}
		for line := range strings.Lines(node.Info(ctx, section).Val()) {
			if value, ok := strings.CutPrefix(line, field+":"); ok {
				return strings.TrimSpace(value)
			}
		}
		return ""
	}
	if got := setting("appendonly", "persistence", "aof_enabled"); got == "no" || got == "0" {
		warnings = append(warnings, "appendonly is no, not yes, so a restart can lose records")
	}
	if got := setting("appendfsync", "", ""); got != "" && got != "always" {
		warnings = append(warnings, "appendfsync is "+got+", not always, so a power cut can lose the last writes")
	}
	// The volatile policies take only keys that expire, and none of ours does.
	if got := setting("maxmemory-policy", "memory", "maxmemory_policy"); got != "" && got != "noeviction" && !strings.HasPrefix(got, "volatile-") {
		warnings = append(warnings, "maxmemory-policy is "+got+", not noeviction, so records may be evicted")
	}
	return warnings, hidden
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redisstore: %w", err)
}
