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
	// severe ones lose records in normal use, and minor ones only the last writes before a power cut.
	severe, minor []string
}

// Check returns a warning for each setting, on any primary, under which an acknowledged write can be lost.
// Where the server hides CONFIG GET it returns that error, beside the warnings that INFO gives grounds for.
func (s *Store) Check(ctx context.Context) (warnings []string, err error) {
	found, err := s.findRisks(ctx)
	return union(found.severe, found.minor), wrap(err)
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
		all.severe = union(all.severe, found.severe)
		all.minor = union(all.minor, found.minor)
		return err
	})
	return all, err
}

// union returns the warnings of both lists, sorted and without repeats.
func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// risksOf reads one server's settings. configErr is set if it refuses CONFIG GET.
func risksOf(ctx context.Context, node redis.Cmdable) (found risks, configErr error) {
	// setting falls back to a field of INFO, if a section is given.
	setting := func(name, section, field string) string {
		config, err := node.ConfigGet(ctx, name).Result()
		configErr = cmp.Or(configErr, err)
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
		found.severe = append(found.severe, "appendonly is no, not yes, so a restart can lose records")
	}
	if got := setting("appendfsync", "", ""); got != "" && got != "always" {
		warning := "appendfsync is " + got + ", not always, so a power cut can lose the last writes"
		found.minor = append(found.minor, warning)
	}
	if got := setting("maxmemory-policy", "memory", "maxmemory_policy"); mayEvictRecords(got) {
		found.severe = append(found.severe, "maxmemory-policy is "+got+", not noeviction, so records may be evicted")
	}
	return found, configErr
}

// mayEvictRecords is false for the volatile policies too: they take only keys that expire, and none of ours does.
func mayEvictRecords(policy string) bool {
	return policy != "" && policy != "noeviction" && !strings.HasPrefix(policy, "volatile-")
}
