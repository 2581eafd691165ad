//go:build linux

package files

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/guest/server/textfile"
	"github.com/sandbind/sandbind/internal/guest/wire"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

var (
	someFolders = []string{"a", "b", "a.d", "c d"}
	someFiles   = []string{"x", "x.log", "y.log", "{x,y}", "#x", "!x", "café"}
	someGlobs   = slices.Concat(
		someFolders,
		someFiles,
		[]string{"*", "**", "*.log", "?", "[ax]*", "[!a]", `\#x`, `\!x`},
	)
)

func randomRules(random *rand.Rand) string {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var rules string
	for range 1 + random.IntN(4) {
		rules += pick("", "", "!") + pick("", "", "/") + pick(someGlobs...)
		for random.IntN(3) == 0 {
			rules += "/" + pick(someGlobs...)
		}
		rules += pick("", "", "/") + pick("\n", "\n", "\r\n", "  \n")
	}
	return rules
}

func TestASearchIgnoresWhatGitDoes(t *testing.T) {
	NeedProgram(t, "git")
	root := t.TempDir()
	git := func(args ...string) string {
		cmd := exec.Command("git", args...)
		cmd.Dir = root
		cmd.Env = []string{"GIT_CONFIG_NOSYSTEM=1"}
		return string(Must(cmd.Output())(t))
	}
	git("init", "-q")
	for _, folder := range []string{".", "a", "b", "a/b", "a/a", "a/b/a.d", "b/c d"} {
		OK(t, os.MkdirAll(path.Join(root, folder), 0o755))
		for _, name := range someFiles {
			OK(t, os.WriteFile(path.Join(root, folder, name), nil, 0o644))
		}
	}
	for seed := range uint64(Scale(200, 5000)) {
		random := rand.New(rand.NewPCG(seed, 0))
		rules := map[string]string{}
		for _, name := range []string{".gitignore", "a/.gitignore"} {
			rules[name] = randomRules(random)
			OK(t, os.WriteFile(path.Join(root, name), []byte(rules[name]), 0o644))
		}
		want := strings.FieldsFunc(
			git("ls-files", "-z", "--others", "--exclude-standard"),
			func(r rune) bool { return r == 0 },
		)
		found := Must(Workspace(root).Search(t.Context(), wire.Search{Path: ".", Glob: "*", Room: 1 << 20}, nil))(t)
		got := slices.DeleteFunc(strings.Split(found, "\n"), func(line string) bool { return line[0] == '[' })
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) {
			t.Fatalf("with %q it finds\n%q, and git\n%q", rules, got, want)
		}
	}
}

func TestEditsStopAtTheirDeadline(t *testing.T) {
	steps := []wire.Replacement{{Old: "a", New: "b"}}
	_, _, err := replace([]byte("a"), Must(textfile.ParseEncoding(""))(t), steps, time.Now().Add(-time.Second))
	Mentions(t, err, "take too long")
}
