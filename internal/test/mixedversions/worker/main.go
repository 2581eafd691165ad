// Worker is one process of the mixed-versions test. It is built against the first release and against
// today's code, so it uses only the first release's API.
//
//	worker DIR work NAME GROUP   races on a group of sessions until it is killed, and prints what it sees
//	worker DIR read SESSION...   prints each session's token and its log of turns
//	worker DIR purge             deletes every sandbox on record
//	worker DIR fill              makes one sandbox for the pool
//	worker DIR crash WRITES      takes a first turn, and dies after so many writes
//	worker DIR tidy              reconciles, and sweeps
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
)

const tenant = "acme"

type worker struct {
	*lifecycle.Manager
	provider providers.Provider
	store    *crashingStore
}

func main() {
	ctx, role, args := context.Background(), os.Args[2], os.Args[3:]
	w, err := open(ctx, os.Args[1])
	switch {
	case err != nil:
	case role == "work":
		w.work(ctx, args[0], args[1])
	case role == "read":
		err = w.read(ctx, args)
	case role == "fill":
		err = w.fillPool(ctx)
	case role == "crash":
		writes, _ := strconv.Atoi(args[0])
		w.store.writesLeft.Store(int64(writes))
		_, err = w.Acquire(ctx, binding.Key{Tenant: tenant, Session: "taker"})
	case role == "tidy":
		err = w.tidy(ctx)
	default:
		// Tries that never made a sandbox stay on record for an hour.
		if _, err = w.Purge(ctx, tenant, lifecycle.Consent(), lifecycle.Force()); err == nil || errors.Is(err, lifecycle.ErrPending) {
			_, err = w.Retire(ctx, "main", lifecycle.Consent(), lifecycle.Force())
		}
		if errors.Is(err, lifecycle.ErrPending) {
			err = nil
		}
	}
	if err == nil {
		err = w.Close(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func open(ctx context.Context, dir string) (w worker, err error) {
	store, err := sqlitestore.Open(ctx, filepath.Join(dir, "s.db"), nil)
	if err != nil {
		return w, err
	}
	if w.provider, err = local.New(ctx, local.Config{Dir: filepath.Join(dir, "sandboxes"), Unconfined: true}); err != nil {
		return w, err
	}
	cfg := lifecycle.Config{
		Namespace: "test", Logger: slog.New(slog.DiscardHandler), SweepInterval: 100 * time.Millisecond, DrainTimeout: 2 * time.Second,
		Environments: []lifecycle.Environment{
			{Name: "main", Provider: w.provider, Policy: lifecycle.Policy{SuspendAfter: time.Millisecond}},
			{Name: "turn", Provider: w.provider, Policy: lifecycle.Policy{PerTurn: true}},
		},
		Hooks: lifecycle.Hooks{
			Prepare: func(ctx context.Context, p *lifecycle.Preparation) error {
				if err := p.Sandbox.Write(ctx, "log", strings.NewReader(""), 0o644); err != nil {
					return err
				}
				return p.Sandbox.Write(ctx, "owner", strings.NewReader(p.Key.Session+string(p.Token)), 0o644)
			},
			Save: func(ctx context.Context, s lifecycle.Saving) error {
				if s.Key.Tenant != tenant {
					fmt.Println("broken: the Save hook saw", s.Key)
				}
				if _, err := s.Sandbox.Stat(ctx, "owner"); err != nil || rand.N(4) > 0 {
					return err
				}
				return errors.New("the bucket is down")
			},
		},
	}
	addFeatures(&cfg)
	w.store = &crashingStore{Store: store}
	w.Manager, err = lifecycle.New(ctx, w.store, cfg)
	return w, err
}

func (w worker) work(ctx context.Context, name, group string) {
	go w.Run(ctx)
	for caller := range 3 {
		go func() {
			for i := 0; ; i++ {
				ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
				// A session that is seldom used has time to be suspended.
				kind := []string{"kept", "kept", "churned", "churned", "turn", fmt.Sprint("seldom", rand.N(20))}[rand.N(6)]
				w.turn(ctx, kind, binding.Key{Tenant: tenant, Session: kind + "-" + group}, fmt.Sprint(name, ".", caller, ".", i))
				cancel()
				time.Sleep(rand.N(100 * time.Millisecond))
			}
		}()
	}
	select {}
}

// turn prints "ran SESSION TOKEN TURN ORIGIN" once a turn is done, and "broken ..." if a promise is.
func (w worker) turn(ctx context.Context, kind string, key binding.Key, name string) {
	environment := "main"
	if kind == "turn" {
		environment = kind
	}
	broken := func(promise string, err error) {
		if ctx.Err() == nil {
			fmt.Println("broken", promise, key.Session, name, err)
		}
	}
	lease, err := w.Acquire(ctx, key, append(turnOptions(), lifecycle.InEnvironment(environment))...)
	if err != nil {
		if environment == "main" && kind != "churned" && !errors.Is(err, lifecycle.ErrBusy) {
			broken("P3", err)
		}
		return
	}
	defer lease.Release()
	out, err := lease.Run(ctx, "sh", "-c", `cat owner && echo "$0" >>log`, name)
	switch {
	case errors.Is(err, lifecycle.ErrDestroying) && kind == "churned":
		return
	case err != nil:
		broken("P6", err)
		return
	case out.Stdout != key.Session+string(lease.Token()):
		broken("P2", fmt.Errorf("the sandbox is of %q", out.Stdout))
	}
	fmt.Println("ran", key.Session, lease.Token(), name, lease.Origin())

	if lease.Release(); kind == "churned" && rand.N(4) == 0 && w.Destroy(ctx, key) == nil {
		if _, err := w.provider.Inspect(ctx, lease.ID()); !errors.Is(err, providers.ErrNotFound) {
			broken("P5", fmt.Errorf("it outlived its destroy: %w", err))
		}
	}
}

func (w worker) read(ctx context.Context, sessions []string) error {
	for _, session := range sessions {
		lease, err := w.Acquire(ctx, binding.Key{Tenant: tenant, Session: session}, lifecycle.ExistingOnly())
		if err != nil {
			return err
		}
		turns, err := lease.ReadFile(ctx, "log")
		if lease.Release(); err != nil {
			return err
		}
		fmt.Println(session, lease.Token(), strings.Join(strings.Fields(string(turns)), " "))
	}
	return nil
}
