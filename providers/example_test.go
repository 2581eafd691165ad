package providers_test

import (
	"fmt"
	"io"
	"time"

	"github.com/sandbind/sandbind/providers"
)

func ExampleNoEffect() {
	refused := &providers.Error{Op: "create", Kind: providers.ErrCapacity, NoEffect: true, RetryAfter: time.Minute}
	lost := &providers.Error{Op: "create", Err: io.ErrUnexpectedEOF}
	for _, err := range []error{refused, lost} {
		fmt.Println(err, "|", providers.NoEffect(err), providers.RetryAfter(err))
	}
	// Output:
	// create: over capacity | true 1m0s
	// create: provider unavailable: unexpected EOF (outcome unknown) | false 0s
}
