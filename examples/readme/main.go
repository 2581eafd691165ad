// Command readme is the example in the README.
package main

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/toolkit"
)

func main() {
	ctx := context.Background()
	provider := must(local.New(ctx, local.Config{Dir: "sandboxes"})) // or Docker, Kubernetes, E2B, Daytona
	sb := must(sandbind.Open(ctx, sandbind.Config{Dir: "data", Provider: provider}))
	defer sb.Close(ctx)

	key, messageID := sandbind.Key{Tenant: "acme", Session: "chat-42"}, rand.Text()
	err := sb.Turn(ctx, key, messageID, func(ctx context.Context, t *sandbind.Turn) error {
		// Give your model t.Tools(ctx), and pass on each call that it makes.
		call := toolkit.Call{Name: "shell", Arguments: []byte(`{"command": "echo >>turns; wc -l turns"}`)}
		result, err := t.Call(ctx, call)
		fmt.Println(result.Text) // "1 turns", and at the next run "2 turns"
		return err
	})
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
