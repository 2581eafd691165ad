package main

import (
	"os"
	"regexp"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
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
	for _, want := range []string{"created, turn 1\n", "reused, turn 2\n"} {
		child := Child(t, "main")
		child.Dir = dir
		Equal(t, "output", string(Must(child.CombinedOutput())(t)), want)
	}
}
