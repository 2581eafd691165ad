package workspace_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

func newBackend(t testing.TB, name string) providers.Provider {
	if name == "local" {
		NeedGNUTools(t)
	}
	return testproviders.New(t, name)
}

func onEachBackend(t *testing.T, test func(*testing.T, providers.Provider)) {
	onBackends(t, test, testproviders.Real...)
}

func onLocalAndContainers(t *testing.T, test func(*testing.T, providers.Provider)) {
	onBackends(t, test, "local", "docker", "kubernetes")
}

// onLocalAndExtras is for a test whose result hardly depends on the provider.
func onLocalAndExtras(t *testing.T, test func(*testing.T, providers.Provider)) {
	onBackends(t, test, append(testproviders.Extra("docker", "kubernetes"), "local")...)
}

func onBackends(t *testing.T, test func(*testing.T, providers.Provider), names ...string) {
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newBackend(t, name))
		})
	}
}

func newSandbox(t testing.TB, p providers.Provider) providers.Sandbox {
	id := Must(p.Create(t.Context(), providers.Spec{}))(t).ID
	t.Cleanup(func() { OK(t, p.Delete(context.Background(), id)) })
	return Must(p.Connect(t.Context(), id))(t)
}

func shell(t testing.TB, s providers.Sandbox, line string) string {
	t.Helper()
	var out strings.Builder
	if Must(s.Exec(t.Context(), providers.Command{Shell: line, Stdout: &out, Stderr: &out}))(t).ExitCode != 0 {
		t.Fatalf("%s: %s", line, &out)
	}
	return out.String()
}

// snapshot describes every entry of a tree by its mode and its content or target.
func snapshot(t testing.TB, fsys fs.FS) map[string]string {
	entries := map[string]string{}
	OK(t, fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
		case entry.Type() == fs.ModeSymlink:
			entries[name] = "link to " + Must(fs.ReadLink(fsys, name))(t)
		case entry.IsDir():
			entries[name] = Must(entry.Info())(t).Mode().String()
		default:
			entries[name] = fmt.Sprintf("%v %q", Must(entry.Info())(t).Mode(), Must(fs.ReadFile(fsys, name))(t))
		}
		return err
	}))
	return entries
}

func names(t testing.TB, dir string) string {
	return strings.Join(slices.Sorted(maps.Keys(snapshot(t, os.DirFS(dir)))), " ")
}

func randomTree(seed uint64) fstest.MapFS {
	r := rand.New(rand.NewPCG(seed, 0))
	words := []string{
		"a",
		"b c",
		"-rf",
		"--help",
		"é",
		"e\u0301",
		"new\nline\n",
		"it's",
		`back\slash`,
		"*",
		"$x",
		" ",
		"new",
		"merge",
		"modes",
		strings.Repeat("long", 30),
	}
	tree, dirs := fstest.MapFS{}, []string{""}
	for range 40 {
		name := dirs[r.IntN(len(dirs))] + words[r.IntN(len(words))]
		switch kind := r.IntN(8); {
		case tree[name] != nil:
		case kind < 2:
			tree[name] = &fstest.MapFile{Mode: fs.ModeDir | []fs.FileMode{0o755, 0o700, 0o777}[r.IntN(3)]}
			dirs = append(dirs, name+"/")
		case kind == 2:
			tree[name] = &fstest.MapFile{
				Mode: fs.ModeSymlink | 0o777,
				Data: []byte("nowhere " + words[r.IntN(len(words))]),
			}
		default:
			data := make([]byte, []int{0, 1, 511, 512, 70_000}[r.IntN(5)])
			Err(rand.NewChaCha8([32]byte{byte(r.Uint32())}).Read(data)) //nolint:errcheck // it cannot fail
			tree[name] = &fstest.MapFile{Mode: []fs.FileMode{0o644, 0o600, 0o755, 0o444}[r.IntN(4)], Data: data}
		}
	}
	return tree
}

