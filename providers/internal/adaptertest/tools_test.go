package adaptertest

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/gateway"
	"github.com/sandbind/sandbind/internal/test/testinternet"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/inputs"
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

// testOffers runs a turn that uses a function, an input and, if the provider can, the gateway.
func testOffers(t *testing.T, p providers.Provider, hasGateway bool) {
	large := strings.Repeat("\x00\xff\n", 1<<20)
	double := func(_ context.Context, in struct{ Text string }) (string, error) { return in.Text + in.Text, nil }
	cfg := sandbind.Config{
		Dir:       t.TempDir(),
		Provider:  p,
		Logger:    slog.New(slog.DiscardHandler),
		Functions: []sandbind.Function{sandbind.Func("double", "", double)},
		Inputs: func(context.Context, sandbind.Key) ([]sandbind.Input, error) {
			return []sandbind.Input{{Name: "docs", FS: fstest.MapFS{"large": {Data: []byte(large)}}}}, nil
		},
	}
	digest := fmt.Sprintf("%x", sha256.Sum256([]byte(large)))
	commands := map[string]string{
		"app double --Text é":                        `"éé"`,
		"sha256sum " + inputs.Folder + "/docs/large": digest,
	}
	if hasGateway {
		internet := testinternet.New(t)
		internet.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			Must(w.Write(Must(io.ReadAll(r.Body))(t)))(t)
		})
		network := internet.Behind(gateway.Config{Allow: []gateway.Rule{{Host: "example.com", Paths: []string{"/"}}}})
		cfg.Gateway = &network
		commands["curl -sST "+inputs.Folder+"/docs/large https://example.com | sha256sum"] = digest
	}
	sb := Must(sandbind.Open(t.Context(), cfg))(t)
	defer sb.Close(context.Background())
	key := sandbind.Key{Tenant: "acme", Session: "chat"}
	OK(t, sb.Turn(t.Context(), key, "1", func(ctx context.Context, turn *sandbind.Turn) error {
		for command, want := range commands {
			arguments := Must(json.Marshal(map[string]string{"command": command}))(t)
			Contains(t, Must(turn.Call(ctx, toolkit.Call{Name: toolkit.Shell, Arguments: arguments}))(t).Text, want)
		}
		return nil
	}))
}
