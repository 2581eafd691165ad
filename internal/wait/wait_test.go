package wait_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/wait"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		OK(t, wait.Sleep(ctx, time.Second))
		Is(t, wait.Sleep(ctx, time.Hour), context.DeadlineExceeded)
	})
}

func TestBackOffDoublesUpToItsLimit(t *testing.T) {
	for attempt, want := range map[int]time.Duration{0: time.Second, 1: time.Second, 3: 4 * time.Second, 7: time.Minute, 1 << 30: time.Minute} {
		Equal(t, "the pause", wait.BackOff(time.Second, time.Minute, attempt), want)
	}
}
