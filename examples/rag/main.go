// Command rag charts what each of two tenants' customers write in about. One cell reads the tenant's handbook, and
// searches its tickets in a loop. The cell is fixed, where a model would write it, so this needs no account.
//
// It uses the local provider, which needs Linux, bubblewrap and Python, or with -image a Docker container. It leaves
// TENANT.svg in the current folder.
package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/providers/kubernetes"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/toolkit"
)

//go:embed cell.py
var chartCell string

func main() {
	image := flag.String("image", "", "a Docker image with Python, in place of the local provider")
	onCluster := flag.Bool("kubernetes", false, "run the image on Kubernetes")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *image, *onCluster); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, image string, onCluster bool) error {
	dir, err := os.MkdirTemp("", "sandbind-rag-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	provider, err := newProvider(ctx, image, dir, onCluster)
	if err != nil {
		return err
	}
	tickets, err := openCorpus(ctx, filepath.Join(dir, "tickets.db"))
	if err != nil {
		return err
	}
	defer tickets.db.Close()
	sb, err := sandbind.Open(ctx, config(dir, provider, tickets))
	if err != nil {
		return err
	}
	defer sb.Close(ctx)

	for _, tenant := range []string{"bicycles", "coffee"} {
		chartErr := chart(ctx, out, sb, sandbind.Key{Tenant: tenant, Session: "chat"})
		if err := errors.Join(chartErr, sb.DeleteTenant(ctx, tenant)); err != nil {
			return err
		}
	}
	return nil
}

func newProvider(ctx context.Context, image, dir string, onCluster bool) (providers.Provider, error) {
	if onCluster {
		return kubernetes.New(kubernetes.Config{Image: image})
	}
	if image != "" {
		return docker.New(docker.Config{Image: image})
	}
	return local.New(ctx, local.Config{Dir: filepath.Join(dir, "sandboxes")})
}

func config(dir string, provider providers.Provider, tickets corpus) sandbind.Config {
	search := sandbind.Func("search", "Search the support tickets.", tickets.search)
	return sandbind.Config{
		Dir:       dir,
		Provider:  provider,
		Functions: []sandbind.Function{search.SafeToRepeat()},
		Inputs:    handbook,
	}
}

func chart(ctx context.Context, out io.Writer, sb *sandbind.Client, key sandbind.Key) error {
	printed, err := runCell(ctx, sb, key, "message-1", chartCell)
	if err != nil {
		return err
	}
	saved, err := sb.Files(ctx, key)
	if err != nil {
		return err
	}
	svg, err := fs.ReadFile(saved, "chart.svg")
	if err != nil {
		return fmt.Errorf("the cell gave %q: %w", printed, err)
	}
	fmt.Fprintf(out, "%s, also in %[1]s.svg:\n%s\n\n", key.Tenant, printed)
	return os.WriteFile(key.Tenant+".svg", svg, 0o644)
}

// runCell stands for a model that makes one call.
func runCell(ctx context.Context, sb *sandbind.Client, key sandbind.Key, messageID, code string) (string, error) {
	arguments, err := json.Marshal(map[string]string{"code": code})
	if err != nil {
		return "", err
	}
	var result toolkit.Result
	err = sb.Turn(ctx, key, messageID, func(ctx context.Context, t *sandbind.Turn) (err error) {
		result, err = t.Call(ctx, toolkit.Call{Name: toolkit.Python, Arguments: arguments})
		return err
	})
	return result.Output, err
}
