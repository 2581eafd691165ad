package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testcluster"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/internal/test/testservers"
)

const moduleRoot = "../.."

// notRun has the starts of the manual's command lines that this test leaves to others, with the reasons.
var notRun = map[string]string{
	"go ":           "the root package's tests check these, and .ci/run and .ci/outside run the README's",
	"SANDBIND_TEST": "the same",
	".ci/":          "these are CI's own",
	"export ":       "the same",
	"docker build ": "it needs a registry, so .ci/image builds the same file on a base of its own",
	"docker run ":   "it starts the reader's application",
}

// reader types a page's commands into a shell. The folder has an application's Dir, named "data", in which the session
// "chat-42" of the tenant "acme" has had the messages "message-1" and "message-2".
type reader struct {
	*application
	folder string
}

func newReader(t *testing.T) *reader {
	r := &reader{application: newApplication(t, testproviders.New(t, "local")), folder: t.TempDir()}
	t.Setenv("SANDBIND_DATA", "")
	key := chatKey
	key.Session = "chat-42"
	r.say(key, "message-1", "mkdir out; echo one >out/report.txt")
	r.say(key, "message-2", "echo two >>out/report.txt")
	OK(t, r.client.Close(t.Context()))

	root := Must(filepath.Abs(moduleRoot))(t)
	r.link(r.dir, "data")
	r.link(filepath.Join(root, "providers"), "providers")
	self := Child(t, "cli")
	r.link(self.Path, "sandbind")
	t.Setenv("PATH", r.folder+string(os.PathListSeparator)+os.Getenv("PATH"))
	return r
}

func (r *reader) link(target, name string) { OK(r, os.Symlink(target, filepath.Join(r.folder, name))) }

// setUpFor provides the engine, the cluster or the database that some commands name, or skips the test.
func (r *reader) setUpFor(commands string) {
	r.Setenv("IMAGE", testcluster.Image)
	if strings.Contains(commands, "--provider docker") {
		testdocker.Need(r)
	}
	if strings.Contains(commands, "kubectl") {
		admin := testcluster.Need(r)
		r.Cleanup(func() { admin.Kubectl("delete", "--wait=false", "--ignore-not-found", "namespace", "sandboxes") })
		kubeconfig := os.Getenv("SANDBIND_TEST_CLUSTER")
		r.Setenv("KUBECONFIG", kubeconfig)
		r.Setenv("KUBECACHEDIR", r.TempDir())
		r.link(admin.Command().Path, "kubectl")
	}
	if strings.Contains(commands, "$DATABASE_URL") {
		r.Setenv("DATABASE_URL", testservers.Postgres(r).URL)
	}
}

func (r *reader) typeLine(line string) {
	shell := exec.CommandContext(r.Context(), "sh", "-c", line)
	shell.Dir = r.folder
	shell.Env = Child(r, "cli").Env
	output, err := shell.CombinedOutput()
	if err != nil {
		r.Errorf("%s\n%v: %s", line, err, output)
	}
}

func TestTheManualsCommandsWorkAsTheyAreWritten(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```")
	pages := append(Must(filepath.Glob(moduleRoot+"/docs/*.md"))(t), moduleRoot+"/README.md")
	var found int
	for _, page := range pages {
		var lines []string
		for _, block := range blocks.FindAllStringSubmatch(string(Must(os.ReadFile(page))(t)), -1) {
			lines = slices.AppendSeq(lines, strings.Lines(strings.ReplaceAll(block[1], "\\\n", "")))
		}
		for start := range notRun {
			lines = slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, start) })
		}
		if len(lines) == 0 {
			continue
		}
		found += len(lines)
		t.Run(filepath.Base(page), func(t *testing.T) {
			r := newReader(t)
			r.setUpFor(strings.Join(lines, ""))
			for _, line := range lines {
				r.typeLine(line)
			}
		})
	}
	Equal(t, "whether the commands were found", found > 20, true)
}
