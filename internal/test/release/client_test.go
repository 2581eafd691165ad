package release

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/sandbind/sandbind"
	"github.com/sandbind/sandbind/internal/calllog"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/toolkit/preview"
)

// openClient opens a copy of what testdata/clientwriter left. Each session had the same four messages. Then "asleep"
// was suspended, and the sandbox of "lost" was deleted behind the client's back.
func openClient(t *testing.T) (*deployment, *sandbind.Client) {
	NeedBubblewrap(t)
	d := unpackArchive(t, "client.tar.gz")
	client := Must(sandbind.Open(t.Context(), sandbind.Config{
		Dir:      d.path("data"),
		Provider: testproviders.Local(t, d.path("sandboxes"), false),
		Previews: preview.Config{URL: "https://previews.example"},
		Logger:   slog.New(slog.DiscardHandler),
	}))(t)
	t.Cleanup(func() { OK(t, client.Close(context.Background())) })
	return d, client
}

func TestAClientsDirOpensWhole(t *testing.T) {
	t.Parallel()
	NeedProgram(t, "/usr/bin/python3")
	for _, session := range []string{"asleep", "lost"} {
		t.Run(session, func(t *testing.T) {
			d, client := openClient(t)
			ctx, key := t.Context(), keyOf(session)

			var calls []string
			for _, call := range Must(calllog.Read(ctx, client.Backups().Storage, key, 10))(t) {
				calls = append(calls, fmt.Sprintf("%s:%s:%s", call.Message, call.Tool, call.Outcome))
			}
			Equal(t, "the calls", fmt.Sprint(calls), "[1:shell:ok 2:shell:exit 3:run_python:ok 4:preview:ok]")

			page := httptest.NewRecorder()
			Must(client.Previews())(t).ServeHTTP(page, httptest.NewRequest(http.MethodGet, d.Links[session], nil))
			Equal(t, "the page", page.Body.String(), "héllo from "+session+"\n")

			OK(t, client.Turn(ctx, key, "today", func(ctx context.Context, turn *sandbind.Turn) error {
				lease := Must(turn.Lease(ctx))(t)
				d.checkFiles(lease)
				d.checkVariables(lease)
				return nil
			}))

			OK(t, client.Rewind(ctx, key, "2"))
			Equal(t, "the draft", string(Must(fs.ReadFile(Must(client.Files(ctx, key))(t), "draft"))(t)), "first\n")
		})
	}
}
