package pgstore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sandbind/sandbind/pgstore"
)

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL")) // or the application's own
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	store, err := pgstore.New(ctx, pool, &pgstore.Options{Schema: "sandbind"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(store.Check(ctx))
}

func ExampleOptions() {
	_, err := pgstore.New(context.Background(), new(pgxpool.Pool), &pgstore.Options{Schema: strings.Repeat("x", 64)})
	fmt.Println(err)
	// Output: pgstore: the pool is nil, or the Schema is not a name of up to 63 bytes
}
