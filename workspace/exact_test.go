package workspace_test

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/workspace"
)

func running(line string) func(context.Context, *lifecycle.Preparation) error {
	return func(ctx context.Context, p *lifecycle.Preparation) error {
		var out strings.Builder
		result, err := p.Sandbox.Exec(ctx, providers.Command{Shell: line, Stderr: &out})
		if err == nil && result.ExitCode != 0 {
			err = fmt.Errorf("%s: %s", line, &out)
		}
		return err
	}
}

// inBothFormats runs a test with full backups on the local provider, and with checkpoints on that and on Docker.
func inBothFormats(t *testing.T, test func(*host, providers.Provider)) {
	t.Parallel()
	ways := map[string]string{"full": "local", "incremental": "local"}
	if Scale(0, 1) == 1 { // TestOnlyWhatChangedIsFetchedAndStored is the small version
		ways["incremental on docker"] = "docker"
	}
	for name, backend := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newBackend(t, backend)
			h := newHost(t, lifecycle.Policy{}, p)
			h.backups.Incremental = name != "full"
			test(h, p)
		})
	}
}

// work runs a line in a turn of its own, and saves.
func (h *host) work(line string) workspace.Backup {
	h.Helper()
	lease := Must(h.manager().Acquire(h.Context(), chat))(h)
	defer lease.Release()
	shell(h, lease, line)
	return Must(h.backups.Save(h.Context(), lease))(h)
}

// lose deletes the session's sandbox behind the manager's back.
func (h *host) lose(p providers.Provider) {
	current, _ := Must(h.manager().Status(h.Context(), chat))(h).Current()
	OK(h, p.Delete(h.Context(), current.ID))
}

// eachWay gives the session a new sandbox in each way that there is, and checks what a line prints there.
func (h *host) eachWay(p providers.Provider, saved workspace.Backup, line, want string) {
	h.Helper()
	for way, replace := range map[string]func(){
		"a loss": func() { h.lose(p) },
		"a move": func() {
			OK(h, h.manager().Move(h.Context(), chat, "", workspace.TransferWith(h.backups.Options)))
		},
		"a rewind": func() { OK(h, h.backups.Rewind(h.Context(), h.manager(), chat, saved.ID, nil)) },
	} {
		replace()
		_, got := h.turn(line)
		Equal(h, "after "+way, got, want)
	}
}

func TestANewSandboxKeepsTheUsersCommit(t *testing.T) {
	NeedProgram(t, "git")
	inBothFormats(t, func(h *host, p providers.Provider) {
		const commit = "git -c user.name=u -c user.email=u@example.com commit -qam"
		h.backups.Keep, h.backups.Options.Exclude = 10, []string{"cache"}
		h.hooks.Prepare = running(
			"git init -q . && touch old.py && git add . && " + commit + " seed && mkdir -p data/sub deps/cache && touch data/sub/f deps/cache/f deps/g",
		)
		h.hooks.AfterFill = running("echo $$ >token; echo fresh >credentials")
		saved := h.work(
			"rm old.py; " + commit + " mine; git gc -q; mv data v1; ln -s v1 data; rm -r deps; echo stale >credentials",
		)
		h.eachWay(p, saved, "git log --format=%s; echo * deps/* deps/*/*; readlink data; cat credentials",
			"mine\nseed\ncredentials data deps token v1 deps/cache deps/cache/f\nv1\nfresh\n")
	})
}

func TestTimesHolesAndHardLinksComeBack(t *testing.T) {
	inBothFormats(t, func(h *host, p providers.Provider) {
		h.backups.Keep, h.hooks.Prepare = 10, running(
			"echo x >source; mkdir d; echo apart >d/link1; ln d/link1 d/alone",
		)
		saved := h.work(`touch -d @1700000000.123456789 source; touch -d @-5.5 old; rm d/*; echo apart >d/alone
			echo head >sparse; truncate -s 20M sparse; echo middle >>sparse; truncate -s 30M sparse; chmod 440 sparse; ln sparse d/sparse
			head -c 100000 /dev/urandom >file; for i in $(seq 20); do ln file d/link$i; done; touch -d @1600000000.5 sparse d`)
		const line = `stat -c '%n %.9Y' source old sparse d; stat -c '%n %h %a %s' file d/link1 d/alone sparse
			[ $(stat -c %b sparse) -lt 100 ] && head -c 5 sparse && tail -c +20971521 sparse | head -c 7`
		_, want := h.turn(line)
		Contains(
			h,
			want,
			"source 1700000000.123456789",
			"d/link1 21",
			"d/alone 1",
			"sparse 2 440 31457280",
			"head\nmiddle",
		)
		h.eachWay(p, saved, line, want)
	})
}