func TestTreesMakeTheRoundTripAndOnlyChangesAreSentAgain(t *testing.T) {
	onEachBackend(t, func(t *testing.T, p providers.Provider) {
		s := newSandbox(t, p)
		for seed := range uint64(4) {
			tree := randomTree(seed)
			remote := fmt.Sprint("-tree\n", seed, "\n")
			out := t.TempDir()
			roundTrip := func() (workspace.Result, workspace.Result) {
				pushed := Must(workspace.PushFS(t.Context(), s, tree, remote, nil))(t)
				pulled := Must(workspace.Pull(t.Context(), s, remote, out, nil))(t)
				if diff := cmp.Diff(snapshot(t, tree), snapshot(t, os.DirFS(out))); diff != "" {
					t.Fatalf("seed %d (-sent +received):\n%.2000s", seed, diff)
				}
				return pushed, pulled
			}
			first, _ := roundTrip()
			changed := 0
			for _, name := range slices.Sorted(maps.Keys(tree)) {
				if file := tree[name]; file.Mode.IsRegular() && len(file.Data) == 512 {
					file.Data[7]++ // the same size, and no time to tell by
					changed++
				}
			}
			pushed, pulled := roundTrip()
			want := fmt.Sprint(changed, first.Files-changed)
			Equal(t, "files pushed and unchanged", fmt.Sprint(pushed.Files, pushed.Unchanged), want)
			Equal(t, "files pulled and unchanged", fmt.Sprint(pulled.Files, pulled.Unchanged), want)
		}
	})
}

func TestSingleFilesPatternsArchivesAndProgress(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		ctx, s, dir := t.Context(), newSandbox(t, p), t.TempDir()
		OK(t, os.WriteFile(dir+"/in", []byte("12345"), 0o640))
		var last workspace.Progress
		opts := &workspace.Options{Progress: func(p workspace.Progress) { last = p }}
		Must(workspace.Push(ctx, s, dir+"/in", "sub/renamed", opts))(t)
		Equal(t, "progress", last, workspace.Progress{Path: "renamed", Bytes: 5, TotalBytes: 5})
		Must(workspace.Pull(ctx, s, "sub/renamed", dir+"/out", nil))(t)
		Equal(t, "the file", snapshot(t, os.DirFS(dir))["out"], `-rw-r----- "12345"`)
		Must(workspace.Push(ctx, s, dir+"/in", "kept/", nil))(t)
		Must(workspace.Pull(ctx, s, "kept/in", dir+"/kept/", nil))(t)
		Equal(t, "with trailing slashes", names(t, dir+"/kept"), "in")
		Is(t, Err(workspace.Pull(ctx, s, "absent", dir, nil)), fs.ErrNotExist)
		Mentions(t, Err(workspace.Push(ctx, s, dir+"/in", "sub", nil)), "folder at only one end")
		Mentions(t, Err(workspace.Pull(ctx, s, ".", dir, &workspace.Options{Include: []string{"["}})), "pattern")

		shell(t, s, "mkdir -p a/cache b/empty; touch x.png a/y.png a/z.txt a/cache/w.png")
		out := t.TempDir()
		options := &workspace.Options{Include: []string{"*.png", "b/**"}, Exclude: []string{"cache/"}}
		Must(workspace.Pull(ctx, s, ".", out, options))(t)
		Equal(t, "names", names(t, out), "a a/y.png b b/empty x.png")

		var archive bytes.Buffer
		Must(workspace.PullArchive(ctx, s, "sub", &archive, nil))(t)
		Equal(t, "the archive's entry", Must(tar.NewReader(&archive).Next())(t).Name, "renamed")

		for _, content := range []string{"x", "y"} {
			Must(workspace.PushFS(ctx, s, fstest.MapFS{"ro/file": {Data: []byte(content)}}, ".", nil))(t)
			Equal(t, "a read-only folder", shell(t, s, "stat -c %a ro; cat ro/file"), "555\n"+content)
		}
		if shell(t, s, "mkdir -m 0 locked; [ -r locked ] || echo locked") != "" { // nothing stops an unconfined root
			Is(t, Err(workspace.PullArchive(ctx, s, ".", io.Discard, nil)), fs.ErrPermission)
			Must(workspace.PullArchive(ctx, s, ".", io.Discard, &workspace.Options{Exclude: []string{"locked"}}))(t)
		}
	})
}

func TestBothEndsAreConfined(t *testing.T) {
	t.Parallel()
	onLocalAndContainers(t, func(t *testing.T, p providers.Provider) {
		ctx, s, out := t.Context(), newSandbox(t, p), t.TempDir()
		shell(
			t,
			s,
			`mkdir -p root/d root2; echo s > root2/secret; cd root; echo f > f; chmod 4755 f; ln f hard; mkfifo pipe
		ln -s ../root2 out; ln -s /usr abs; ln -s . self; ln -s self/.. chained; ln -s ../f d/up`,
		)
		opts := &workspace.Options{Root: "root"}
		for _, path := range []string{"out", "out/secret", "../root2", "/usr", "d/../.."} {
			Is(t, Err(workspace.Pull(ctx, s, path, out, opts)), workspace.ErrOutside)
			Is(t, Err(workspace.PushFS(ctx, s, fstest.MapFS{"planted": {}}, path, opts)), workspace.ErrOutside)
		}
		Mentions(t, Err(workspace.PushFS(ctx, s, fstest.MapFS{"out/planted": {}}, ".", opts)), "only one end")
		Equal(t, "beside the root", shell(t, s, "ls -A root2"), "secret\n")

		result := Must(workspace.Pull(ctx, s, ".", out, opts))(t)
		Equal(t, "skipped", fmt.Sprint(slices.Sorted(slices.Values(result.Skipped))), "[abs chained out pipe]")
		Equal(t, "names", names(t, out), "d d/up f hard self")
		Equal(t, "without setuid", snapshot(t, os.DirFS(out))["hard"], `-rwxr-xr-x "f\n"`)

		elsewhere, linked := t.TempDir(), t.TempDir()
		OK(t, os.Symlink(elsewhere, linked+"/d"))
		Mentions(t, Err(workspace.Pull(ctx, s, ".", linked, opts)), "only one end")
		Equal(t, "through the host's link", names(t, elsewhere), "")
	})
}

