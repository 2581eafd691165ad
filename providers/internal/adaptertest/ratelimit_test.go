package adaptertest

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/ratelimit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/internal/emulator"
)

func TestAdaptersWaitOutTheEmulatorsRateLimits(t *testing.T) {
	t.Parallel()
	onBoth(t, habits{rateLimit: 2, unchecked: true}, func(t *testing.T, s *service) {
		var told atomic.Int64
		ctx := ratelimit.WithListener(t.Context(), func(wait time.Duration) { told.Store(int64(wait)) })
		for i := 0; i < 100 && told.Load() == 0; i++ {
			for _, err := range s.provider.List(ctx, nil) {
				OK(t, err)
			}
		}
		Equal(t, "the wait that the listener heard of", time.Duration(told.Load()), time.Second)
	})
}

// controlPlane is as much of E2B as a sweep and its users need. It has no socket, so it runs on fake time.
type controlPlane struct {
	mux     *http.ServeMux
	latency time.Duration

	mu                      sync.Mutex
	allow                   func() bool
	sandboxes               map[string]emulator.Object
	served, refused, pauses int
}

func newControlPlane() *controlPlane {
	c := &controlPlane{
		mux:       http.NewServeMux(),
		sandboxes: map[string]emulator.Object{},
		allow:     func() bool { return true },
	}
	c.mux.HandleFunc("GET /teams/", func(w http.ResponseWriter, _ *http.Request) {
		emulator.JSON(w, http.StatusOK, emulator.Object{})
	})
	c.mux.HandleFunc("POST /v2/sandboxes", func(w http.ResponseWriter, r *http.Request) {
		var box emulator.Object
		_ = json.NewDecoder(r.Body).Decode(&box) // its metadata is all that matters
		id := fmt.Sprint("i", len(c.sandboxes))
		box["sandboxID"], box["state"], c.sandboxes[id] = id, "running", box
		emulator.JSON(w, http.StatusCreated, box)
	})
	for route, state := range map[string]string{
		"GET /sandboxes/{id}": "", "POST /sandboxes/{id}/refreshes": "", "POST /v2/sandboxes/{id}/connect": "running", "POST /sandboxes/{id}/pause": "paused",
	} {
		c.mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			box := c.sandboxes[r.PathValue("id")]
			if state == "paused" && box["pausedOnce"] == nil &&
				box["metadata"].(map[string]any)["annotation.sandbind-tenant"] == "idle" {
				box["pausedOnce"] = true
				c.pauses++
			}
			if state != "" {
				box["state"] = state
			}
			emulator.JSON(w, http.StatusOK, box)
		})
	}
	return c
}

func (c *controlPlane) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(c.latency)
	c.mu.Lock()
	defer c.mu.Unlock()
	w := httptest.NewRecorder()
	switch {
	case r.Header.Get("E2b-Sandbox-Id") != "":
		emulator.JSON(w, http.StatusOK, emulator.Object{"entry": emulator.Object{"path": "/home/user"}})
	case c.allow():
		c.served++
		c.mux.ServeHTTP(w, r)
	default:
		c.refused++
		w.Header().Set("Retry-After", "1")
		emulator.JSON(w, http.StatusTooManyRequests, emulator.Object{"code": 429, "message": "Rate limit exceeded"})
	}
	return w.Result(), nil
}

const callsPerSecond = 10

// limiters are the two common ways to count calls.
var limiters = map[string]func() func() bool{
	"bucket": func() func() bool {
		var l ratelimit.Limiter
		return func() bool { return l.Allow("team", callsPerSecond, time.Now()) }
	},
	"window": func() func() bool {
		var second int64
		var calls int
		return func() bool {
			if now := time.Now().Unix(); now != second {
				second, calls = now, 0
			}
			calls++
			return calls <= callsPerSecond
		}
	},
}

func TestSweepKeepsToARateLimitAndLeavesRoomForUsers(t *testing.T) {
	Slow(t)
	for name, limiter := range limiters {
		for _, managers := range []int{1, 4} {
			for _, latency := range []time.Duration{0, 200 * time.Millisecond} {
				t.Run(fmt.Sprint(name, "/", managers, "/", latency), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						sweepUnderALimit(t, Scale(1000, 5000), managers, latency, limiter())
					})
				})
			}
		}
	}
}

func sweepUnderALimit(t *testing.T, idle, count int, latency time.Duration, allow func() bool) {
	ctx, store, plane := t.Context(), memstore.New(), newControlPlane()
	managers := make([]*lifecycle.Manager, count)
	for i := range managers {
		p := Must(
			e2b.New(
				e2b.Config{
					APIKey:     "key",
					Logger:     slog.New(slog.DiscardHandler),
					TeamID:     otherAccount,
					APIURL:     "http://plane.test",
					SandboxURL: "http://plane.test",
					HTTPClient: &http.Client{Transport: plane},
				},
			),
		)(t)
		managers[i] = Must(lifecycle.New(ctx, store, lifecycle.Config{
			Namespace:    "test",
			Logger:       slog.New(slog.DiscardHandler),
			Environments: []lifecycle.Environment{{Name: "main", Provider: p}},
		}))(t)
		defer managers[i].Close(context.Background())
	}
	for i := range idle {
		Must(managers[0].Acquire(ctx, binding.Key{Tenant: "idle", Session: fmt.Sprint(i)}))(t).Release()
	}
	time.Sleep(15*time.Minute + 2*time.Second)
	plane.mu.Lock()
	plane.allow, plane.latency, plane.served = allow, latency, 0
	plane.mu.Unlock()
	began := time.Now()
	for _, m := range managers {
		go m.Run(ctx)
	}

	// A new user comes every five seconds on average, and makes four calls.
	random := rand.New(rand.NewPCG(1, 2))
	var users sync.WaitGroup
	var acquires, failures atomic.Int64
	for left := idle; left > 0 && time.Since(began) < 3*time.Hour; {
		time.Sleep(time.Duration(random.Int64N(int64(10 * time.Second))))
		m := managers[random.IntN(count)]
		key := binding.Key{Tenant: "user", Session: fmt.Sprint(acquires.Add(1))}
		users.Go(func() {
			lease, err := m.Acquire(ctx, key)
			lease.Release()
			if err != nil {
				failures.Add(1)
			}
		})
		plane.mu.Lock()
		left = idle - plane.pauses
		plane.mu.Unlock()
	}
	// A suspend takes three calls, and the users' calls count against the same limit.
	ratio := time.Since(began).Seconds() / (float64(3*int64(idle)+4*acquires.Load()) / callsPerSecond)
	users.Wait()
	plane.mu.Lock()
	defer plane.mu.Unlock()
	t.Logf(
		"%.2f times the least possible time; %d of %d acquires failed; %d calls refused, %d served",
		ratio,
		failures.Load(),
		acquires.Load(),
		plane.refused,
		plane.served,
	)
	// The small run has too few users to measure one in a hundred.
	if ratio > 1.5 || failures.Load() > acquires.Load()/int64(Scale(10, 100)) {
		t.Fail()
	}
}
