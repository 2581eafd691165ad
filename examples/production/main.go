// Command production is the guide's set-up for several replicas. Its routes, in app.go, stand for your application's.
package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"filippo.io/age"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"gocloud.dev/blob"
	_ "gocloud.dev/blob/fileblob" // Import your own bucket's driver, such as s3blob.

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/pgstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
	"github.com/sandbind/sandbind/workspace/agestorage"
	"github.com/sandbind/sandbind/workspace/blobstorage"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	// The store and the ledger are in PostgreSQL.
	db, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	store, err := pgstore.New(ctx, db, nil)
	if err != nil {
		return err
	}

	// The checkpoints are in a bucket, and are encrypted.
	bucket, err := blob.OpenBucket(ctx, os.Getenv("BACKUPS_URL"))
	if err != nil {
		return err
	}
	defer bucket.Close()
	secret, err := age.ParseX25519Identity(os.Getenv("BACKUP_KEY"))
	if err != nil {
		return errors.New("BACKUP_KEY must hold a secret key from age-keygen")
	}
	storage := agestorage.New(blobstorage.New(bucket), []age.Recipient{secret.Recipient()}, []age.Identity{secret})

	// For your own cluster, use kubernetes.New here.
	provider, err := e2b.New(e2b.Config{})
	if err != nil {
		return err
	}

	sb, err := sandbind.Open(ctx, sandbind.Config{
		Store:    store,
		Ledger:   usage.New(stdlib.OpenDBFromPool(db)),
		Backups:  workspace.Backups{Storage: storage, MaxAge: 90 * 24 * time.Hour},
		Provider: provider,
		Spec:     providers.Spec{Template: os.Getenv("IMAGE")},
		Pool:     lifecycle.Pool{Size: 2},
		Gateway:  &gateway.Config{Allow: gateway.Hosts("pypi.org", "files.pythonhosted.org")},
		Previews: preview.Config{URL: os.Getenv("PREVIEWS_URL")},
	})
	if err != nil {
		return err
	}
	return serve(ctx, sb)
}

// serve runs until ctx ends. It then gives running turns a minute to finish, and closes the client.
func serve(ctx context.Context, sb *sandbind.Client) error {
	previews, err := sb.Previews()
	if err != nil {
		return errors.Join(err, sb.Close(ctx))
	}
	server := &http.Server{
		Addr:              os.Getenv("LISTEN"),
		Handler:           previews.Wrap(routes(sb)),
		ReadHeaderTimeout: time.Minute,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return errors.Join(err, server.Shutdown(closing), sb.Close(closing))
}
