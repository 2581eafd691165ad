package local_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/local"
)

func ExampleNew() {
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
	result, err := sandbox.Exec(ctx, providers.Command{Shell: "echo hello; exit 3", Stdout: os.Stdout})
	fmt.Println(result.ExitCode, err)
	// Output:
	// hello
	// 3 <nil>
}
