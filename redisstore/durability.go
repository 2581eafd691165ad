package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// ErrNotDurable is the error of [New] for a server that is set up as a cache.
var ErrNotDurable = errors.New("the server does not keep its data")

// risks describes the settings under which an acknowledged write can be lost.
type risks struct {
	// grave ones lose records in normal use, and slight ones only the last writes before a power cut.
	grave, slight []string
}

func (r risks) all() []string {
	return slices.Sorted(slices.Values(slices.Concat(r.grave, r.slight)))
}

// Check returns a warning for each setting, on any primary, under which an acknowledged write can be lost.
// Where the server hides CONFIG GET it returns that error, beside the warnings that INFO gives grounds for.
func (s *Store) Check(ctx context.Context) (warnings []string, err error) {
	found, err := s.findRisks(ctx)
	return found.all(), wrap(err)
}

func (s *Store) findRisks(ctx context.Context) (risks, error) {
	cluster, ok := s.client.(*redis.ClusterClient)
	if !ok {
		return risksOf(ctx, s.client)
	}
	var mu sync.Mutex
	var all risks
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
		found, err := risksOf(ctx, node)
		mu.Lock()
		defer mu.Unlock()
		all.grave = union(all.grave, found.grave)
		all.slight = union(all.slight, found.slight)
		return err
	})
	return all, err
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func risksOf(ctx context.Context, node redis.Cmdable) (found risks, hidden error) {
	setting := func(name, section, field string) string {
		config, err := node.ConfigGet(ctx, name).Result()
		hidden = cmp.Or(hidden, err)
		if err == nil || section == "" {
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
		found.grave = append(found.grave, "appendonly is no, not yes, so a restart can lose records")
	}
	if got := setting("appendfsync", "", ""); got != "" && got != "always" {
		found.slight = append(found.slight, "appendfsync is "+got+", not always, so a power cut can lose the last writes")
	}
	// The volatile policies take only keys that expire, and none of ours does.
	if got := setting("maxmemory-policy", "memory", "maxmemory_policy"); got != "" && got != "noeviction" && !strings.HasPrefix(got, "volatile-") {
		found.grave = append(found.grave, "maxmemory-policy is "+got+", not noeviction, so records may be evicted")
	}
	return found, hidden
}
