//go:build unix

package storeurl_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sandbind/sandbind/cmd/sandbind/internal/storeurl"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testservers"
)

// A client that ignored the deadline would wait the pause out, and succeed.
func TestRedisCallEndsAtItsDeadline(t *testing.T) {
	url := testservers.Redis(t).URL
	store, closeStore, err := storeurl.Open(t.Context(), url, false)
	OK(t, err)
	defer func() { OK(t, closeStore()) }()
	operator := redis.NewClient(Must(redis.ParseURL(url))(t))
	defer operator.Close()
	OK(t, operator.ClientPause(t.Context(), 2500*time.Millisecond).Err())
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	Is(t, Err(store.Setting(ctx, "any")), context.DeadlineExceeded)
}
