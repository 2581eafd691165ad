package workspace_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

// sourceTree cuts Go's own source into files of about 2 KB, a hundred to a folder.
func sourceTree(b testing.TB, count int) string {
	var text []byte
	root := strings.TrimSpace(string(Must(exec.Command("go", "env", "GOROOT").Output())(b)))
	OK(b, filepath.WalkDir(root+"/src/", func(name string, entry fs.DirEntry, err error) error {
		if strings.HasSuffix(name, ".go") && !entry.IsDir() && len(text) < count*2000 {
			text = append(text, Must(os.ReadFile(name))(b)...)
		}
		return err
	}))
	dir, size := b.TempDir(), len(text)/count
	for i := range count {
		name := filepath.Join(dir, fmt.Sprint("folder", i/100), fmt.Sprint("file", i, ".go"))
		OK(b, os.MkdirAll(filepath.Dir(name), 0o755))
		OK(b, os.WriteFile(name, text[i*size:][:size], 0o644))
	}
	return dir
}

func leaseOn(b testing.TB, p providers.Provider) *lifecycle.Lease {
	cfg := lifecycle.Config{Namespace: "test", Environments: []lifecycle.Environment{{Name: "first", Provider: p}}}
	m := Must(lifecycle.New(b.Context(), memstore.New(), cfg))(b)
	lease := Must(m.Acquire(b.Context(), chat))(b)
	b.Cleanup(func() {
		OK(b, m.Destroy(context.Background(), chat, lifecycle.Force()))
		OK(b, m.Close(context.Background()))
	})
	return lease
}

func bytesIn(b testing.TB, dir string) (total float64) {
	OK(b, filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			total += float64(Must(entry.Info())(b).Size())
		}
		return err
	}))
	return total
}

// figures collects one value a round under each name, and reports the medians.
type figures map[string][]float64

func (f figures) add(name string, value float64) { f[name] = append(f[name], value) }

// time also records by how much a folder grew, if one is named.
func (f figures) time(b *testing.B, name, dir string, do func() error) {
	var before float64
	if dir != "" {
		before = bytesIn(b, dir)
	}
	OK(b, exec.Command("sync").Run())
	began := time.Now()
	OK(b, do())
	f.add("ms/"+name, time.Since(began).Seconds()*1000)
	if dir != "" {
		f.add("KB/"+name, (bytesIn(b, dir)-before)/1000)
	}
}

func (f figures) report(b *testing.B) {
	for name, values := range f {
		b.ReportMetric(slices.Sorted(slices.Values(values))[len(values)/2], name)
	}
	b.ReportMetric(0, "ns/op")
}

// throughZstd runs tar in the sandbox, and zstd here: to a file if saving, and else from it.
func throughZstd(b *testing.B, s providers.Sandbox, file string, saving bool) error {
	zstd := exec.Command("zstd", "-qdc", file)
	tar := providers.Command{Shell: "tar -xf -"}
	var pipe io.Closer
	if saving {
		zstd = exec.Command("sh", "-c", `zstd -qfo "$0" && sync "$0"`, file)
		tar.Shell = "tar -cf - ."
		in := Must(zstd.StdinPipe())(b)
		tar.Stdout, pipe = in, in
	} else {
		out := Must(zstd.StdoutPipe())(b)
		tar.Stdin, pipe = out, out
	}
	OK(b, zstd.Start())
	Equal(b, "tar's exit code", Must(s.Exec(b.Context(), tar))(b).ExitCode, 0)
	OK(b, pipe.Close())
	return zstd.Wait()
}

// BenchmarkCheckpoints saves a tree, changes a little, saves it again and restores it, beside a full backup,
// tar through zstd, and restic. restic works on a copy on this machine, and so never crosses into the sandbox.
func BenchmarkCheckpoints(b *testing.B) {
	NeedProgram(b, "zstd")
	NeedProgram(b, "restic")
	for _, backend := range []string{"local", "docker"} {
		b.Run("30000Files/"+backend, func(b *testing.B) {
			benchmarkCheckpoints(b, newBackend(b, backend), sourceTree(b, 30_000), func(round int) string {
				return fmt.Sprintf("echo '// a line' >>folder%d/file%d.go", round+1, (round+1)*100)
			})
		})
		b.Run("Gibibyte/"+backend, func(b *testing.B) {
			dir := b.TempDir()
			file := Must(os.Create(dir + "/data"))(b)
			Must(io.CopyN(file, rand.NewChaCha8([32]byte{}), 1<<30))(b)
			OK(b, file.Close())
			benchmarkCheckpoints(b, newBackend(b, backend), dir, func(round int) string {
				return fmt.Sprintf(
					"head -c 1M /dev/urandom | dd of=data bs=1000 seek=%d conv=notrunc status=none",
					100_000*(round%9+1),
				)
			})
		})
	}
}

func benchmarkCheckpoints(b *testing.B, p providers.Provider, tree string, change func(round int) string) {
	ctx, lease, f := b.Context(), leaseOn(b, p), figures{}
	Must(workspace.Push(ctx, lease, tree, ".", nil))(b)
	time.Sleep(62 * time.Second) // what was written in the minute before a save is compared by checksum at the next
	intoNewSandbox := func(name string, restore func(providers.Sandbox) error) {
		id := Must(p.Create(ctx, providers.Spec{}))(b).ID
		s := Must(p.Connect(ctx, id))(b)
		f.time(b, name, "", func() error { return restore(s) })
		OK(b, p.Delete(ctx, id))
	}
	for round := 0; b.Loop(); round++ {
		time.Sleep(100 * time.Millisecond) // a file that has only just been written is fetched twice
		dir := b.TempDir()
		restic := func(args ...string) error {
			cmd := exec.Command(
				"restic",
				append([]string{"-q", "-r", dir + "/restic", "--cache-dir", b.TempDir()}, args...)...)
			cmd.Dir, cmd.Env = tree, append(os.Environ(), "RESTIC_PASSWORD=benchmark")
			return cmd.Run()
		}
		checkpoints := workspace.Backups{
			Storage:     workspace.Folder(dir),
			Incremental: true,
			Options:     workspace.Options{Mirror: true},
		}
		save := func() error { return Err(checkpoints.Save(ctx, lease)) }
		f.time(b, "first", dir, save)
		f.time(b, "tar-save", dir, func() error { return throughZstd(b, lease, dir+"/tar", true) })
		OK(b, cmp.Or(restic("init", "--repository-version", "2"), restic("backup", ".")))

		shell(b, lease, change(round))
		OK(b, exec.Command("sh", "-c", "cd \"$0\" && "+change(round), tree).Run())
		f.time(b, "second", dir, save)
		f.time(b, "restic-second", dir, func() error { return restic("backup", ".") })
		f.time(b, "find", "", func() error {
			return Err(lease.Exec(ctx, providers.Command{Shell: "find . -printf %s >/dev/null"}))
		})
		f.time(b, "full", dir, func() error {
			return Err(workspace.Backups{Storage: workspace.Folder(dir + "/full")}.Save(ctx, lease))
		})
		intoNewSandbox("restore", func(s providers.Sandbox) error { return Err(checkpoints.Restore(ctx, chat, s)) })
		intoNewSandbox("tar-restore", func(s providers.Sandbox) error { return throughZstd(b, s, dir+"/tar", false) })
		OK(b, os.RemoveAll(dir))
	}
	f.report(b)
}
