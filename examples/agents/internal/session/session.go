// Package session is the set-up that the examples share.
package session

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/providers/local"
)

// Turn answers one message in a sandbox on this machine, which is deleted afterwards. A real backend opens one client,
// on a folder that lasts, and calls its Turn for each message.
func Turn(ctx context.Context, answer func(context.Context, *sandbind.Turn) error) error {
	dir, err := os.MkdirTemp("", "agents")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	provider, err := local.New(ctx, local.Config{Dir: filepath.Join(dir, "sandboxes")})
	if err != nil {
		return err
	}
	sb, err := sandbind.Open(ctx, sandbind.Config{Dir: dir, Provider: provider})
	if err != nil {
		return err
	}
	defer sb.Close(ctx)

	key := sandbind.Key{Tenant: "acme", Session: "chat-42"}
	turnErr := sb.Turn(ctx, key, "message-1", answer)
	return errors.Join(turnErr, sb.Delete(context.WithoutCancel(ctx), key))
}