const awkwardFiles = `echo kept >kept; echo secret >f; chmod 000 f; mkdir dir; touch dir/g; chmod 644 dir; mkfifo pipe; ulimit -S -f unlimited; truncate -s 20G huge
	mkdir -p $(printf 'd/%.0s' $(seq 130))`

func needUnprivileged(h *host) {
	if _, out := h.turn("touch probe; chmod 0 probe; cat probe; rm -f probe"); out == "" {
		Missing(h, "this sandbox's user can read anything")
	}
}

func TestAwkwardFilesAreNamedAndTheRestSaved(t *testing.T) {
	inBothFormats(t, func(h *host, p providers.Provider) {
		needUnprivileged(h)
		h.hooks.Prepare = running("echo prepared >f")
		want := fmt.Sprintf(
			"[{%sd too-deep} {dir unreadable} {f unreadable} {huge too-large} {pipe special}]",
			strings.Repeat("d/", 128),
		)
		saved := h.work(awkwardFiles)
		Equal(h, "left out", fmt.Sprint(saved.Omitted()), want)
		Equal(
			h,
			"when it is found again",
			fmt.Sprint(Must(h.backups.Find(h.Context(), chat, saved.ID))(h).Omitted()),
			want,
		)

		h.lose(p)
		lease, files := h.turn("echo *; cat kept f")
		Equal(h, "files", files, "d f kept\nkept\nprepared\n")
		told, _ := lease.Restoration()
		Equal(
			h,
			"what the lease says",
			fmt.Sprint(told.From, told.OmittedCount, told.Omitted[1:3]),
			saved.ID+"5 [{dir unreadable} {f unreadable}]",
		)
	})
}

func TestAMoveLeavesNothingOutUnasked(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	h := newHost(t, lifecycle.Policy{}, newBackend(t, "local"))
	needUnprivileged(h)
	first, _ := h.turn(awkwardFiles)
	err := h.manager().Move(ctx, chat, "", workspace.Transfer)
	Is(t, err, workspace.ErrIncomplete, workspace.ErrLimit)
	Mentions(t, err, "d/d/d", "3 more")
	Is(
		t,
		h.manager().
			Move(ctx, chat, "", workspace.TransferWith(workspace.Options{LeaveOut: func([]workspace.Omission) error { return errDown }})),
		errDown,
	)
	same, _ := h.turn("true")
	Equal(t, "the sandbox", same.ID(), first.ID())

	var agreed []workspace.Omission
	OK(
		t,
		h.manager().
			Move(ctx, chat, "", workspace.TransferWith(workspace.Options{LeaveOut: func(omitted []workspace.Omission) error {
				agreed = append(agreed, omitted...)
				return nil
			}})),
	)
	_, files := h.turn("echo *")
	Equal(t, "what was agreed to, and what moved", fmt.Sprint(len(agreed), " ", files), "4 d kept\n")
}

// before runs a line in the sandbox just before an operation of the transfer.
func before(t *testing.T, s providers.Sandbox, operation, line string) providers.Sandbox {
	return meddler{s, func(cmd *providers.Command) {
		if operationOf(cmd) == operation {
			shell(t, s, line)
		}
	}}
}

// meddling is a provider whose sandboxes are wrapped.
type meddling struct {
	providers.Provider
	wrap func(providers.Sandbox) providers.Sandbox
}

func (m meddling) Connect(ctx context.Context, id string) (providers.Sandbox, error) {
	s, err := m.Provider.Connect(ctx, id)
	return m.wrap(s), err
}

// during runs a line when the first of the files' contents arrive.
func during(t *testing.T, s providers.Sandbox, line string) providers.Sandbox {
	return meddler{s, func(cmd *providers.Command) {
		if operationOf(cmd) == "send" {
			out := cmd.Stdout
			once := sync.OnceFunc(func() { shell(t, s, line) })
			cmd.Stdout = providerkit.WriterFunc(func(p []byte) (int, error) {
				once()
				return out.Write(p)
			})
		}
	}}
}

