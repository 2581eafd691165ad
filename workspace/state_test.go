package workspace_test

import (
	"fmt"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/workspace"
)

const (
	withState = `mkdir -p project .sandbind/services .sandbind/python; echo 1 >project/a.py; echo 2 >other
		echo 3 >.sandbind/services/web.json; seq 300000 >.sandbind/python/x; ln .sandbind/python/x .sandbind/python/y`
	listFiles = `find . -type f -printf '%P:%n:%s\n' | LC_ALL=C sort | xargs`
	variables = ".sandbind/python/x:2:1988895 .sandbind/python/y:2:1988895 "
	services  = ".sandbind/services/web.json:1:2 "
)

var narrowOptions = map[string]struct {
	options workspace.Options
	want    string
}{
	"Include": {workspace.Options{Include: []string{"*.py"}}, variables + services},
	"Exclude": {workspace.Options{Exclude: []string{".*", "*.json", "other"}}, variables + services},
	"Root":    {workspace.Options{Root: "project", Include: []string{"*.py"}}, variables + services},

	"excluded by name":      {workspace.Options{Exclude: []string{".sandbind/python", "other"}}, services},
	"by name, beside Root":  {workspace.Options{Root: "project", Exclude: []string{".sandbind/python"}}, services},
	"all of it beside Root": {workspace.Options{Root: "project", Exclude: []string{".sandbind"}}, ""},
}

func TestVariablesAndServicesAreInEveryBackup(t *testing.T) {
	t.Parallel()
	for name, c := range narrowOptions {
		for _, incremental := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " incremental ", incremental), func(t *testing.T) {
				t.Parallel()
				p := newBackend(t, "local")
				h := newHost(t, lifecycle.Policy{}, p)
				h.backups.Incremental, h.backups.Options = incremental, c.options
				h.work(withState + "; echo 4 >.sandbind/services/gone.json")
				Equal(t, "left out", len(h.work("rm .sandbind/services/gone.json").Omitted()), 0)
				saved := h.work("true")
				h.lose(p)
				_, files := h.turn(listFiles)
				Equal(t, "after a loss", files, c.want+"project/a.py:1:2\n")

				m := h.manager()
				Must(h.backups.Fork(t.Context(), m, chat, saved.ID, child))(t)
				Equal(t, "in a fork", shell(t, Must(m.Acquire(t.Context(), child))(t), listFiles), files)
			})
		}
	}
}

func TestVariablesAndServicesGoAlongInEveryMove(t *testing.T) {
	t.Parallel()
	for name, c := range narrowOptions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newBackend(t, "local")
			from, to := newSandbox(t, p), newSandbox(t, p)
			shell(t, from, withState)
			OK(t, workspace.TransferWith(c.options)(t.Context(), from, to))
			Equal(t, "the files", shell(t, to, listFiles), c.want+"project/a.py:1:2\n")
		})
	}
}

func TestAStateFolderThatIsNoFolderFailsNoBackup(t *testing.T) {
	t.Parallel()
	h := newHost(t, lifecycle.Policy{}, newBackend(t, "local"))
	h.backups.Options.Root = "project"
	for _, line := range []string{"touch .sandbind", "ln -sf /etc .sandbind"} {
		Equal(t, "left out after "+line, fmt.Sprint(h.work(line).Omitted()), "[{.sandbind-state unreadable}]")
	}
}
