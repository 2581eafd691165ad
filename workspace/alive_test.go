package workspace_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

// resident is a Python process that stays alive in a sandbox, beside its other commands.
type resident struct {
	t       testing.TB
	input   io.Writer
	answers *bufio.Reader
	stop    func()
}

const residentLoop = `import fcntl, mmap, os, sqlite3, sys
for line in sys.stdin:
    exec(eval(line))
    print("done", flush=True)`

// startResident goes round the manager, so that the process outlasts every lease.
func startResident(t testing.TB, p providers.Provider, id string) *resident {
	t.Helper()
	s := Must(p.Connect(t.Context(), id))(t)
	if shell(t, s, "[ ! -x /usr/bin/python3 ] || echo found") == "" {
		Missing(t, "this test needs /usr/bin/python3 in the sandbox")
	}
	stdin, input := io.Pipe()
	answers, stdout := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		cmd := providers.Command{Args: []string{"/usr/bin/python3", "-c", residentLoop}}
		cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stdout
		_, err := s.Exec(context.Background(), cmd)
		stdout.CloseWithError(err)
		stdin.CloseWithError(err)
	}()
	r := &resident{t: t, input: input, answers: bufio.NewReader(answers)}
	r.stop = func() {
		_ = input.Close()
		_ = answers.Close()
		<-ended
	}
	t.Cleanup(r.stop)
	return r
}

// run returns once the process has run the code.
func (r *resident) run(code string) {
	r.t.Helper()
	Must(fmt.Fprintln(r.input, strconv.QuoteToASCII(code)))(r.t)
	answer, err := r.answers.ReadString('\n')
	if answer != "done\n" {
		rest, _ := io.ReadAll(r.answers)
		r.t.Fatalf("%s: %s%s (%v)", code, answer, rest, err)
	}
}

// On fuse-overlayfs an open file reports no blocks, and a hole that was filled through a mapping is still a hole.
func TestAnOpenFileIsCopiedWithItsBytes(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		ctx, lease, other := t.Context(), leaseOn(t, p), newSandbox(t, p)
		startResident(t, p, lease.ID()).run(`
log = open("log", "wb"); log.write(b"x" * 14000); log.flush()
holes = open("holes", "w+b"); holes.write(b"start"); holes.truncate(3 << 20); holes.flush(); os.fsync(holes.fileno())
mapped = mmap.mmap(holes.fileno(), 0); mapped[2 << 20] = 1`)
		const line = "sha256sum log holes"
		var sums []string
		for _, incremental := range []bool{false, true} {
			backups := workspace.Backups{Storage: workspace.Memory(), Incremental: incremental}
			Must(backups.Save(ctx, lease))(t)
			Must(backups.Restore(ctx, chat, other))(t)
			sums = append(sums, shell(t, other, line+"; rm log holes"))
		}
		dir := t.TempDir()
		Must(workspace.Pull(ctx, lease, ".", dir, nil))(t)
		Must(workspace.Push(ctx, other, dir, ".", nil))(t)
		sums = append(sums, shell(t, other, line+"; rm log holes"))
		want := shell(t, lease, line)
		for i, way := range []string{"a full backup", "a checkpoint", "a pull and a push"} {
			Equal(t, "after "+way, sums[i], want)
		}
		OK(t, workspace.Transfer(ctx, lease, other))
		Equal(t, "after a move", shell(t, other, line), want)
	})
}

// showsHoles reports whether a sandbox tells which files have holes, as gVisor does not.
func showsHoles(t *testing.T, s providers.Sandbox) bool {
	return shell(t, s, "truncate -s 1M probe; stat -c %b probe; rm probe") == "0\n"
}

func TestHolesAreKeptAndHardlyTravel(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		var traffic atomic.Int64
		from, to := newSandbox(t, p), newSandbox(t, p)
		if !showsHoles(t, from) {
			t.Skip("this sandbox counts a file's holes as its contents")
		}
		shell(t, from, "truncate -s 8M empty; truncate -s 16M tail; echo end >>tail")
		OK(t, workspace.Transfer(t.Context(), meddler{from, func(cmd *providers.Command) {
			out := cmd.Stdout
			cmd.Stdout = providerkit.WriterFunc(func(data []byte) (int, error) {
				traffic.Add(int64(len(data)))
				return out.Write(data)
			})
		}}, to))
		if traffic.Load() > 256<<10 {
			t.Errorf("%d bytes left the sandbox", traffic.Load())
		}
		copies := shell(t, to, "[ $(du -sk . | cut -f1) -lt 100 ] && wc -c <empty && tail -c 4 tail")
		Equal(t, "the copies", copies, "8388608\nend\n")
	})
}

