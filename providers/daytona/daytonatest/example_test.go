package daytonatest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/daytona/daytonatest"
)

func ExampleNew() {
	srv, err := daytonatest.New(daytonatest.Config{}) // needs bubblewrap
	if err != nil {
		log.Fatal(err)
	}
	defer srv.Close()
	provider, err := daytona.New(srv.ClientConfig())
	if err != nil {
		log.Fatal(err)
	}
	_, err = provider.Create(context.Background(), providers.Spec{})
	fmt.Println(len(srv.Sandboxes()), err)
}

func ExampleConfig() {
	_, err := daytonatest.New(daytonatest.Config{Home: "/etc"})
	fmt.Println(err)
	// Output: the home directory must be of the form /home/name
}
