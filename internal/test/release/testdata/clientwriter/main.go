// Command clientwriter leaves a client's Dir in the working directory, in the formats that release 0.3 introduced.
// client.tar.gz is its output, without the guest's program, and is never written again.
package main

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"time"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/preview"
)

const century = 100 * 365 * 24 * time.Hour

const files = `mkdir site empty; echo "héllo from $SESSION" >site/index.html; ln -s site/index.html link
printf 'echo ran' >run; chmod 750 run; ln run hard; touch -d @1700000000.123456789 run
yes line | head -n 600000 >long; truncate -s 5000000 sparse; echo first >draft`

const cell = `import json as j
rows = [1, 2, 3]
same = rows
def double(n): return 2 * n
class Point:
    def __init__(self, x): self.x = x
point = Point(7)`

func main() {
	ctx := context.Background()
	provider := must(local.New(ctx, local.Config{Dir: "sandboxes"}))
	sb := must(sandbind.Open(ctx, sandbind.Config{
		Dir:      "data",
		Provider: provider,
		Policy:   lifecycle.Policy{DeleteAfter: century},
		Previews: preview.Config{URL: "https://previews.example"},
		Tools:    toolkit.Config{LinkLifetime: century},
	}))
	links := map[string]string{}
	for _, session := range []string{"asleep", "lost"} {
		key := sandbind.Key{Tenant: "acmé", Session: session}
		say := func(message, tool string, arguments map[string]any) toolkit.Result {
			var result toolkit.Result
			check(sb.Turn(ctx, key, message, func(ctx context.Context, t *sandbind.Turn) (err error) {
				result, err = t.Call(ctx, toolkit.Call{Name: tool, Arguments: must(json.Marshal(arguments))})
				return err
			}))
			return result
		}
		say("1", toolkit.Shell, map[string]any{"command": strings.ReplaceAll(files, "$SESSION", session)})
		say("2", toolkit.Shell, map[string]any{"command": "echo second >draft; exit 3"})
		say("3", toolkit.Python, map[string]any{"code": cell})
		server := map[string]any{"port": 8000, "command": "python3 -m http.server -d site 8000"}
		links[session] = say("4", toolkit.Preview, server).Link
		check(sb.Manager().Suspend(ctx, key))
		if session == "lost" {
			sandbox, _ := must(sb.Manager().Status(ctx, key)).Current()
			check(provider.Delete(ctx, sandbox.ID))
		}
	}
	check(sb.Close(ctx))
	check(os.WriteFile("facts.json", must(json.Marshal(map[string]any{"Links": links})), 0o644))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
