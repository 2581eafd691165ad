package lifecycle_test

import (
	"context"
	"io"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
)

func TestRunCutsBetweenCharacters(t *testing.T) {
	inWorld(t, func(w *world) {
		const character = "漢"
		w.cloud.Configure(func(c *fake.Config) {
			c.Exec = func(_ context.Context, _ providers.Sandbox, cmd providers.Command) int {
				Must(io.WriteString(cmd.Stderr, strings.Repeat(character, 400_000)))(w)
				return 0
			}
		})
		out := Must(w.start().acquire(chat).Run(w.ctx, "print"))(w)
		Equal(w, "bytes kept", len(out.Stderr), lifecycle.MaxOutput/len(character)*len(character))
		Equal(w, "truncated", out.Truncated, true)
	})
}
