package fake_test

import (
	"context"
	"fmt"

	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func ExampleCloud_Inject() {
	cloud := fake.New(fake.Config{})
	cloud.Inject(fake.Fault{Op: fake.OpCreate, Times: 1, AfterEffect: true, Err: providers.ErrUnavailable})

	_, err := cloud.Provider("account").Create(context.Background(), providers.Spec{})
	fmt.Println(err)
	fmt.Println(len(cloud.Sandboxes()), "exists all the same")
	// Output:
	// fake: create: provider unavailable (outcome unknown)
	// 1 exists all the same
}
