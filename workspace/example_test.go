//go:build linux

package workspace_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing/fstest"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/workspace"
)

func ExamplePushFS() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	provider, err := local.New(ctx, local.Config{Dir: dir, Unconfined: true}) // only because these commands are fixed
	if err != nil {
		log.Fatal(err)
	}
	info, err := provider.Create(ctx, providers.Spec{})
	if err != nil {
		log.Fatal(err)
	}
	sandbox, err := provider.Connect(ctx, info.ID)
	if err != nil {
		log.Fatal(err)
	}

	files := fstest.MapFS{"sales.csv": {Data: []byte("pears,3\n")}, "notes.txt": {}}
	for range 2 {
		result, err := workspace.PushFS(ctx, sandbox, files, "data", &workspace.Options{Include: []string{"*.csv"}})
		fmt.Println(result.Files, "sent,", result.Unchanged, "unchanged,", err)
	}
	// Output:
	// 1 sent, 0 unchanged, <nil>
	// 0 sent, 1 unchanged, <nil>
}
