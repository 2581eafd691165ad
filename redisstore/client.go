package redisstore

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
)

var (
	errRing     = errors.New("the client is a Ring, which moves keys when a server is down")
	errReplicas = errors.New("the client reads from replicas, so it could miss the latest writes")
	errCache    = errors.New("the client has client-side caching, so it could miss the latest writes: use one without")
)

// checkClient refuses a client whose reads could miss an acknowledged write.
func checkClient(ctx context.Context, client redis.UniversalClient) error {
	switch client := client.(type) {
	case *redis.Ring:
		return errRing
	case interface{ Options() *redis.ClusterOptions }:
		if client.Options().ReadOnly {
			return errReplicas
		}
		if client.Options().ClientSideCacheConfig != nil {
			return errCache
		}
		return nil
	case interface{ Options() *redis.Options }:
		if client.Options().ClientSideCacheConfig != nil || client.Options().ClientSideCache != nil {
			return errCache
		}
	}
	// A Sentinel client does not show its ReplicaOnly, so the server is asked. One that hides INFO passes.
	if strings.Contains(client.Info(ctx, "replication").Val(), "role:slave") {
		return errReplicas
	}
	return nil
}
