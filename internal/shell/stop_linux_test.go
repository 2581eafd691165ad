package shell_test

import (
	"os/exec"
	"testing"

	"github.com/sandbind/sandbind/internal/shell"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// A shell with the process ID 9 waits for its child 10, which /proc lists first, and many others come between them.
// None leads a session, as when a command has ended and left children.
const childBeforeParent = `while /bin/true & wait $!; [ $! -lt 8 ]; do :; done
SANDBIND_COMMAND=$TAG sh -c 'sleep 600; :' &
until [ -e /proc/10 ]; do :; done
for _ in $(seq 200); do SANDBIND_COMMAND=$TAG sleep 600 & done
exec "$@"`

func TestStopLetsNoShellReportItsChildsDeath(t *testing.T) {
	NeedBubblewrap(t)
	for range 5 {
		tag := shell.NewTag()
		stop := tag.Stop(0, false)
		args := []string{"--unshare-user", "--unshare-pid", "--die-with-parent", "--ro-bind", "/", "/"}
		args = append(args, "--proc", "/proc", "--dev", "/dev", "sh", "-c", childBeforeParent, "sh")
		cmd := exec.CommandContext(t.Context(), "bwrap", append(args, stop.Argv...)...)
		cmd.Env = []string{"PATH=/usr/bin:/bin", "TAG=" + string(tag)}
		for name, value := range stop.Env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		Equal(t, "the output", string(Must(cmd.CombinedOutput())(t)), "")
	}
}
