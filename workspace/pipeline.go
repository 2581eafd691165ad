package workspace

import (
	"cmp"
	"context"
	"io"
)

// pipeline runs produce and consume side by side, and returns the error of whichever failed first.
func pipeline(ctx context.Context, produce func(context.Context, io.Writer) error, consume func(context.Context, io.Reader) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r, w := io.Pipe()
	produced := make(chan error, 1)
	go func() {
		err := produce(ctx, w)
		if err != nil {
			fail(err)
		}
		w.CloseWithError(err)
		produced <- err
	}()
	err := consume(ctx, r)
	if err == nil {
		_, err = io.Copy(io.Discard, io.LimitReader(r, 1<<20)) // tar's padding
	}
	if err != nil {
		fail(err)
	}
	_ = r.Close()
	if cmp.Or(<-produced, err) != nil {
		return context.Cause(ctx)
	}
	return nil
}
