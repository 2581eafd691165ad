package e2btest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/e2b/e2btest"
)

func ExampleNew() {
	srv, err := e2btest.New(e2btest.Config{}) // needs bubblewrap
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	provider, err := e2b.New(srv.ClientConfig())
	if err != nil {
		log.Fatal(err)
	}
	_, err = provider.Create(context.Background(), providers.Spec{})
	fmt.Println(len(srv.Sandboxes()), err)
}

func ExampleConfig() {
	_, err := e2btest.New(e2btest.Config{Home: "/etc"})
	fmt.Println(err)
	// Output: the home directory must be of the form /home/name
}
