package tree

import (
	"context"
	"io"
)

// maxTrailer bounds how much is read after the end of an archive, where there should be only padding and a checksum.
const maxTrailer = 1 << 20

// Pipeline runs produce and consume side by side, joined by a pipe, and returns the error of whichever failed first.
func Pipeline(
	ctx context.Context,
	produce func(context.Context, io.Writer) error,
	consume func(context.Context, io.Reader) error,
) error {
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

	consumeErr := consume(ctx, r)
	if consumeErr == nil {
		consumeErr = DiscardTrailer(r)
	}
	if consumeErr != nil {
		fail(consumeErr)
	}
	_ = r.Close()
	produceErr := <-produced
	if produceErr != nil || consumeErr != nil {
		return context.Cause(ctx)
	}
	return nil
}

// DiscardTrailer reads what follows an archive's last entry. That is where gzip finds a bad checksum.
func DiscardTrailer(r io.Reader) error {
	_, err := io.Copy(io.Discard, io.LimitReader(r, maxTrailer))
	return err
}
