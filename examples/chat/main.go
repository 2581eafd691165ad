// Command chat is a chat application to copy from. See README.md beside it.
//
//	go run ./examples/chat                  # needs Linux and bubblewrap
//	go run ./examples/chat -provider docker # needs a Docker engine
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type settings struct {
	dir, provider, template string
	maxRunning              int
	model                   model
	// shutdownTimeout is how long a shutdown lets turns go on.
	shutdownTimeout time.Duration
}

func main() {
	s := settings{
		model:           model{address: os.Getenv("OPENAI_BASE_URL"), key: os.Getenv("OPENAI_API_KEY")},
		shutdownTimeout: 15 * time.Second,
	}
	port := flag.Int("port", 8080, "the port, on loopback")
	flag.StringVar(&s.dir, "data", "chat-data",
		"the folder for the history, the store, the backups and local sandboxes")
	flag.StringVar(&s.provider, "provider", "local", "local, docker, e2b or daytona")
	flag.StringVar(&s.template, "template", "", "the Docker image, E2B template or Daytona snapshot")
	flag.IntVar(&s.maxRunning, "max-running", 3, "how many sandboxes a user may have running")
	flag.StringVar(&s.model.name, "model", os.Getenv("OPENAI_MODEL"),
		"the model to ask, if OPENAI_BASE_URL and OPENAI_API_KEY are set")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", *port))
	if err != nil {
		log.Fatal(err)
	}
	if err := serve(ctx, listener, s); err != nil {
		log.Fatal(err)
	}
}