func TestFilesInUseDoNotFailABackup(t *testing.T) {
	t.Parallel()
	for _, incremental := range []bool{false, true} {
		p := meddling{newBackend(t, "local"), func(s providers.Sandbox) providers.Sandbox {
			return during(t, s, "echo more >>log; rm -f temp; rm -f turned; mkdir turned")
		}}
		h := newHost(t, lifecycle.Policy{}, p)
		h.backups.Incremental = incremental
		saved := h.work("head -c 9000000 /dev/urandom >log; echo t >temp; ln temp temp2; echo t >turned; echo kept >z")
		Equal(t, "left out", fmt.Sprint(saved.Omitted()), "[{log changing} {temp2 changing} {turned changing}]")
		h.lose(p)
		_, files := h.turn("ls -A | grep -v temp2; wc -c <log")
		Equal(t, "files", files, "log\nz\n9000000\n")
	}
}

func TestACopyIsCheckedBothWays(t *testing.T) {
	t.Parallel()
	ctx, p := t.Context(), newBackend(t, "local")
	from, to := newSandbox(t, p), newSandbox(t, p)
	shell(t, from, "echo 1 >f")
	shell(t, to, "touch extra")
	err := workspace.Transfer(ctx, from, meddler{to, func(cmd *providers.Command) {
		editScript(cmd, "|| remove ||", "||  true ||")
	}})
	Is(t, err, workspace.ErrDamaged)
	Mentions(t, err, `"extra" is there`)

	shell(t, from, "echo 2 >f")
	Is(t, workspace.Transfer(ctx, from, before(t, to, "checksums", "echo 3 >f")), workspace.ErrDamaged)
	for line, name := range map[string]string{"echo 4 >f": `"f" changed`, "touch new": `"new" changed`} {
		shell(t, to, "rm -f *")
		err = workspace.Transfer(ctx, before(t, from, "checksums", line), to)
		Is(t, err, workspace.ErrIncomplete)
		Mentions(t, err, name)
	}

	backups := workspace.Backups{Storage: workspace.Memory(), Options: workspace.Options{Mirror: true}}
	lease := Must(newHost(t, lifecycle.Policy{}, p).manager().Acquire(ctx, chat))(t)
	Must(backups.Save(ctx, lease))(t)
	Is(t, Err(backups.Restore(ctx, chat, before(t, to, "receive", "touch late"))), workspace.ErrDamaged)
}

func TestMirrorIsAnOptionAndSparesWhatIsNotCovered(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		ctx, s, out := t.Context(), newSandbox(t, p), t.TempDir()
		shell(
			t,
			s,
			"mkdir -p a/b/keep ro/ro file beside; touch a/b/keep/x a/b/y ro/ro/z note.txt; chmod 555 ro/ro ro a/b; ln -s ../beside a/dir",
		)
		tree := fstest.MapFS{"file": {Data: []byte("1")}, "a/dir/inner": {}}
		Must(workspace.PushFS(ctx, s, fstest.MapFS{"new": {}}, ".", nil))(t)
		opts := &workspace.Options{Mirror: true, Exclude: []string{"keep", "*.txt", "beside"}}
		result := Must(workspace.PushFS(ctx, s, tree, ".", opts))(t)
		Equal(
			t,
			"the sandbox",
			shell(t, s, "echo $(find * | LC_ALL=C sort)"),
			"a a/b a/b/keep a/b/keep/x a/dir a/dir/inner beside file note.txt\n",
		)
		Equal(
			t,
			"removed, and the mode of a folder that stayed",
			fmt.Sprint(result.Removed, shell(t, s, "stat -c ' %a' a/b")),
			"7 555\n",
		)

		obstacles := []string{"mkdir way; touch way/mine.txt", "mkdir way; touch way/f; chmod 644 way"}
		// as by root, unconfined
		if shell(t, s, "touch probe; chmod 0 probe; [ -r probe ] && echo readable; rm -f probe") != "" {
			obstacles = obstacles[:1]
		}
		for _, obstacle := range obstacles {
			shell(t, s, obstacle)
			options := &workspace.Options{Mirror: true, Exclude: []string{"*.txt"}}
			Mentions(t, Err(workspace.PushFS(ctx, s, fstest.MapFS{"way": {}}, ".", options)), `"way" is in the way`)
			shell(t, s, "chmod 755 way; rm -r way")
		}

		OK(t, os.CopyFS(out, fstest.MapFS{"extra/f": {}, "file/f": {}, "mine.log": {}}))
		mirror := &workspace.Options{Mirror: true, Exclude: []string{"*.log", "a"}}
		Must(workspace.Pull(ctx, s, "note.txt", out+"/", mirror))(t)
		Must(workspace.Push(ctx, s, out+"/mine.log", "./", mirror))(t)
		Equal(
			t,
			"after single files",
			names(t, out)+" "+shell(t, s, "echo *"),
			"extra extra/f file file/f mine.log note.txt a beside file mine.log note.txt\n",
		)
		Must(workspace.Pull(ctx, s, ".", out, mirror))(t)
		Equal(t, "the folder", names(t, out), "beside file mine.log note.txt")
	})
}

