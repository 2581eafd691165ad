package main

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/sandbind/sandbind"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/internal/test/testservers"
	"github.com/sandbind/sandbind/usage"
)

func TestTheGuideShowsThisCode(t *testing.T) {
	code := regexp.MustCompile(`(?s)func openSandboxes.*?\n\}\n`).Find(Must(os.ReadFile("main.go"))(t))
	Contains(t, string(Must(os.ReadFile("../../docs/guide.md"))(t)), "```go\n"+string(code)+"```")
}

func TestTwoReplicasShareASession(t *testing.T) {
	t.Setenv("DATABASE_URL", testservers.Postgres(t).URL)
	t.Setenv("BACKUPS_URL", "file://"+t.TempDir())
	ctx, provider := t.Context(), testproviders.New(t, "e2b")
	first := Must(openSandboxes(ctx, provider))(t)
	defer first.Close(ctx)
	second := Must(openSandboxes(ctx, provider))(t)
	defer second.Close(ctx)

	key := sandbind.Key{Tenant: "acme", Session: "chat"}
	OK(t, first.Upload(ctx, key, "notes", strings.NewReader("kept")))
	Equal(t, "the file", string(Must(fs.ReadFile(Must(second.Files(ctx, key))(t), "notes"))(t)), "kept")
	OK(t, second.Delete(ctx, key))
	Eventually(t, "the usage", func() bool { return len(Must(first.Usage(ctx, usage.Query{}))(t)) == 1 })
}
