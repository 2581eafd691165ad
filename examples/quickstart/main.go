// Command quickstart has a short conversation, loses its sandbox, rewinds it and deletes it.
// It uses the local provider, or with -provider docker or kubernetes a container.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/providers/kubernetes"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/toolkit"
)

var chat = sandbind.Key{Tenant: "acme", Session: "chat-42"}

func main() {
	kind := flag.String("provider", "local", "local, docker or kubernetes")
	image := flag.String("template", docker.DefaultImage, "the image, for docker and kubernetes")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *kind, *image); err != nil {
		log.Fatal(err)
	}
}

func newProvider(ctx context.Context, out io.Writer, kind, image, dir string) (providers.Provider, error) {
	switch kind {
	case "local":
		return newLocal(ctx, out, dir)
	case "docker":
		return docker.New(docker.Config{Image: image})
	case "kubernetes":
		return kubernetes.New(kubernetes.Config{Image: image})
	}
	return nil, fmt.Errorf("unknown provider %q", kind)
}

func newLocal(ctx context.Context, out io.Writer, dir string) (providers.Provider, error) {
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
	sb, err := sandbind.Open(ctx, sandbind.Config{Dir: dir, Provider: provider, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer sb.Close(ctx)

	d := demo{sb: sb, provider: provider, out: out}
	talkErr := d.talk(ctx)
	if err := errors.Join(talkErr, sb.Delete(ctx, chat)); err != nil {
		return err
	}
	fmt.Fprintln(out, "\nThe conversation is deleted, with its sandbox and its checkpoints.")
	return nil
}

type demo struct {
	sb       *sandbind.Client
	provider providers.Provider
	out      io.Writer
}

func (d demo) talk(ctx context.Context) error {
	fmt.Fprintln(d.out, "The user uploads notes.txt.")
	if err := d.sb.Upload(ctx, chat, "notes.txt", strings.NewReader("pears\napples\nfigs\n")); err != nil {
		return err
	}
	if err := d.answer(ctx, "message-1", `{"command": "sort -o notes.txt notes.txt"}`); err != nil {
		return err
	}

	fmt.Fprintln(d.out, "\nSomebody deletes the sandbox.")
	if err := d.loseSandbox(ctx); err != nil {
		return err
	}
	if err := d.answer(ctx, "message-2", `{"command": "cat notes.txt"}`); err != nil {
		return err
	}

	fmt.Fprintln(d.out, "\nThe user edits message-1, so the session is rewound to before it.")
	if err := d.sb.Rewind(ctx, chat, "message-1"); err != nil {
		return err
	}
	files, err := d.sb.Files(ctx, chat)
	if err != nil {
		return err
	}
	notes, err := fs.ReadFile(files, "notes.txt")
	fmt.Fprintf(d.out, "notes.txt holds %q.\n", notes)
	return err
}

// answer stands for a model that makes one call of the shell tool.
func (d demo) answer(ctx context.Context, messageID, arguments string) error {
	return d.sb.Turn(ctx, chat, messageID, func(ctx context.Context, t *sandbind.Turn) error {
		result, err := t.Call(ctx, toolkit.Call{Name: toolkit.Shell, Arguments: []byte(arguments)})
		fmt.Fprintf(d.out, "\nFor %s the model calls shell with %s, and gets:\n%s\n", messageID, arguments, result.Text)
		for _, notice := range t.Notices() {
			fmt.Fprintln(d.out, "The user is told:", notice.Text)
		}
		return err
	})
}

func (d demo) loseSandbox(ctx context.Context) error {
	status, err := d.sb.Manager().Status(ctx, chat)
	if err != nil {
		return err
	}
	sandbox, _ := status.Current()
	return d.provider.Delete(ctx, sandbox.ID)
}
