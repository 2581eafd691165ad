package toolkit_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/e2b/e2btest"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/python"
)

// counting is a provider that counts its sandboxes' commands.
type counting struct {
	providers.Provider
	commands *atomic.Int64
	// onlyExec hides every ability, and reads all of a command's input before it starts, as an outsider's may.
	onlyExec bool
	// edit, if set, may change each command.
	edit func(context.Context, *providers.Command) context.Context
}

func (p counting) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	sandbox, err := p.Provider.Connect(ctx, id)
	return countingSandbox{sandbox, p}, err
}

type countingSandbox struct {
	providers.Sandbox
	provider counting
}

func (s countingSandbox) As(target any) bool { return !s.provider.onlyExec && s.Sandbox.As(target) }

func (s countingSandbox) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	s.provider.commands.Add(1)
	if s.provider.onlyExec && cmd.Stdin != nil {
		input, err := io.ReadAll(cmd.Stdin)
		if err != nil {
			return providers.Result{}, err
		}
		cmd.Stdin = bytes.NewReader(input)
	}
	if s.provider.edit != nil {
		ctx = s.provider.edit(ctx, &cmd)
	}
	return s.Sandbox.Exec(ctx, cmd)
}

func TestATurnCostsOneCommandOrOneForEachCall(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]int64{"local": 1, "docker": 1, "e2b": 1, "daytona": 10, "docker, only Exec": 10} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			name, onlyExec := strings.CutSuffix(name, ", only Exec")
			p := counting{Provider: testproviders.New(t, name), commands: new(atomic.Int64), onlyExec: onlyExec}
			h := newHost(t, p, toolkit.Config{})
			h.turn()
			p.commands.Store(0)
			h.turn()
			Equal(t, "commands", p.commands.Load(), want)
		})
	}
}

func TestTheGuestIsKilled(t *testing.T) {
	on(t, testproviders.Usual, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		port := testproviders.FreePort(h)
		h.call("preview", args{"port": port, "command": fmt.Sprint("python3 -m http.server -b 127.0.0.1 ", port)})
		h.python("kept = 1")
		h.shell("mkdir sub; cd sub; export A=1")
		Equal(h, "after a gentle kill", h.shell("pkill guest; pkill -f serve; echo alive").Output[:5], "alive")

		patient := h.kit
		h.kit = Must(toolkit.New(toolkit.Config{YieldAfter: time.Millisecond}))(h)
		h.handleIn(h.shell("while echo >>/var/tmp/ticks; do sleep 0.05; done"))
		h.kit = patient
		r := h.shell("echo ran >>runs; echo before; sleep 0.2; pkill -9 guest; sleep 300")
		h.refused(
			r,
			"before\n[The command was ended before it had finished",
			`The command "while echo`,
			"started again",
		)
		Contains(h, h.shell(": >/var/tmp/ticks; sleep 0.3; cat /var/tmp/ticks runs; echo $A").Text, "ran\n1\n[Exit")
		Contains(h, h.python("kept").Text, "came back: kept", "]\n1")
	})
}

func TestTheGuestsFilesAreRemovedOrDamaged(t *testing.T) {
	on(t, []string{"local", "e2b", "daytona"}, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		h.python("unsavable = (n for n in range(3))")
		Equal(h, "the command that removes them", h.shell("rm -rf /var/tmp/*; echo gone").Text, "gone\n[Exit code 0.]")
		h.nextTurn(func() {})
		Equal(h, "the same Python", h.python("next(unsavable)").Text, "0")

		h.shell(
			`for file in /var/tmp/sandbind/guest-*; do rm "$file"; printf '\177ELF' >"$file"; chmod +x "$file"; done`,
		)
		h.nextTurn(func() {})
		Equal(h, "after damage", h.python("next(unsavable)").Text, "1")
	})
}

