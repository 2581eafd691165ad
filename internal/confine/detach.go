package confine

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"github.com/sandbind/sandbind/internal/shell"
)

//go:embed guard.sh
var guardSource string

var guardScript = shell.Script(guardSource)

// Lifetime says how long a detached command may run: while one path exists and two others do not.
type Lifetime struct {
	Present string
	Absent  [2]string
	// Lock stays open until the command and its descendants have died.
	Lock *os.File
}

// Detach starts a command that has no streams and outlives this process. It needs Linux, and a jail with no Group.
func (j Jail) Detach(c Command, life Lifetime) error {
	setsid, err := exec.LookPath("setsid")
	if err != nil {
		return fmt.Errorf("a lasting process needs setsid, from util-linux: %w", err)
	}
	how := launch{tag: shell.NewTag(), guarded: life.Lock}
	if j.Bubblewrap != "" {
		how.childTimeout = shell.ChildOutputTimeout
	}
	// setsid forks, since it is started as a leader, and so leaves this process no child to wait for.
	how.guard = []string{
		setsid, "/bin/sh", "-c", guardScript, "sandbind-guard",
		shell.StopScript, string(how.tag), life.Present, life.Absent[0], life.Absent[1],
	}
	// When there is no jail to end, stop.sh uses this variable to find descendants that have been given a new tag.
	const wrapper = `export DETACHED_SANDBIND_COMMAND="$SANDBIND_COMMAND"; exec "$@" </dev/null >/dev/null 2>&1`
	c.Argv = slices.Concat([]string{"/bin/sh", "-c", wrapper, "sh"}, c.Argv)
	p, err := j.start(c, how)
	if err == nil {
		p.Close()
	}
	return err
}
