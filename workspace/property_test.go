package workspace_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

// randomEdits returns a script that changes whatever tree it finds. The names are few, so that edits collide.
func randomEdits(r *rand.Rand, count int) string {
	words := []string{
		"a",
		"a-",
		"a b",
		"-rf",
		"é",
		`\351`,
		`new\nline`,
		`it\047s`,
		`back\\slash`,
		"*",
		"merge",
		"new",
		"end",
		strings.Repeat("long", 30),
	}
	name := func() string {
		parts := make([]string, 1+r.IntN(3))
		for i := range parts {
			parts[i] = words[r.IntN([]int{len(words), 4, 3}[len(parts)-1])]
		}
		return `"$(printf './` + strings.Join(parts, "/") + `')"`
	}
	var script strings.Builder
	// chmod sets the ctime even where the mode stays, which would make every file seem changed.
	script.WriteString("PATH=/usr/bin:/bin; exec 2>/dev/null; find . ! -perm -200 -exec chmod u+w {} +\n")
	for range count {
		fmt.Fprintf(&script, "f=%s g=%s; mkdir -p \"${f%%/*}\"; ", name(), name())
		seed := r.IntN(1000)
		script.WriteString([]string{
			fmt.Sprintf(`echo %d >"$f"`, seed), fmt.Sprintf(`echo %d >"$f"`, seed), fmt.Sprintf(`seq %d 250000 >"$f"`, seed), `true >"$f"`,
			fmt.Sprintf(`[ -f "$f" ] && touch -r "$f" .time && printf %d | dd of="$f" conv=notrunc && touch -r .time "$f"; rm -f .time`, seed%10),
			`mkdir "$f"`, `rm -rf "$f"`, `rm -rf "$f"; mv -T "$g" "$f"`, `rm -rf "$f"; ln -s nowhere/nothing "$f"`, `rm -rf "$f"; mkdir "$f"`,
			`rm -rf "$f"; ln "$(find . -type f -size +0 -name 'a*' | head -n 1)" "$f"`, `[ -f "$g" ] && rm -rf "$f" && cp "$g" "$f"`,
			fmt.Sprintf(`truncate -s 3M "$f" && echo %d >>"$f"`, seed), fmt.Sprintf(`touch -c -d @%d.%09d "$f"`, r.IntN(2e9), r.IntN(1e9)),
			fmt.Sprintf(`chmod %s "$f"`, []string{"700", "555", "775"}[r.IntN(3)]),
		}[r.IntN(15)] + "\n")
	}
	return script.String() + "true"
}

// randomHolding returns Python that leaves files open, mapped, locked and half written, and writes again to those
// that it holds already, wherever they have been moved since.
func randomHolding(r *rand.Rand, count int) string {
	var code strings.Builder
	code.WriteString(`
held = globals().setdefault("held", [])
for write in held: write()
def hold(name, size, how):
    if os.path.lexists(name): return
    file = open(name, "w+b")
    file.write(os.urandom(size)); file.flush()
    if how == "locked": fcntl.flock(file, fcntl.LOCK_EX); fcntl.lockf(file, fcntl.LOCK_EX)
    if how == "sparse": file.truncate(size + (2 << 20))
    if how in ("mapped", "sparse"):
        m = mmap.mmap(file.fileno(), 0)
        if how == "mapped": file.close()
        def write():
            if m.size() >= len(m): m[-1] = (m[-1] + 1) % 256
    elif how == "buffered":
        def write(): file.write(os.urandom(5000))
    else:
        def write(): file.write(os.urandom(100)); file.flush()
    held.append(write); write()
`)
	ways := []string{"open", "mapped", "locked", "buffered", "sparse"}
	for i := range count {
		name := fmt.Sprint([]string{"a", "held "}[r.IntN(2)], r.IntN(1000)) // the edits make links to "a*"
		fmt.Fprintf(&code, "hold(%q, %d, %q)\n", name, []int{1, 14_000, 700_000}[r.IntN(3)], ways[i%len(ways)])
	}
	return code.String()
}

// walk prints a tree with the system's own tools. Only sandboxes and backups keep hard links.
func walk(hardLinks bool) string {
	links := ""
	if hardLinks {
		links = "%h"
	}
	return `export LC_ALL=C PATH=/usr/bin:/bin; { find . -mindepth 1 -name .daytona -prune -o -type d -exec stat -c '%N %A %.9Y' {} + -o -type l -exec stat -c %N {} + \
		-o -exec stat -c '%N %A %.9Y %s ` + links + `' {} + -exec sha256sum {} +; } | sort`
}

func walkHere(t *testing.T, dir string) string {
	cmd := exec.Command("sh", "-c", walk(false))
	cmd.Dir = dir
	return string(Must(cmd.Output())(t))
}

func writableTempDir(t *testing.T) string {
	dir := t.TempDir()
	t.Cleanup(func() { OK(t, exec.Command("chmod", "-R", "u+w", dir).Run()) })
	return dir
}