func TestAStoppedGuestIsWokenByTheNextRelay(t *testing.T) {
	on(t, []string{"e2b"}, toolkit.Config{}, func(h *host) {
		h.python("unsavable = (n for n in range(3))")
		h.nextTurn(func() {})
		Must(h.lease.Run(h.Context(), "pkill", "-STOP", "-f", "guest-.* serv[e]"))(h)
		Equal(h, "the same Python", h.python("next(unsavable)").Text, "0")
	})
}

func newSmallHost(t *testing.T) *host {
	NeedBubblewrap(t)
	emulator := Must(e2btest.New(e2btest.Config{DiskSize: 8 << 20}))(t)
	t.Cleanup(func() { OK(t, emulator.Close()) })
	return newHost(t, Must(e2b.New(emulator.ClientConfig()))(t), toolkit.Config{YieldAfter: time.Minute})
}

func TestAFullDiskCanBeCleared(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"running", "killed", "never installed"} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			h := newSmallHost(t)
			if state != "never installed" {
				h.shell("true")
			}
			if state == "killed" {
				Must(h.lease.Run(h.Context(), "pkill", "-9", "guest"))(h)
			}
			Must(h.lease.Run(h.Context(), "sh", "-c", "cat /dev/zero >big.bin"))(h)
			h.refused(h.call("write_file", args{"path": "f", "content": "a"}), "disk is full")
			Contains(h, h.call("list_files", nil).Text, "big.bin")
			Contains(h, h.shell("seq 3; ls").Text, "1\n2\n3\nbig.bin")
			Contains(h, h.python("print(6 * 7)").Text, "all variables, as saving fails (No space", "]\n42")
			Equal(h, "the removal", h.shell("rm big.bin").Text, "[Exit code 0.]\n[Deleted: \"big.bin\"]")
			Contains(h, h.call("write_file", args{"path": "f", "content": "a"}).Text, "Written")
		})
	}
}

func TestNoFolderLetsTheGuestRun(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{}, func(h *host) {
		Must(h.lease.Run(h.Context(), "touch", "/var/tmp/sandbind"))(h)
		err := Err(h.kit.Call(h.Context(), h.lease, request("", "list_files", nil)))
		Is(h, err, providers.ErrCapacity)
		Mentions(h, err, "cannot be installed", "/var/tmp is full or read-only")
	})
}

// A dead replica neither closes its relay's input nor reads its output.
func TestAnotherReplicaFinishesTheCallOfADeadOne(t *testing.T) {
	testproviders.On(t, testproviders.Real, func(t *testing.T, real providers.Provider) {
		var isDead atomic.Bool
		buried := make(chan struct{})
		freeze := func(ctx context.Context, cmd *providers.Command) context.Context {
			stdin, stdout := cmd.Stdin, cmd.Stdout
			if isDead.Load() || stdin == nil {
				return ctx
			}
			await := func() {
				if isDead.Load() {
					<-buried
				}
			}
			cmd.Stdin = providerkit.ReaderFunc(func(p []byte) (int, error) {
				defer await()
				return stdin.Read(p)
			})
			cmd.Stdout = providerkit.WriterFunc(func(p []byte) (int, error) {
				await()
				return stdout.Write(p)
			})
			return ctx
		}
		h := newHost(
			t,
			counting{Provider: real, commands: new(atomic.Int64), edit: freeze},
			toolkit.Config{YieldAfter: time.Minute},
		)
		var doomed sync.WaitGroup
		defer doomed.Wait()
		defer close(buried)
		const script = "echo ran >>runs; echo begun; until [ -e go ]; do sleep 0.05; done; echo finished"
		calls := []toolkit.Call{
			request("1", "shell", args{"command": script}),
			request("2", "python", args{"code": "!" + script}),
		}
		for _, call := range calls {
			begun := make(chan struct{})
			lease := Must(h.Acquire(t.Context(), chat))(t)
			defer lease.Release()
			doomed.Go(func() { _, _ = h.kit.Call(t.Context(), lease, onOutput(call, func() { close(begun) })) })
			<-begun
		}
		isDead.Store(true)
		h.put("go", "")
		for _, call := range calls {
			r := Must(h.kit.Call(t.Context(), h.lease, call))(t)
			Contains(t, r.Text, "begun\nfinished")
			Equal(t, "it is remembered", r.Remembered, true)
		}
		h.wantFile("runs", "ran\nran\n")
	})
}

