package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
)

func TestMain(m *testing.M) {
	Roles(map[string]func([]string) error{"race": raceForOneSession, "work": workUntilKilled})
	goleak.VerifyTestMain(m)
}

// openReal returns a manager on a SQLite file and the local provider, both in dir.
func openReal(ctx context.Context, dir string, cfg lifecycle.Config) (*lifecycle.Manager, func() error, error) {
	store, err := sqlitestore.Open(ctx, filepath.Join(dir, "s.db"), nil)
	if err != nil {
		return nil, nil, err
	}
	p, err := local.New(ctx, local.Config{Dir: filepath.Join(dir, "sandboxes"), Unconfined: true})
	if err != nil {
		return nil, nil, err
	}
	cfg.Logger = slog.New(slog.DiscardHandler)
	cfg.Namespace = "test"
	cfg.Environments = []lifecycle.Environment{{Name: "main", Provider: p}}
	m, err := lifecycle.New(ctx, store, cfg)
	return m, func() error { return errors.Join(m.Close(ctx), store.Close()) }, err
}

func raceForOneSession(args []string) error {
	ctx := context.Background()
	m, closeAll, err := openReal(ctx, args[0], lifecycle.Config{Hooks: lifecycle.Hooks{
		Prepare: func(context.Context, *lifecycle.Preparation) error {
			time.Sleep(300 * time.Millisecond)
			return nil
		},
	}})
	if err != nil {
		return err
	}
	errs := make([]error, 12)
	var callers sync.WaitGroup
	for i := range errs {
		callers.Go(func() {
			var lease *lifecycle.Lease
			lease, errs[i] = m.Acquire(ctx, chat)
			fmt.Println(lease.ID())
		})
	}
	callers.Wait()
	return errors.Join(append(errs, closeAll())...)
}

func TestRacingProcessesShareOneSandbox(t *testing.T) {
	dir := t.TempDir()
	ids := strings.Fields(strings.Join(Together(t, 4, "race", dir), ""))
	Equal(t, "leases", len(ids), 48)
	Equal(t, "distinct IDs", len(slices.Compact(ids)), 1)
	Equal(t, "the account file and the sandboxes", len(Must(os.ReadDir(filepath.Join(dir, "sandboxes")))(t)), 2)
}

func TestNoGoroutineOutlivesClose(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	preparing := make(chan struct{})
	m, closeAll, err := openReal(t.Context(), t.TempDir(), lifecycle.Config{
		OnEvent: func(lifecycle.Event) {},
		Hooks: lifecycle.Hooks{Prepare: func(ctx context.Context, p *lifecycle.Preparation) error {
			if p.Key == other {
				close(preparing)
				<-ctx.Done()
			}
			return ctx.Err()
		}},
	})
	OK(t, err)
	lease := Must(m.Acquire(t.Context(), chat))(t)
	ended := make(chan error, 2)
	go m.Run(context.Background())
	go func() { ended <- Err(lease.Run(t.Context(), "sleep", "1000")) }()
	go func() { ended <- Err(m.Acquire(t.Context(), other)) }()
	<-preparing
	OK(t, closeAll())
	Is(t, <-ended, lifecycle.ErrClosed)
	Is(t, <-ended, lifecycle.ErrClosed)
}
