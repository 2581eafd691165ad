package toolkit_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/workspace"
)

// printed returns what a command printed, without the lines of ours that follow.
func (h *host) printed(command string) string {
	h.Helper()
	before, _, _ := strings.Cut(h.shell(command).Output, "[Exit code")
	return strings.TrimSuffix(before, "\n")
}

func TestTheShellsFolderAndExportsCarryOver(t *testing.T) {
	on(t, testproviders.Usual, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		r := h.shell(
			`mkdir -p "my dir/é"; cd "my dir"; export A="a 'b'` + "\n" + `$HOME"; B=plain; f() { :; }; unset HOME`,
		)
		Contains(h, r.Text, `[The shell is in "my dir".`)
		const look = `echo "${PWD##*/}|${A%/*}|$B|${HOME-unset}"; type f 2>/dev/null`
		before := h.printed(look)
		Contains(h, before, "my dir|a 'b'\n", "||unset")
		h.nextTurn(func() { OK(h, h.Suspend(h.Context(), chat)) })
		Equal(h, "after a sleep", h.printed(look), before)

		for script, want := range map[string]string{
			"set -eux; export C=1; false; export C=2": "1", "export C=3; exit 4": "3", "trap 'echo bye' EXIT; export C=5": "5",
			"set -eux; trap 'echo bye' EXIT; export C=9; false": "9",
			"export C=6 PATH=/nowhere; (export C=7)":            "6",
		} {
			if said := h.shell(script).Text; strings.Contains(said, "sandbind") {
				h.Errorf("%s shows our own commands: %s", script, said)
			}
			Equal(h, "after "+script, h.printed("echo $C; PATH=/usr/bin:/bin"), want)
		}
		Contains(h, h.shell("echo\nno-such-program").Text, "line 2: no-such-program: command not found", "code 127")
		Contains(h, h.shell("export BIG=$(printf %70000s) C=8").Text, "too large to carry over: BIG.")
		Contains(h, h.shell("export BIG=$(printf %140000s) C=0").Text, "too large to carry over: all")
		Equal(h, "a script's own trap", h.printed(`trap 'echo "bye $?"' EXIT; (trap - EXIT); exit 3`), "bye 3")
		Equal(h, "a log's first line", h.printed("exec > >(tee /dev/null) 2>&1; echo hello"), "hello")

		h.shell("cd é; rmdir ../é")
		h.refused(h.shell("touch misplaced"), "did not run", `"my dir/é", is gone`)
		Equal(h, "the next", h.shell("ls misplaced 2>/dev/null; echo $C").Text, "8\n[Exit code 0.]")
	})
}

func TestTheShellsFolderComesAlongToANewSandbox(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{}, func(h *host) {
		h.shell("mkdir build; cd build; export A=1")
		h.nextTurn(func() { OK(h, h.Move(h.Context(), chat, "", workspace.Transfer)) })
		Contains(h, h.shell(`echo "${PWD##*/}|$A"`).Text, "the shell's variables", "build|\n")
	})
}

func TestACommandThatEndsLateDoesNotUndoALaterOne(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{YieldAfter: 300 * time.Millisecond}, func(h *host) {
		slow := h.shell("until [ -e /workspace/go ]; do sleep 0.05; done; cd /usr")
		h.until(h.shell("cd /tmp; touch /workspace/go"), "Exit code")
		h.until(slow, "Exit code")
		said, _ := h.until(h.shell("pwd"), "Exit code")
		Contains(h, said, "/tmp\n")
	})
}

func TestAShellsOwnTimeLimit(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{}, func(h *host) {
		h.refused(
			h.call("shell", args{"command": "echo begun; sleep 300", "timeout": 1}),
			"begun\n",
			"time limit of 1s",
		)
		Equal(
			h,
			"its own code of 124",
			h.call("shell", args{"command": "exit 124", "timeout": 120000}).Text,
			"[Exit code 124.]",
		)
		h.refused(h.call("shell", args{"command": "true", "timeout": -1}), "negative")
	})
}

func TestACommandWithATerminal(t *testing.T) {
	on(t, testproviders.Usual, toolkit.Config{YieldAfter: 300 * time.Millisecond}, func(h *host) {
		const script = `stty size; python3 -c 'import getpass; print(len(getpass.getpass()))'; cat; echo done; sleep 300`
		said, r := h.until(h.call("shell", args{"command": script, "terminal": true}), "Password:")
		Contains(h, said, "50 200\n")
		handle := h.handleIn(r)
		said, _ = h.until(h.call("process", args{"handle": handle, "input": "hunter2\n"}), "\n7\n")
		Equal(h, "whether the password was echoed", strings.Contains(said, "hunter2"), false)
		h.until(h.call("process", args{"handle": handle, "input": "no newline", "end_input": true}), "done")
		h.until(h.call("process", args{"handle": handle, "input": "\x03"}), "Exit code 130")
	})
}

func TestAResultNamesWhatWasChangedOrDeleted(t *testing.T) {
	on(t, []string{"local", "docker"}, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		want := func(r toolkit.Result, files, deleted string) {
			h.Helper()
			var names []string
			for _, f := range r.Files {
				names = append(names, f.Path)
			}
			Equal(h, "changed, and deleted", fmt.Sprint(names, r.Deleted), "["+files+"] ["+deleted+"]")
		}
		want(h.shell("mkdir -p d/e node_modules; touch a b d/e/f node_modules/x"), "a b d/e/f", "")
		for i := range 20 { // Several of these fall within one tick of the file system's clock.
			want(h.shell(fmt.Sprint("echo ", i%10, " >a")), "a", "")
			want(h.call("write_file", args{"path": "b", "content": "b"}), "b", "")
			want(h.shell("true"), "", "")
		}
		h.put("upload", "")
		OK(h, h.lease.RemoveAll(h.Context(), "b"))
		want(h.shell("rm upload; touch brief; rm brief a; echo >a"), "a", "upload")
		want(h.shell("mv d moved"), "moved/e/f", "d/")
		r := h.callAs("1", "python", args{"code": "import os; os.remove('moved/e/f')"})
		want(r, "", "moved/e/f")
		Contains(h, r.Text, `[Deleted: "moved/e/f"]`)
		h.shell("touch $(seq 200)")
		want(h.callAs("1", "python", args{"code": "import os; os.remove('moved/e/f')"}), "", "moved/e/f")
		r = h.shell("rm $(seq 200)")
		Equal(h, "many", fmt.Sprint(len(r.Deleted), strings.HasSuffix(r.Text, "and more]")), "100 true")
	})
}

func TestACommandThatPrintsWithoutEnd(t *testing.T) {
	on(t, []string{"local", "daytona"}, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		r := h.shell("echo first; yes | head -c 100000000; echo last")
		Contains(h, r.Text, "first\ny\n", " of 100000011 bytes are left out", "y\nlast\n[Exit code 0.]")
	})
}

func TestADetachedJobGoesOnAndTheScriptsCodeIsTold(t *testing.T) {
	on(t, []string{"local", "docker"}, toolkit.Config{YieldAfter: 300 * time.Millisecond}, func(h *host) {
		const job = "until [ -e go ]; do sleep 0.05; done; echo finished"
		_, r := h.until(h.shell("(setsid nohup sh -c '"+job+"' &); exit 3"), "has ended with exit code 3")
		for range 3 { // A child would be killed within this time.
			r = h.call("process", args{"handle": h.handleIn(r)})
		}
		h.put("go", "")
		said, _ := h.until(r, "[Exit code 3.]")
		Contains(h, said, "finished")
	})
}
