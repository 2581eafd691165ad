package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
)

func TestMain(m *testing.M) {
	Roles(map[string]func([]string) error{"main": func([]string) error {
		main()
		return nil
	}})
	os.Exit(m.Run())
}

func TestTheREADMEShowsThisCode(t *testing.T) {
	code := regexp.MustCompile(`(?s)func main\(\) \{.*?\n\}\n`).Find(Must(os.ReadFile("main.go"))(t))
	Contains(t, string(Must(os.ReadFile("../../README.md"))(t)), "```go\n"+string(code)+"```")
}

func TestItRunsAsItSays(t *testing.T) {
	NeedBubblewrap(t)
	dir := t.TempDir()
	testproviders.Local(t, filepath.Join(dir, "sandboxes"), false) // It ends the sandbox's processes.
	for _, want := range []string{"1 turns\n", "2 turns\n"} {
		child := Child(t, "main")
		child.Dir = dir
		Contains(t, string(Must(child.CombinedOutput())(t)), want)
	}
}
