// Command readme is the example in the README.
package main

import (
	"context"
	"fmt"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/sqlitestore"
)

func main() {
	ctx := context.Background()
	store := must(sqlitestore.Open(ctx, "sandbind.db", nil))
	defer store.Close()
	provider := must(local.New(ctx, local.Config{Dir: "sandboxes"})) // see docs/providers.md for the others

	m := must(lifecycle.New(ctx, store, lifecycle.Config{
		Namespace:    "myapp-prod",
		Environments: []lifecycle.Environment{{Name: "default", Provider: provider}},
	}))
	defer m.Close(ctx)
	go m.Run(ctx) // suspends idle sandboxes, and deletes expired ones

	// One lease for each chat turn. The sandbox is created, reused, woken or replaced.
	lease := must(m.Acquire(ctx, binding.Key{Tenant: "acme", Session: "chat-42"}))
	defer lease.Release()
	out := must(lease.Run(ctx, "sh", "-c", "echo hello >> turns; wc -l < turns"))
	fmt.Print(lease.Origin(), ", turn ", out.Stdout) // "created, turn 1", then "reused, turn 2"
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