func TestFilesAreCopiedWhereTheyCannotBeLinked(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		from, to := newSandbox(t, p), newSandbox(t, p)
		shell(t, from, `mkdir d; cd d; echo a >a; ln a b; ln -s a c; touch e
			truncate -s 1M zeros; truncate -s 4M tail; echo end >>tail`)
		shell(t, to, "mkdir d; echo old >d/a")
		OK(t, workspace.Transfer(t.Context(), from, meddler{to, func(cmd *providers.Command) {
			editScript(cmd, "cp -RPlf", "false") // as across mounts
		}}))
		Equal(t, "the tree", shell(t, to, walk(true)), shell(t, from, walk(true)))
		if showsHoles(t, to) {
			shell(t, to, "[ $(stat -c %b d/tail) -lt 100 ]")
		}
	})
}

// usersPrograms installs a program that fails, or that does nothing, under the name of each of the system's.
func usersPrograms(exitCode int) string {
	return fmt.Sprintf(`PATH=/usr/bin:/bin; mkdir -p .local/bin
		printf '#!/bin/sh\necho mine; exit %d\n' >.local/mine; chmod +x .local/mine
		for name in cat chmod cp cut date dd env find flock grep gzip id mkdir mv realpath rm sed sh sha256sum sort \
			stat tar touch tr truncate xargs; do ln -sf ../mine .local/bin/$name; done
`, exitCode)
}

// usersSettings gives the commands that copy trees the variables that a user might have set.
func usersSettings(s providers.Sandbox) providers.Sandbox {
	return meddler{s, func(cmd *providers.Command) {
		if operationOf(cmd) == "" {
			return
		}
		env := map[string]string{
			"PATH": s.Workdir() + "/.local/bin:/usr/bin:/bin", "TAR_OPTIONS": "--exclude=a*", "GZIP": "--bad",
			"TZ": "XXX-5", "POSIXLY_CORRECT": "1", "LANG": "de_DE.UTF-8", "CDPATH": "/usr", "IFS": "a",
			"BLOCK_SIZE": "1K", "TMPDIR": "/absent", "VERSION_CONTROL": "numbered", "QUOTING_STYLE": "c",
			"LD_PRELOAD": "/absent.so",
		}
		maps.Copy(env, cmd.Env)
		cmd.Env = env
	}}
}

func TestAUsersProgramsAndSettingsChangeNoTransfer(t *testing.T) {
	t.Parallel()
	onLocalAndContainers(t, func(t *testing.T, p providers.Provider) {
		from, to := newSandbox(t, p), newSandbox(t, p)
		for _, exitCode := range []int{0, 1} {
			shell(t, from, usersPrograms(exitCode)+"mkdir -p d; echo $$ >d/a; truncate -s 9M sparse; echo a >>sparse")
			shell(t, to, usersPrograms(exitCode)+"touch extra")
			OK(t, workspace.Transfer(t.Context(), usersSettings(from), usersSettings(to)))
			Equal(t, "the tree", shell(t, to, walk(true)), shell(t, from, walk(true)))
		}
	})
}

const commitRows = `
for db in databases:
    db.executemany("insert into rows (text) values (?)", [("x" * 100,)] * 1000)
    db.commit()`

// leaveUncommitted outgrows the cache, so that half a transaction is in the files.
const leaveUncommitted = `
for db in databases:
    db.execute("pragma cache_size=5")
    db.execute("update rows set text = text || text")`

func TestAnOpenDatabaseComesBackWholeAfterALoss(t *testing.T) {
	t.Parallel()
	for _, incremental := range []bool{false, true} {
		t.Run(fmt.Sprint("incremental ", incremental), func(t *testing.T) {
			t.Parallel()
			p := newBackend(t, "docker")
			h := newHost(t, lifecycle.Policy{}, p)
			h.backups.Incremental = incremental
			first, _ := h.turn("true")
			python := startResident(t, p, first.ID())
			python.run(`
databases = []
for mode in ("wal", "delete"):
    for sync in ("full", "off"):
        db = sqlite3.connect(f"{mode}-{sync}.db")
        db.execute("pragma synchronous=" + sync)
        db.execute("pragma journal_mode=" + mode)
        db.execute("create table rows (n integer primary key, text)")
        databases.append(db)`)
			for _, code := range []string{commitRows, commitRows + leaveUncommitted} {
				python.run(code)
				Equal(t, "left out", len(h.work("true").Omitted()), 0)
			}
			h.lose(p)
			lease, report := h.turn(`python3 -c '
import glob, sqlite3
for name in sorted(glob.glob("*.db")):
    db = sqlite3.connect(name)
    totals = "select count(*), sum(n), sum(length(text)) from rows"
    for query in ("pragma journal_mode", "pragma integrity_check", totals):
        print(*db.execute(query).fetchone(), end=" ")'`)
			Equal(t, "origin", lease.Origin(), lifecycle.Replaced)
			const rows = " ok 2000 2001000 200000 "
			Equal(t, "the databases", report, strings.Repeat("delete"+rows, 2)+strings.Repeat("wal"+rows, 2))
		})
	}
}
