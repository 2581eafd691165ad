package conformance

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// Ability is a set of optional things that a harness declares it can do. The cases that need an ability
// run only if it is declared, and then fail if it is missing, so that none is lost unnoticed.
type Ability uint

// The abilities. Each from Reopen to LoseReply, but Suspend and Shell, goes with the fixture's field of the same name.
const (
	Reopen Ability = 1 << iota
	Plant
	// Suspend means that the provider can suspend. Without it, Suspend must return errors.ErrUnsupported.
	Suspend
	// Shell means that commands are real, with /bin/sh and the POSIX utilities.
	Shell
	OtherAccount
	Unauthorized
	Unreachable
	OverCapacity
	LoseReply
	// Strict adds the cases for all else that [providers.Sandbox] says: of streams, children, grace periods, links,
	// permissions, and the caller's own failures. With Shell they need setsid, timeout and mkfifo in the sandbox.
	Strict
	// Lasting means that a process can outlast its command, as toolkit/process needs: through [providers.Detacher], or
	// else with setsid and a /var/tmp of the sandbox's own.
	Lasting
	// ServesPorts means that the sandbox has [providers.PortDialer] or [providers.Ports]. Its case needs Lasting, and
	// python3 in the sandbox.
	ServesPorts
	// ClosesNetwork means that the zero [providers.Network] gives no direct network, and that the sandbox has
	// [providers.NetworkCloser]. Its cases need Shell, and Linux in the sandbox.
	ClosesNetwork
)

// supplied is an ability that needs a field of the fixture.
type supplied struct {
	ability Ability
	name    string
	present bool
}

func checkDeclared(declared Ability, fields ...supplied) error {
	for _, field := range fields {
		switch has := declared&field.ability != 0; {
		case has && !field.present:
			return fmt.Errorf("the harness declares %s, and the fixture's %[1]s is nil", field.name)
		case !has && field.present:
			return fmt.Errorf("the fixture has %s, and the harness does not declare it", field.name)
		}
	}
	return nil
}

// testCase checks one rule. C is what it runs on.
type testCase[C any] struct {
	name  string
	rule  string
	why   string
	needs Ability
	run   func(C)
}

// runAll makes a subtest of each case that the declared abilities allow.
func runAll[C any](t *testing.T, declared Ability, cases []testCase[C], try func(*testing.T, testCase[C]) []string) {
	t.Helper()
	for _, tc := range cases {
		if tc.needs&^declared != 0 {
			t.Logf("%s is not checked: it needs an ability that the harness does not declare", tc.name)
			continue
		}
		t.Run(tc.name, func(t *testing.T) {
			if failures := try(t, tc); len(failures) > 0 {
				t.Errorf("\nRule: %s\nWhy:  %s\nSeen: %s", tc.rule, tc.why, strings.Join(failures, "\n      "))
			}
		})
	}
}

// check collects the failures of one case. Its methods end the goroutine that they fail on.
type check struct {
	ctx    context.Context
	cancel context.CancelFunc
	// lagTimeout is how long to wait for something that is allowed to lag.
	lagTimeout time.Duration

	mu       sync.Mutex
	failures []string
}

// within runs a case for at most the time limit, and returns its failures.
func within(limit time.Duration, body func(*check)) []string {
	c := &check{lagTimeout: limit / 4}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	defer c.cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		c.guard(func() { body(c) })
	}()
	select {
	case <-done:
	case <-time.After(limit):
		c.note(fmt.Sprintf("the case did not finish in %v: look for a deadlock, or raise the harness's Timeout", limit))
		select {
		case <-done:
		case <-time.After(c.lagTimeout):
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failures
}

func (c *check) guard(body func()) {
	defer func() {
		if r := recover(); r != nil {
			c.note(fmt.Sprintf("panic: %v\n%s", r, debug.Stack()))
		}
	}()
	body()
}

// note keeps the first failure and ends the case's context. Later failures follow from that, and are dropped.
func (c *check) note(failure string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() == nil {
		c.failures = append(c.failures, failure)
	}
	c.cancel()
}

func (c *check) failf(format string, args ...any) {
	c.note(fmt.Sprintf(format, args...))
	runtime.Goexit()
}

func (c *check) ok(what string, err error) {
	if err != nil {
		c.failf("%s failed: %v", what, err)
	}
}

func (c *check) is(what string, err, want error) {
	if !errors.Is(err, want) {
		c.failf("%s returned the error %v, want one that matches %q", what, err, want)
	}
}

// isNot requires an error that matches none of the given ones.
func (c *check) isNot(what string, err error, unwanted ...error) {
	if err == nil {
		c.failf("%s succeeded, want an error", what)
	}
	for _, target := range unwanted {
		if errors.Is(err, target) {
			c.failf("%s returned the error %v, which must not match %q", what, err, target)
		}
	}
}

func (c *check) equal(what string, want, got any) {
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		c.failf("%s (-want +got):\n%.4000s", what, diff)
	}
}

// eventually is equal for something that may lag.
func (c *check) eventually(what string, want any, get func() any) {
	got := get()
	deadline := time.Now().Add(c.lagTimeout)
	for !cmp.Equal(want, got, cmpopts.EquateEmpty()) && time.Now().Before(deadline) {
		time.Sleep(c.lagTimeout / 200)
		got = get()
	}
	c.equal(what, want, got)
}

// together runs body on n goroutines that start at the same moment.
func (c *check) together(n int, body func(i int)) {
	var group sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		group.Go(func() {
			<-start
			c.guard(func() { body(i) })
		})
	}
	close(start)
	group.Wait()
	if c.ctx.Err() != nil {
		runtime.Goexit()
	}
}

func (c *check) cancelled() context.Context {
	ctx, cancel := context.WithCancel(c.ctx)
	cancel()
	return ctx
}

func errOf[T any](_ T, err error) error { return err }
