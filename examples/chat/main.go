// Command chat is a chat backend to copy from. In a conversation you upload a CSV, run code on it with
// streamed output, download the result, and delete the conversation.
//
//	go run ./examples/chat                  # needs Linux and bubblewrap
//	go run ./examples/chat -provider docker # needs a Docker engine
//	go run ./examples/chat -provider e2b    # needs E2B_API_KEY
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
	"github.com/sandbind/sandbind/workspace"
)

func main() {
	port := flag.Int("port", 8080, "the port, on loopback")
	dir := flag.String("data", "chat-data", "the folder for the store, the backups and local sandboxes")
	provider := flag.String("provider", "local", "local, docker, e2b or daytona")
	template := flag.String("template", "", "the Docker image, E2B template or Daytona snapshot")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", *port))
	if err == nil {
		err = serve(ctx, listener, *dir, *provider, *template)
	}
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// newProvider never falls back to running code unconfined.
func newProvider(ctx context.Context, kind, dir string) (providers.Provider, error) {
	switch kind {
	case "local":
		return local.New(ctx, local.Config{Dir: filepath.Join(dir, "sandboxes"), Hide: []string{dir}})
	case "docker":
		return docker.New(docker.Config{})
	case "e2b":
		return e2b.New(e2b.Config{})
	case "daytona":
		return daytona.New(daytona.Config{})
	}
	return nil, fmt.Errorf("unknown provider %q", kind)
}

func serve(ctx context.Context, listener net.Listener, dir, kind, template string) error {
	provider, err := newProvider(ctx, kind, dir)
	if err != nil {
		return err
	}
	store, err := sqlitestore.Open(ctx, filepath.Join(dir, "sandbind.db"), nil)
	if err != nil {
		return err
	}
	defer store.Close()

	// With the network open, local code could call this very server.
	spec := providers.Spec{Template: template, Network: providers.Network{Block: true}}
	if kind == "e2b" {
		spec.Options = e2b.Options{PrivatePorts: true} // they are public by default
	}
	cfg := lifecycle.Config{Namespace: "chat-example", Environments: []lifecycle.Environment{{Name: kind, Provider: provider, Spec: spec}}}
	backups := workspace.Backups{Storage: workspace.Folder(filepath.Join(dir, "backups")), EraseOnEnd: true}
	backups.Attach(&cfg)
	m, err := lifecycle.New(ctx, store, cfg)
	if err != nil {
		return err
	}
	go m.Run(context.WithoutCancel(ctx)) // until the shutdown

	server := &http.Server{Handler: (&chat{m, backups}).routes(), ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Printf("open http://%s", listener.Addr())
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	// Requests finish first, then the manager finishes its saves, then the store closes. No sandbox is deleted.
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	if server.Shutdown(draining) != nil {
		_ = server.Close()
	}
	_ = m.Shutdown(draining) // what it cuts short, the next start picks up
	return errors.Join(err, m.Close(context.WithoutCancel(ctx)))
}
