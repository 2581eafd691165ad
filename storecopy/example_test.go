package storecopy_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/storecopy"
)

func ExampleCopy() {
	ctx := context.Background()
	old := memstore.New()
	next := memstore.New()
	err := old.Put(
		ctx,
		binding.Binding{
			Key:      binding.Key{Tenant: "acme", Session: "chat"},
			Revision: binding.NewRevision(),
			DueAt:    time.Unix(1, 0),
		},
		"",
	)
	if err != nil {
		log.Fatal(err)
	}
	report, err := storecopy.Copy(ctx, next, old, nil)
	fmt.Println(report.Records, err)
	// Output: 1 <nil>
}
