package lifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers/fake"
)

func Example() {
	ctx := context.Background()
	key := binding.Key{Tenant: "acme", Session: "chat-42"}
	m, err := lifecycle.New(ctx, memstore.New(), lifecycle.Config{
		Namespace:    "myapp",
		Environments: []lifecycle.Environment{{Name: "default", Provider: fake.New(fake.Config{}).Provider("account")}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer m.Close(ctx)

	for range 2 {
		lease, err := m.Acquire(ctx, key)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(lease.Origin(), lease.ID())
		lease.Release()
	}

	impact, err := m.Purge(ctx, "acme")
	fmt.Println(impact.Sandboxes, errors.Is(err, lifecycle.ErrNoConsent))
	fmt.Println(m.End(ctx, key))
	_, err = m.Acquire(ctx, key)
	fmt.Println(err)
	// Output:
	// created fake-00000001
	// reused fake-00000001
	// 1 true
	// <nil>
	// acquire "acme"/"chat-42": the session has ended
}
