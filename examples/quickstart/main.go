// Command quickstart binds a chat session to a sandbox, restarts, finds the sandbox again, and destroys it.
// It uses the local provider, or with -provider docker a container.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
)

var session = binding.Key{Tenant: "acme", Session: "chat-42"}

func main() {
	kind := flag.String("provider", "local", "local or docker")
	image := flag.String("template", docker.DefaultImage, "the image, for docker")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *kind, *image); err != nil {
		log.Fatal(err)
	}
}

func newProvider(ctx context.Context, out io.Writer, kind, image, dir string) (providers.Provider, error) {
	if kind == "docker" {
		return docker.New(docker.Config{Image: image})
	}
	if kind != "local" {
		return nil, fmt.Errorf("unknown provider %q", kind)
	}
	cfg := local.Config{Dir: filepath.Join(dir, "sandboxes")}
	provider, err := local.New(ctx, cfg)
	if errors.Is(err, local.ErrNoConfinement) {
		fmt.Fprintln(out, "No working bubblewrap: running unconfined,",
			"which is safe only because these commands are fixed.")
		cfg.Unconfined = true
		return local.New(ctx, cfg)
	}
	return provider, err
}

func run(ctx context.Context, out io.Writer, kind, image string) error {
	dir, err := os.MkdirTemp("", "sandbind-quickstart-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	provider, err := newProvider(ctx, out, kind, image, dir)
	if err != nil {
		return err
	}

	// Each call stands for one run of your server.
	serve := func(turn func(context.Context, *lifecycle.Manager, io.Writer) error) error {
		store, err := sqlitestore.Open(ctx, filepath.Join(dir, "sandbind.db"), nil)
		if err != nil {
			return err
		}
		defer store.Close()
		m, err := lifecycle.New(ctx, store, lifecycle.Config{
			Namespace:    "quickstart",
			Environments: []lifecycle.Environment{{Name: "default", Provider: provider}},
		})
		if err != nil {
			return err
		}
		turnErr := turn(ctx, m, out)
		return errors.Join(turnErr, m.Close(ctx))
	}
	if err := serve(firstTurn); err != nil {
		return err
	}
	fmt.Fprintln(out, "Closed the manager and the store. Opening them again.")
	return serve(secondTurn)
}

func firstTurn(ctx context.Context, m *lifecycle.Manager, out io.Writer) error {
	lease, err := m.Acquire(ctx, session)
	if err != nil {
		return err
	}
	defer lease.Release()
	fmt.Fprintf(out, "Session %v has sandbox %s (%s).\n", session, lease.ID(), lease.Origin())

	if err := lease.WriteFile(ctx, "notes.txt", []byte("pears\napples\nfigs\n"), 0o644); err != nil {
		return err
	}
	sorted, err := lease.Run(ctx, "sort", "notes.txt")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "sort notes.txt exited %d and printed %q.\n", sorted.ExitCode, sorted.Stdout)
	return nil
}

func secondTurn(ctx context.Context, m *lifecycle.Manager, out io.Writer) error {
	lease, err := m.Acquire(ctx, session)
	if err != nil {
		return err
	}
	notes, err := lease.ReadFile(ctx, "notes.txt")
	lease.Release() // or Destroy would wait for it
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Session %v has sandbox %s (%s), and notes.txt holds %q.\n",
		session, lease.ID(), lease.Origin(), notes)

	if err := m.Destroy(ctx, session); err != nil {
		return err
	}
	fmt.Fprintln(out, "Destroyed the sandbox: it is confirmed gone.")
	return nil
}
