package adaptertest

import (
	"context"
	"encoding/json"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
)

// testTools shows that the guest can be installed and reached through a daemon, and outlasts its relays.
func testTools(t *testing.T, p providers.Provider) {
	m := Must(lifecycle.New(t.Context(), memstore.New(), lifecycle.Config{
		Namespace:    "test",
		Logger:       slog.New(slog.DiscardHandler),
		Environments: []lifecycle.Environment{{Name: "here", Provider: p}},
	}))(t)
	defer m.Close(context.Background())
	kit := Must(toolkit.New(toolkit.Config{YieldAfter: 3 * time.Second}))(t)
	type args = map[string]any
	turn := func(ctx context.Context, name string, a args) (string, error) {
		lease := Must(m.Acquire(ctx, binding.Key{Tenant: "acme", Session: "chat"}))(t)
		defer lease.Release()
		result, err := kit.Call(ctx, lease, toolkit.Call{Name: name, Arguments: Must(json.Marshal(a))(t)})
		return result.Text, err
	}
	call := func(name string, a args) string { return Must(turn(t.Context(), name, a))(t) }

	call("write_file", args{"path": "large", "content": strings.Repeat("é\x01\n", 200_000)})
	Contains(t, call("shell", args{"command": "cat large; export SIZE=$(wc -c <large); rm large"}), "Deleted")
	call("python", args{"code": "unsavable = (n for n in range(3))"})
	handle := regexp.MustCompile(`shell-\S+`).
		FindString(call("shell", args{"command": "cat; echo $SIZE", "terminal": true}))
	Contains(t, call("process", args{"handle": handle, "input": "typed\n", "end_input": true}), "typed\n800000\n")

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	Is(t, Err(turn(ctx, "python", args{"code": "while True: pass"})), context.DeadlineExceeded)
	Equal(t, "the same Python", call("python", args{"code": "next(unsavable)"}), "0")
	Contains(t, call("shell", args{"command": "pkill -9 guest; sleep 300"}), "was ended")
	Contains(t, call("shell", args{"command": "echo $SIZE"}), "800000")
}