func TestLimitsAreRefusedBeforeAnythingIsSent(t *testing.T) {
	t.Parallel()
	onLocalAndExtras(t, func(t *testing.T, p providers.Provider) {
		ctx, s, out := t.Context(), newSandbox(t, p), t.TempDir()
		shell(t, s, "mkdir -p a/b/c; ulimit -S -f unlimited; truncate -s 1T a/huge")
		tree := fstest.MapFS{"x/y/z": {Data: make([]byte, 100)}}
		for cause, limits := range map[string]workspace.Limits{"bytes": {Bytes: 99}, "entries": {Bytes: 1 << 50, Entries: 2}, "deep": {Bytes: 1 << 50, Depth: 2}} {
			opts := &workspace.Options{Limits: limits}
			for _, err := range []error{Err(workspace.Pull(ctx, s, ".", out, opts)), Err(workspace.PushFS(ctx, s, tree, ".", opts))} {
				Is(t, err, workspace.ErrLimit)
				Mentions(t, err, cause)
			}
		}
		Is(t, Err(workspace.Pull(ctx, s, ".", out, nil)), workspace.ErrLimit)
		Equal(t, "what arrived", names(t, out)+shell(t, s, "ls -A"), "a\n")
	})
}

// meddler changes the commands that a transfer runs.
type meddler struct {
	providers.Sandbox
	edit func(cmd *providers.Command)
}

func (m meddler) Exec(ctx context.Context, cmd providers.Command) (providers.Result, error) {
	m.edit(&cmd)
	return m.Sandbox.Exec(ctx, cmd)
}

// scriptAt returns where a command of a transfer has its script, or -1 for any other command.
func scriptAt(cmd *providers.Command) int {
	return slices.IndexFunc(cmd.Args, func(arg string) bool { return strings.Contains(arg, "survey() {") })
}

// operationOf returns what a command of a transfer does, or "" for any other command.
func operationOf(cmd *providers.Command) string {
	if at := scriptAt(cmd); at >= 0 {
		return cmd.Args[at+4]
	}
	return ""
}

func editScript(cmd *providers.Command, old, with string) {
	cmd.Args[scriptAt(cmd)] = strings.Replace(cmd.Args[scriptAt(cmd)], old, with, 1)
}

func TestCutPushLeavesNoShortFile(t *testing.T) {
	onEachBackend(t, func(t *testing.T, p providers.Provider) {
		s := newSandbox(t, p)
		before := shell(t, s, "echo old > a; ls -A; cat a")
		tree := fstest.MapFS{"a": {Data: make([]byte, 512)}, "b": {Data: make([]byte, 5000)}}
		for _, cut := range []func(io.Reader) io.Reader{
			func(r io.Reader) io.Reader { return io.LimitReader(r, 1024) }, // between two entries
			func(r io.Reader) io.Reader { return io.LimitReader(r, 3000) },
			func(r io.Reader) io.Reader {
				return io.MultiReader(io.LimitReader(r, 3000), iotest.ErrReader(io.ErrClosedPipe))
			},
		} {
			cutting := meddler{s, func(cmd *providers.Command) {
				if cmd.Stdin != nil {
					cmd.Stdin = cut(cmd.Stdin)
				}
			}}
			Mentions(t, Err(workspace.PushFS(t.Context(), cutting, tree, ".", nil)), "push")
			Equal(t, "what is there", shell(t, s, "ls -A; cat a"), before)
		}
	})
}

// liar is a sandbox whose tools print whatever untrusted code has made them print.
type liar struct {
	providers.Sandbox
	listing, stream []byte
}

func (liar) Workdir() string { return "/w" }
func (liar) As(any) bool     { return false }

