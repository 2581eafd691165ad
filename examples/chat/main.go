// Command chat is a chat application to copy from. README.md beside it says how to run it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/kubernetes"
	"github.com/sandbind/sandbind/providers/local"
)

func main() {
	port := flag.Int("port", 8080, "the port, on loopback")
	dir := flag.String("data", "chat-data", "the folder for the history, the store and the checkpoints")
	kind := flag.String("provider", "local", "local, docker, kubernetes, e2b or daytona")
	template := flag.String("template", "", "the container image, E2B template or Daytona snapshot")
	maxRunning := flag.Int("max-running", 3, "how many sandboxes a user may have running")
	allow := flag.String("allow", "", "more hosts that sandboxes may reach, between commas")
	modelName := flag.String(
		"model",
		os.Getenv("OPENAI_MODEL"),
		"the model, which reads OPENAI_API_KEY and OPENAI_BASE_URL",
	)
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the program at once.
	provider, err := newProvider(ctx, *kind, *dir, *template)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", *port))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Open http://%s\n", listener.Addr())
	err = serve(ctx, listener, settings{
		dir:             *dir,
		provider:        provider,
		template:        *template,
		maxRunning:      *maxRunning,
		hasGateway:      *kind != "daytona",
		allowed:         strings.Fields(strings.ReplaceAll(*allow, ",", " ")),
		model:           newModel(*modelName),
		shutdownTimeout: 15 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
}

func newProvider(ctx context.Context, kind, dir, template string) (providers.Provider, error) {
	switch kind {
	case "local": // It never falls back to running code unconfined.
		return local.New(ctx, local.Config{Dir: filepath.Join(dir, "sandboxes"), Hide: []string{dir}})
	case "docker":
		return docker.New(docker.Config{})
	case "kubernetes":
		return kubernetes.New(kubernetes.Config{Image: template})
	case "e2b":
		return e2b.New(e2b.Config{})
	case "daytona":
		return daytona.New(daytona.Config{})
	}
	return nil, fmt.Errorf("unknown provider %q: choose local, docker, kubernetes, e2b or daytona", kind)
}