func TestPushStartsFewProcessesAndTakesAnyName(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := newSandbox(t, newBackend(t, "docker"))
	dir := t.TempDir()
	shell(t, s, `mkdir $(seq 500) "$(printf 'caf\351')"; for d in *; do echo 1 >"$d/$d"; done; truncate -s 50M sparse`)
	Must(workspace.Pull(ctx, s, ".", dir, nil))(t)
	for _, entry := range Must(os.ReadDir(dir))(t) {
		if entry.IsDir() {
			OK(t, os.WriteFile(filepath.Join(dir, entry.Name(), entry.Name()), []byte("22"), 0o644))
		}
	}
	lastPID := func() int { return Must(strconv.Atoi(strings.TrimSpace(shell(t, s, "rm -f sparse; echo $$"))))(t) }
	first := lastPID()
	Equal(t, "files", Must(workspace.Push(ctx, s, dir, ".", nil))(t).Files, 502)
	Equal(t, "the sandbox", shell(t, s, "cat caf*/* 500/*"), "2222")
	if showsHoles(t, s) {
		Equal(t, "blocks of the sparse file", shell(t, s, "stat -c %b sparse"), "0\n")
	}
	if started := lastPID() - first; started > 200 {
		t.Errorf("%d processes were started", started)
	}
}

func TestWhatAKilledTransferLeftIsRemovedLater(t *testing.T) {
	dir := t.TempDir()
	OK(t, os.Mkdir(dir+"/session", 0o700))
	for name, age := range map[string]time.Duration{"session/.sandbind-0123456789abcdef": 2 * time.Hour, "session/.sandbind-fedcba9876543210": time.Minute,
		"session/old": 48 * time.Hour, ".sandbind-0123456789abcdef": 25 * time.Hour} {
		OK(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		OK(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(-age)))
	}
	Must(workspace.Folder(dir).List(t.Context(), "session/"))(t)
	Must(workspace.Pull(t.Context(), newSandbox(t, fake.New(fake.Config{}).Provider("a")), ".", dir, nil))(t)
	Equal(t, "what is left", names(t, dir), "session session/.sandbind-fedcba9876543210 session/old")
}

// shellless hides the fake provider's own ability, and so is a sandbox whose commands do nothing.
type shellless struct{ providers.Sandbox }

func (shellless) As(any) bool { return false }

func TestASandboxThatRunsNothingIsAnError(t *testing.T) {
	s := shellless{newSandbox(t, fake.New(fake.Config{}).Provider("a"))}
	Mentions(t, Err(workspace.PushFS(t.Context(), s, fstest.MapFS{"f": {}}, ".", nil)), "needs /bin/sh")
	Mentions(t, Err(workspace.Pull(t.Context(), s, ".", t.TempDir(), nil)), "needs /bin/sh")
}

func TestAWorkspaceThatCannotBeListedIsNotSavedAsEmpty(t *testing.T) {
	t.Parallel()
	h := newHost(t, lifecycle.Policy{}, newBackend(t, "local"))
	needUnprivileged(h)
	h.backups.Options.Root = "project"
	lease := Must(h.manager().Acquire(t.Context(), chat))(t)
	shell(t, lease, "mkdir project; touch project/f; chmod 100 project")
	Is(t, Err(h.backups.Save(t.Context(), lease)), fs.ErrPermission)
}

