package shell_test

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/shell"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// The emulators have one user, so this runs the real sudo, as nobody, in namespaces with a /tmp and a sudoers of
// their own. Root's processes have neither mark, and one of them has neither its parent nor one that is marked.
const underSudo = `mount -t tmpfs tmpfs /tmp && mount -t tmpfs tmpfs /run && cd /tmp || exit
printf 'Defaults !fqdn, !syslog, !use_pty\nnobody ALL=(ALL) NOPASSWD: ALL\n' >sudoers && chmod 440 sudoers && mount --bind sudoers /etc/sudoers || exit
as_nobody='setpriv --reuid 65534 --regid 65534 --clear-groups'
$as_nobody sh -c "$LAUNCHER" sh "$TAG" "$WORD" sudo sh -c '
	ulimit -w unlimited; (sleep 600 &); setsid sleep 600 & : >started; wait' &
until [ -e started ]; do kill -0 $! || exit; sleep 0.05; done
$as_nobody "$@"
sleep 0.2
grep -lsz '^600$' /proc/[0-9]*/cmdline | wc -l`

func TestStopReachesWhatRunsUnderSudo(t *testing.T) {
	for _, program := range []string{"sudo", "unshare", "setpriv", "dash"} {
		NeedProgram(t, program)
	}
	if os.Getuid() != 0 || exec.Command("unshare", "--mount", "--pid", "--fork", "true").Run() != nil {
		t.Skip("this needs root, with the right to make namespaces")
	}
	const launcher = `tag=$1; shift 2; (sandbind_mark "$tag"; sandbind_enter "$@"); exit`
	for useSudo, survivors := range map[bool]string{true: "0\n", false: "2\n"} {
		tag := shell.NewTag()
		stop := tag.Stop(10*time.Millisecond, useSudo)
		args := []string{
			"--mount",
			"--pid",
			"--net",
			"--fork",
			"--kill-child",
			"--mount-proc",
			"sh",
			"-c",
			underSudo,
			"sh",
		}
		cmd := exec.CommandContext(t.Context(), "unshare", append(args, stop.Argv...)...)
		cmd.Env = []string{
			"PATH=/usr/sbin:/usr/bin:/sbin:/bin",
			"LAUNCHER=" + shell.Enter + launcher,
			"TAG=" + string(tag),
			"WORD=" + tag.Launcher(),
		}
		for name, value := range stop.Env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		Equal(t, "the survivors", string(Must(cmd.Output())(t)), survivors)
	}
}