func TestReplicasThatStartAtOnceShareOneGuestAndOneRun(t *testing.T) {
	on(t, testproviders.Usual, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		var replicas sync.WaitGroup
		said := make([]string, 4)
		for i := range said {
			lease := Must(h.Acquire(h.Context(), chat))(h)
			defer lease.Release()
			replicas.Go(func() {
				r, err := h.kit.Call(
					h.Context(),
					lease,
					request("1", "shell", args{"command": "echo ran >>runs; echo $PPID"}),
				)
				said[i] = fmt.Sprint(r.Output, err)
			})
		}
		replicas.Wait()
		for _, text := range said {
			Equal(h, "a replica's result", text, h.shell("echo $PPID").Output+"<nil>")
		}
		h.wantFile("runs", "ran\n")
	})
}

func TestALeaseGoesOnAfterItsSandboxHasSleptBehindItsBack(t *testing.T) {
	on(t, testproviders.Usual, toolkit.Config{}, func(h *host) {
		h.python("kept = 1")
		OK(h, python.Flush(h.Context(), h.lease))
		OK(h, h.provider.Suspend(h.Context(), h.lease.ID()))
		r := h.python("kept")
		Equal(h, "the variable", r.Output, "1")
		_, keepsProcesses := h.provider.(*e2b.Provider)
		Equal(h, "whether Python is the same", len(r.Notices) == 0, keepsProcesses)
	})
}

func TestALeasesVariablesReachOnlyItsOwnCalls(t *testing.T) {
	on(t, testproviders.Usual, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		with := func(variables map[string]string) {
			h.lease.Release()
			h.lease = Must(h.Acquire(h.Context(), chat, lifecycle.WithEnvVars(variables)))(h)
		}
		with(map[string]string{"TOKEN": "secret-first"})
		Contains(h, h.shell(`export AUTH="Bearer $TOKEN" PLAIN=1; echo ${#TOKEN}`).Text, "12")
		with(map[string]string{"TOKEN": "secret-second"})
		Equal(h, "with another", h.shell(`echo "${AUTH#*-} ${TOKEN#*-}"`).Output, "second second")
		with(nil)
		const look = `echo "$AUTH$TOKEN$PLAIN"; grep -rlsD skip 'secret-[fs]' . /var/tmp /proc/[0-9]*/environ; true`
		Equal(h, "with none", h.shell(look).Output, "1\n"+
			"[These variables are no longer set, since they held a secret that has been withdrawn: AUTH.]")

		with(
			map[string]string{
				"TOKEN": "secret-first\n",
				"PW":    "short",
				"KEY":   "a",
				"STAGE": "production",
				"PATH":  "/bin",
			},
		)
		h.shell(`export TOKEN=$(echo $TOKEN) PGPASSWORD=$PW NODE_ENV=production PATH=/mine:$PATH; unset KEY`)
		h.shell("export LATER=1")
		with(map[string]string{"TOKEN": "new", "PW": "other", "KEY": "b", "STAGE": "staging-2", "PATH": "/usr/bin"})
		Equal(
			h,
			"after a rotation",
			h.printed("echo $TOKEN $PGPASSWORD $KEY ${NODE_ENV%tion} $PATH"),
			"new other b produc /mine:/usr/bin",
		)
	})
}

