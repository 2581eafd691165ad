package remote

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// sealFile is in a pooled sandbox's workspace, the one place that every provider keeps through a stop. It is part
// of the stored format.
const sealFile = ".sandbind-seal"

// takeSeal prints the seal only if it was the one to remove it. Its arguments hold no secret, so a sandbox that a
// session has had cannot give the answer, whatever was done to it.
const takeSeal = `PATH=/usr/bin:/bin:$PATH; read -r seal <"$1" && rm -- "$1" && echo "$seal"`

// WriteSeal gives a pooled sandbox its seal.
func (h *Handle) WriteSeal(ctx context.Context, seal string) error {
	return send(ctx, h.pace, readTimeout, func(ctx context.Context) error {
		return h.Sandbox.Write(ctx, sealFile, strings.NewReader(seal+"\n"), 0o600)
	})
}

// HasSeal reports whether the sandbox still holds its seal.
func (h *Handle) HasSeal(ctx context.Context, seal string) (bool, error) {
	held, err := call(ctx, h.pace, readTimeout, func(ctx context.Context) ([]byte, error) {
		file, err := h.Sandbox.Open(ctx, sealFile)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return io.ReadAll(io.LimitReader(file, int64(len(seal))))
	})
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return string(held) == seal, err
}

// TakeSeal removes the seal, and reports whether it was there. Of several callers, at most one is told so.
func (h *Handle) TakeSeal(ctx context.Context, seal string) (bool, error) {
	if h.Sandbox.As(new(providerkit.InMemory)) { // it runs no commands
		if sealed, err := h.HasSeal(ctx, seal); !sealed {
			return false, err
		}
		err := send(ctx, h.pace, readTimeout, func(ctx context.Context) error {
			return h.Sandbox.RemoveAll(ctx, sealFile)
		})
		return err == nil, err
	}
	return call(ctx, h.pace, readTimeout, func(ctx context.Context) (bool, error) {
		printed := providers.NewOutputBuffer(0, 256) // a login script may print first
		cmd := providers.Command{Args: []string{"/bin/sh", "-c", takeSeal, "sh", sealFile}, Stdout: printed}
		_, err := h.Sandbox.Exec(ctx, cmd)
		return err == nil && strings.Contains(printed.String(), seal), err
	})
}