func TestAFillGoesRoundWhatTheNewSandboxCannotChange(t *testing.T) {
	t.Parallel()
	p := newBackend(t, "docker")
	h, version := newHost(t, lifecycle.Policy{}, p), "old"
	h.backups.Incremental, h.hooks.Prepare = true, func(ctx context.Context, prep *lifecycle.Preparation) error {
		shell(t, prep.Sandbox, "chmod 777 .")
		cmd := providers.Command{
			User:  "root",
			Shell: "mkdir tool " + version + "; echo " + version + " | tee tool/version " + version + "/f",
		}
		return Err(prep.Sandbox.Exec(ctx, cmd))
	}
	h.work("echo work >f")
	h.lose(p)
	version = "new"
	lease, files := h.turn("cat f tool/version old/f new/f")
	told, _ := lease.Restoration()
	Equal(
		t,
		"files, and what was left out",
		files+fmt.Sprint(told.Omitted),
		"work\nnew\nold\nnew\n[{tool/version refused}]",
	)

	from := newSandbox(t, newBackend(t, "local"))
	shell(t, from, "touch short "+strings.Repeat("n", 255))
	if to := newSandbox(t, p); shell(t, to, "stat -f -c %l .") != "255\n" {
		Mentions(t, workspace.Transfer(t.Context(), from, to), "cannot take")
		transfer := workspace.TransferWith(workspace.Options{LeaveOut: func([]workspace.Omission) error { return nil }})
		OK(t, transfer(
			t.Context(),
			from,
			to,
		),
		)
		Equal(t, "what arrived", shell(t, to, "ls"), "short\n")
	}
}

func TestWhatIsNotAskedForFailsNoTransfer(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newSandbox(t, newBackend(t, "local"))
	shell(t, s, "mkdir -p a/b/c/d; touch report.txt; head -c 3000000 /dev/zero >big")
	shallow := &workspace.Options{Include: []string{"*.txt"}, Limits: workspace.Limits{Depth: 2}}
	Equal(t, "files", Must(workspace.Pull(ctx, s, ".", t.TempDir(), shallow))(t).Files, 1)
	shell(t, s, "touch a/b/c/d/deep.txt")
	Is(t, Err(workspace.Pull(ctx, s, ".", t.TempDir(), shallow)), workspace.ErrLimit)

	churning := meddler{s, func(cmd *providers.Command) {
		script := &cmd.Args[scriptAt(cmd)]
		*script = `(while :; do mkdir "$1/a.tmp"; rmdir "$1/a.tmp"; done) >/dev/null 2>&1 & (` + *script + "); code=$?; kill $!; exit $code"
	}}
	for range 5 {
		Must(workspace.Pull(ctx, churning, "big", t.TempDir()+"/", nil))(t)
	}
}

func TestLongNamesAreBounded(t *testing.T) {
	Slow(t)
	listing, name := "", "."
	for range 1200 {
		name += "/" + strings.Repeat("n", 24)
		listing += "d 755 0 0 " + name + "||"
	}
	opts := &workspace.Options{Include: []string{"*.txt"}, Limits: workspace.Limits{Entries: 1000}}
	Mentions(
		t,
		Err(workspace.PullArchive(t.Context(), liar{listing: listingOf(listing)}, ".", io.Discard, opts)),
		"the names take",
	)
}

func TestACheckpointThatIsSavedIsWithinItsLimitsAndKnowsItsRoot(t *testing.T) {
	t.Parallel()
	grow := "true"
	p := meddling{newBackend(t, "local"), func(s providers.Sandbox) providers.Sandbox {
		return meddler{s, func(cmd *providers.Command) {
			if operationOf(cmd) == "send" {
				shell(t, s, grow)
			}
		}}
	}}
	h := newHost(t, lifecycle.Policy{}, p)
	h.backups.Incremental = true
	h.backups.Options = workspace.Options{Root: "src", Limits: workspace.Limits{Bytes: 1000}}
	h.work("mkdir src; for i in $(seq 10); do head -c 95 /dev/zero >src/$i; done; sleep 0.1")
	grow = "head -c 60 /dev/zero >>src/log"
	lease := Must(h.manager().Acquire(t.Context(), chat))(t)
	shell(t, lease, "touch src/log")
	Is(t, Err(h.backups.Save(t.Context(), lease)), workspace.ErrLimit)
	lease.Release()

	h.lose(p)
	h.backups.Options.Root = ""
	_, files := h.turn("ls; ls src | wc -l")
	Equal(t, "files", files, "src\n10\n")
}