func (l liar) Exec(_ context.Context, cmd providers.Command) (providers.Result, error) {
	_, entries, _ := bytes.Cut(l.listing, []byte(" .\x00\x00"))
	return providers.Result{}, Err(
		cmd.Stdout.Write(
			map[string][]byte{"send": l.stream, "survey": l.listing, "existing": entries}[operationOf(&cmd)],
		),
	)
}

// listingOf fills in entries that have only a kind, a mode, a size, a 0 and a name.
func listingOf(entries string) []byte {
	return []byte(
		strings.NewReplacer("|", "\x00", " 0 .", " 0 1 0 0 0 0.0 0.0 .", " 0 /", " 0 1 0 0 0 0.0 0.0 /").
			Replace("0 255 1.0 /w|d 755 0 0 .||" + entries),
	)
}

func hostileTrees() map[string]liar {
	tree := func(listing string, header tar.Header) liar {
		var stream bytes.Buffer
		w := tar.NewWriter(&stream)
		_ = w.WriteHeader(&header)
		_, _ = w.Write(make([]byte, min(header.Size, 2000)))
		_ = w.WriteHeader(&tar.Header{Name: "/dev/null", Typeflag: tar.TypeChar})
		_ = w.Close()
		return liar{listing: listingOf(listing), stream: stream.Bytes()}
	}
	return map[string]liar{
		"dot-dot":      tree("f 644 0 0 ./../x||", tar.Header{Name: "./../x"}),
		"absolute":     tree("f 644 0 0 /x||", tar.Header{Name: ".//x"}),
		"under a link": tree("l 777 0 0 ./l|.|f 644 0 0 ./l/x||", tar.Header{Name: "./l/x"}),
		"repeated":     tree("l 777 0 0 ./x|y|f 644 0 0 ./x||", tar.Header{Name: "./x"}),
		"another name": tree("f 644 0 0 ./x||", tar.Header{Name: "../x"}),
		"a hard link": tree(
			"f 644 0 0 ./x||",
			tar.Header{Name: "./x", Typeflag: tar.TypeLink, Linkname: "../secret"},
		),
		"a device":       tree("f 644 0 0 ./x||", tar.Header{Name: "./x", Typeflag: tar.TypeChar}),
		"cut short":      tree("f 644 9 0 ./x||", tar.Header{Name: "./x", Size: 5000}),
		"larger by far":  tree("f 644 9 0 ./x||", tar.Header{Name: "./x", Size: 1 << 40}),
		"a file missing": tree("f 644 0 0 ./x||f 644 0 0 ./y||", tar.Header{Name: "./x"}),
	}
}

// pullFrom checks that nothing lands beside the destination, and that a failure leaves nothing in it.
func pullFrom(t *testing.T, l liar) error {
	parent := t.TempDir()
	out := filepath.Join(parent, "around", "out")
	OK(t, os.MkdirAll(filepath.Dir(out), 0o755))
	err := Err(workspace.Pull(t.Context(), l, ".", out, &workspace.Options{Limits: workspace.Limits{Bytes: 1 << 20}}))
	OK(t, filepath.WalkDir(parent, func(name string, entry fs.DirEntry, _ error) error {
		inside := strings.HasPrefix(name, out+"/")
		if entry.IsDir() {
			OK(t, os.Chmod(name, 0o700))
		}
		resolved, resolveErr := filepath.EvalSymlinks(name)
		isOutside := !inside && !strings.HasPrefix(out, name)
		leadsOutside := inside && resolveErr == nil && !strings.HasPrefix(resolved, Must(filepath.EvalSymlinks(out))(t))
		keptDespiteDamage := inside && errors.Is(err, workspace.ErrDamaged)
		if isOutside || leadsOutside || keptDespiteDamage {
			t.Errorf("%q was written, with the error %v", name, err)
		}
		return nil
	}))
	return err
}

func TestHostileSandboxWritesNothing(t *testing.T) {
	for name, l := range hostileTrees() {
		want := workspace.ErrDamaged
		if name == "larger by far" {
			want = workspace.ErrLimit
		}
		if err := pullFrom(t, l); !errors.Is(err, want) {
			t.Errorf("%s: got the error %v, want %v", name, err, want)
		}
	}
}

func FuzzPull(f *testing.F) {
	for _, l := range hostileTrees() {
		f.Add(l.listing, l.stream)
	}
	f.Add(listingOf("d 755 0 0 ./d||l 777 0 0 ./d/l|../d|"), []byte{})
	f.Fuzz(func(t *testing.T, listing, stream []byte) { _ = pullFrom(t, liar{listing: listing, stream: stream}) })
}