func TestACommandReachesAServiceOnLocalhostWithTheNetworkClosed(t *testing.T) {
	on(t, []string{"local", "docker"}, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		h.put("index.html", "served")
		h.call("preview", args{"port": 8000, "command": "python3 -m http.server 8000"})
		const fetch = `python3 -c "import urllib.request as r; print(r.urlopen('http://localhost:8000').read())"`
		Contains(h, h.shell(fetch).Text, "served")
		Contains(h, Must(h.lease.Run(h.Context(), "sh", "-c", fetch))(h).Stdout, "served")
	})
}

func TestAWarmedSandboxNeedsNoUpload(t *testing.T) {
	t.Parallel()
	p := counting{Provider: testproviders.New(t, "e2b"), commands: new(atomic.Int64)}
	h := newHost(t, p, toolkit.Config{})
	OK(t, toolkit.Warm(t.Context(), Must(p.Connect(t.Context(), h.lease.ID()))(t)))
	p.commands.Store(0)
	h.shell("true")
	Equal(t, "commands", p.commands.Load(), 1)
}

func TestAMachineThatTheGuestCannotRunOn(t *testing.T) {
	t.Parallel()
	mac := func(ctx context.Context, cmd *providers.Command) context.Context {
		*cmd = providers.Command{Shell: "echo missing Darwin arm64", Stdout: cmd.Stdout}
		return ctx
	}
	h := newHost(
		t,
		counting{Provider: testproviders.New(t, "local"), commands: new(atomic.Int64), edit: mac},
		toolkit.Config{},
	)
	err := Err(h.kit.Call(t.Context(), h.lease, request("", "list_files", nil)))
	Is(t, err, errors.ErrUnsupported)
	Mentions(t, err, "Linux on amd64 or arm64", "Darwin")
}

func TestAnImageWithNoPython(t *testing.T) {
	on(t, []string{"docker"}, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		const remove = "rm /usr/bin/python3* /usr/bin/rg /usr/bin/git /usr/bin/gzip"
		Equal(
			h,
			"the removal",
			Must(h.lease.Exec(h.Context(), providers.Command{Shell: remove, User: "root"}))(h).ExitCode,
			0,
		)
		h.call("write_file", args{"path": "a.txt", "content": "needle\n"})
		Equal(h, "a search", h.call("search", args{"pattern": "need"}).Text, "a.txt:1:needle")
		Equal(h, "a command", h.printed("cat a.txt"), "needle")
		err := Err(h.kit.Call(h.Context(), h.lease, request("", "python", args{"code": "1"})))
		Is(h, err, errors.ErrUnsupported)
		Mentions(h, err, "python3", "not found")
	})
}

func TestNoToolShowsASecret(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{YieldAfter: time.Minute}, func(h *host) {
		h.lease.Release()
		h.lease = Must(
			h.Acquire(h.Context(), chat, lifecycle.WithEnvVars(map[string]string{"TOKEN": "secret-first"})),
		)(
			h,
		)
		const masked = "KEY=[secret TOKEN]"
		Contains(h, h.shell(`echo KEY=$TOKEN | tee .env; printf secret-`).Text, masked+"\nsecret-\n")
		Contains(h, h.call("read_file", args{"path": ".env"}).Text, masked)
		Contains(h, h.call("search", args{"pattern": "KEY"}).Text, masked)
		Contains(h, h.call("preview", args{"port": 8000, "command": "cat .env"}).Text, masked)
		h.refused(h.call("write_file", args{"path": ".env", "content": masked + "\nA=1"}), "only stands for")
		h.wantFile(".env", "KEY=secret-first\n")
	})
}

func TestTheModelHearsWhatPythonCannotKeepAndWhatWasEdited(t *testing.T) {
	on(t, onlyLocal, toolkit.Config{PythonMaxSaved: 1 << 20}, func(h *host) {
		h.put("helper.py", "a = 1")
		Contains(
			h,
			h.python("import helper; large = bytes(2 << 20)").Text,
			"will lose them",
			"large, as",
			"write it to a file",
		)
		h.put("helper.py", "a = 2")
		Contains(h, h.python("helper.a").Text, "still has the old ones: helper.", "%restart", "]\n1")
	})
}