func TestRandomTreesComeThroughEveryPathExactly(t *testing.T) {
	Slow(t)
	t.Parallel()
	seeds := map[string]int{"local": Scale(1, 40), "docker": Scale(1, 8), "e2b": Scale(0, 2), "daytona": Scale(0, 2)}
	for _, backend := range append(testproviders.Extra("docker", "e2b", "daytona"), "local") {
		for seed := range uint64(seeds[backend]) {
			t.Run(fmt.Sprint(backend, " ", seed), func(t *testing.T) {
				t.Parallel()
				r := rand.New(rand.NewPCG(seed, uint64(len(backend))))
				alive := backend == "local" || backend == "docker" // a resident needs Exec to stream both ways
				testEveryPath(t, newBackend(t, backend), r, Scale(2, 4), alive)
			})
		}
	}
}

func testEveryPath(t *testing.T, p providers.Provider, r *rand.Rand, rounds int, alive bool) {
	plain, p := p, meddling{p, usersSettings}
	ctx, h := t.Context(), newHost(t, lifecycle.Policy{}, p)
	h.backups.Incremental, h.hooks.Prepare = true, running(randomEdits(r, 30))
	full := workspace.Backups{Storage: workspace.Memory(), Options: workspace.Options{Mirror: true}}
	m := h.manager()
	other := newSandbox(t, p)
	pulled := writableTempDir(t)
	mirror := &workspace.Options{Mirror: true}
	same := func(path, got, want string) {
		t.Helper()
		if diff := cmp.Diff(strings.Split(want, "\n"), strings.Split(got, "\n")); diff != "" {
			t.Fatalf("%s (-want +got):\n%.3000s", path, diff)
		}
	}
	inSession := func(key binding.Key) string {
		lease := Must(m.Acquire(ctx, key))(t)
		defer lease.Release()
		return shell(t, lease, walk(true))
	}

	var trees []string
	var python *resident
	for round := range rounds {
		lease := Must(m.Acquire(ctx, chat))(t)
		label := fmt.Sprint("turn ", round)
		shell(t, lease, usersPrograms(r.IntN(2))+randomEdits(r, 40))
		if alive {
			if python == nil {
				python = startResident(t, plain, lease.ID())
			}
			python.run(randomHolding(r, 5))
			shell(t, lease, "sleep 0.1") // past the tick of the file system's clock
			Must(h.backups.Save(ctx, lease))(t)
			// The mapped pages are still dirty, so these writes set no time. The new files have never been read.
			python.run(randomHolding(r, 5))
		}
		Must(h.backups.Checkpoint(ctx, lease, label))(t)
		Must(full.Save(ctx, lease))(t)
		// The walk comes second, since reading an open file can correct what the file system says of it.
		want := shell(t, lease, walk(true))
		apart := shell(t, lease, walk(false))
		trees = append(trees, want)

		Must(workspace.Pull(ctx, lease, ".", pulled, mirror))(t)
		same("pull", walkHere(t, pulled), apart)
		shell(t, other, randomEdits(r, 20))
		Must(workspace.Push(ctx, other, pulled, ".", mirror))(t)
		same("push", shell(t, other, walk(false)), apart)
		shell(t, other, randomEdits(r, 20))
		OK(t, workspace.Transfer(ctx, lease, other))
		same("transfer", shell(t, other, walk(true)), want)
		shell(t, other, randomEdits(r, 20))
		Must(full.Restore(ctx, chat, other))(t)
		same("a full backup", shell(t, other, walk(true)), want)
		lease.Release()

		var archive bytes.Buffer
		OK(t, h.backups.Export(ctx, chat, label, &archive))
		unpack := exec.Command("tar", "--warning=no-timestamp", "-xzpf", "-")
		unpack.Dir, unpack.Stdin = writableTempDir(t), &archive
		Equal(t, "what tar says", string(Must(unpack.CombinedOutput())(t)), "")
		same("export", walkHere(t, unpack.Dir+"/files"), apart)
		sameFiles(t, Must(h.backups.FS(ctx, chat, label))(t), pulled)
	}

	if alive {
		python.stop()
	}
	h.lose(p)
	m = h.manager()
	same("a loss", inSession(chat), trees[rounds-1])
	OK(t, h.backups.Rewind(ctx, m, chat, "turn 0", nil))
	same("a rewind", inSession(chat), trees[0])
	child := binding.Key{Tenant: chat.Tenant, Session: "child"}
	Must(h.backups.Fork(ctx, m, chat, "turn 1", child))(t)
	OK(t, h.backups.Erase(ctx, chat))
	same("a fork", inSession(child), trees[1])
}

// sameFiles compares the names and contents that a checkpoint shows with a folder's.
func sameFiles(t *testing.T, fsys fs.FS, dir string) {
	var seen []string
	OK(t, fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		seen = append(seen, name)
		if err == nil && entry.Type().IsRegular() {
			Equal(
				t,
				name+" is the same",
				bytes.Equal(Must(fs.ReadFile(fsys, name))(t), Must(os.ReadFile(dir+"/"+name))(t)),
				true,
			)
		}
		return err
	}))
	var there []string
	OK(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
		there = append(there, Must(filepath.Rel(dir, name))(t))
		return err
	}))
	if !slices.Equal(seen, there) {
		t.Fatalf("the checkpoint has %q, and the folder %q", seen, there)
	}
}
