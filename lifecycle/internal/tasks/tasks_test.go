package tasks_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle/internal/tasks"
)

func closed(c <-chan struct{}) bool {
	synctest.Wait()
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestShutdownWaitsForWorkAndWhatFollowsFromIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, finish := tasks.New(), make(chan struct{})
		OK(t, g.Go(func() { <-g.Context().Done() })) // not work
		OK(t, g.Admit())
		idle := g.Shutdown()
		Is(t, g.Admit(), tasks.ErrClosed)
		OK(t, g.GoWork(func() { <-finish }))
		g.End()
		Equal(t, "idle", closed(idle), false)
		close(finish)
		Equal(t, "idle", closed(idle), true)
		OK(t, g.Context().Err())
		g.Close(func() {})
	})
}

func TestCloseWaitsForGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, finish := tasks.New(), make(chan struct{})
		g.Close(func() {
			Is(t, context.Cause(g.Context()), tasks.ErrClosed)
			OK(t, g.Go(func() { <-finish }))
		})
		for _, err := range []error{g.Admit(), g.Enter(), g.GoWork(func() { t.Error("it ran") })} {
			Is(t, err, tasks.ErrClosed)
		}
		Equal(t, "finished", closed(g.Finished()), false)
		close(finish)
		Equal(t, "finished, and idle", closed(g.Finished()) && closed(g.Shutdown()), true)
	})
}

func TestShutdownNeverMissesAdmittedWork(t *testing.T) {
	for range 20_000 {
		g := tasks.New()
		g.Begin()
		var earlier sync.WaitGroup
		earlier.Go(g.End)
		runtime.Gosched()
		OK(t, g.Admit())
		idle := g.Shutdown()
		earlier.Wait()
		select {
		case <-idle:
			t.Fatal("it is idle, with admitted work")
		default:
		}
	}
}
