// Command production is the guide's set-up for several machines. It reads DATABASE_URL, BACKUPS_URL and E2B_API_KEY,
// checks that they work together, and exits.
package main

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"gocloud.dev/blob"
	_ "gocloud.dev/blob/fileblob" // Import your own bucket's driver, such as s3blob.

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/pgstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/usage"
	"github.com/sandbind/sandbind/workspace"
	"github.com/sandbind/sandbind/workspace/blobstorage"
)

func main() {
	ctx := context.Background()
	provider, err := e2b.New(e2b.Config{})
	if err != nil {
		log.Fatal(err)
	}
	sb, err := openSandboxes(ctx, provider)
	if err != nil {
		log.Fatal(err)
	}
	if err := sb.Close(ctx); err != nil {
		log.Fatal(err)
	}
}

func openSandboxes(ctx context.Context, provider providers.Provider) (*sandbind.Client, error) {
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return nil, err
	}
	store, err := pgstore.New(ctx, pool, nil)
	if err != nil {
		return nil, err
	}
	bucket, err := blob.OpenBucket(ctx, os.Getenv("BACKUPS_URL"))
	if err != nil {
		return nil, err
	}
	return sandbind.Open(ctx, sandbind.Config{
		Store:    store,
		Backups:  workspace.Backups{Storage: blobstorage.New(bucket)},
		Ledger:   usage.New(stdlib.OpenDBFromPool(pool)),
		Provider: provider,
	})
}
