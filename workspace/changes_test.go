package workspace_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/providers/local"
	"github.com/sandbind/sandbind/workspace"
)

func savedFile(t testing.TB, backups workspace.Backups, checkpoint, name string) string {
	t.Helper()
	return string(Must(fs.ReadFile(Must(backups.FS(t.Context(), chat, checkpoint))(t), name))(t))
}

func TestAWriteThroughAMappingIsInTheNextCheckpoint(t *testing.T) {
	t.Parallel()
	onLocalAndContainers(t, func(t *testing.T, p providers.Provider) {
		lease := leaseOn(t, p)
		backups := workspace.Backups{Storage: workspace.Memory(), Incremental: true}
		python := startResident(t, p, lease.ID())
		python.run(`
def mapping(name, size):
    with open(name, "w+b") as file:
        file.write(b"0" * size); file.flush()
        return mmap.mmap(file.fileno(), 0)
maps = [mapping("small", 4), mapping("large", 3 << 20)]`)
		for _, digit := range []string{"1", "2", "3"} {
			python.run(fmt.Sprintf("for m in maps: m[:4] = b'%s' * 4", digit))
			if digit == "3" {
				python.stop()
			}
			shell(t, lease, "sleep 0.1") // past the tick of the file system's clock
			Must(backups.Checkpoint(t.Context(), lease, digit))(t)
			for _, name := range []string{"small", "large"} {
				Equal(t, name, savedFile(t, backups, digit, name)[:4], strings.Repeat(digit, 4))
			}
		}
	})
}

// The pages are dirty already, so the writes change no time, and tar sees nothing. Under bubblewrap a command cannot
// see another's mappings.
func TestAFileThatIsWrittenThroughAMappingAsItIsReadIsNamed(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, p providers.Provider) {
		from, to := newSandbox(t, p), newSandbox(t, p)
		python := startResident(t, p, from.ID())
		python.run(`
def mapping(name):
    with open(name, "w+b") as file:
        file.write(os.urandom(4 << 20)); file.flush()
        return mmap.mmap(file.fileno(), 0)
def write(m): m[0] = m[-1] = (m[0] + 1) % 256
busy, quiet = mapping("busy"), mapping("quiet")
os.link("busy", "link")
write(busy); write(quiet)`)
		writing := meddler{from, func(cmd *providers.Command) {
			if operationOf(cmd) != "send" {
				return
			}
			out := cmd.Stdout
			write := sync.OnceFunc(func() { python.run("write(busy)") })
			cmd.Stdout = providerkit.WriterFunc(func(p []byte) (int, error) {
				write()
				return out.Write(p)
			})
		}}
		agreeing := &workspace.Options{LeaveOut: func([]workspace.Omission) error { return nil }}
		pulled := Must(workspace.Pull(t.Context(), writing, ".", t.TempDir(), agreeing))(t)
		// which it may read before the write, or after
		named := strings.ReplaceAll(fmt.Sprint(pulled.Omitted), " {link changing}", "")
		Equal(t, "named by a pull", named, "[{busy changing}]")
		copied := Must(workspace.Copy(t.Context(), writing, to, agreeing))(t)
		Equal(t, "named by a copy", fmt.Sprint(copied.Omitted), "[{busy changing} {link changing}]")
	}
	onBackends(t, test, "docker")
	t.Run("unconfined", func(t *testing.T) {
		NeedGNUTools(t)
		test(t, Must(local.New(t.Context(), local.Config{Dir: t.TempDir(), Unconfined: true}))(t))
	})
}

// On tmpfs a write to a page that was first read sets no time at all.
func TestAWriteThroughAMappingThatHasGoneIsInTheNextCheckpoint(t *testing.T) {
	t.Parallel()
	NeedBubblewrap(t)
	NeedGNUTools(t)
	dir, err := os.MkdirTemp("/dev/shm", "sandbind-test-")
	if err != nil {
		t.Skipf("this test needs a tmpfs: %v", err)
	}
	t.Cleanup(func() { OK(t, os.RemoveAll(dir)) })
	p := Must(local.New(t.Context(), local.Config{Dir: dir}))(t)
	lease := leaseOn(t, p)
	backups := workspace.Backups{Storage: workspace.Memory(), Incremental: true}
	shell(t, lease, "printf 1 >f; sleep 0.1")
	Must(backups.Checkpoint(t.Context(), lease, "1"))(t)
	startResident(t, p, lease.ID()).run(`
with open("f", "r+b") as file, mmap.mmap(file.fileno(), 0) as m: m[0] = m[0] + 1`)
	Must(backups.Checkpoint(t.Context(), lease, "2"))(t)
	Equal(t, "the file", savedFile(t, backups, "2", "f"), "2")
}

// oneFile plays a sandbox with the file f, whose stamp is always the same, from the time 100.5.
type oneFile struct {
	content, fileSystem, listedAt, mapping string
}

func (f *oneFile) exec(_ context.Context, _ providers.Sandbox, cmd providers.Command) int {
	switch operationOf(&cmd) {
	case "survey":
		fmt.Fprintf(cmd.Stdout, "0 255,%s %s /workspace\x00%s", f.fileSystem, f.listedAt, f.mapping)
		fmt.Fprint(cmd.Stdout, "d 755 0 0 1 0 1 1 1.0 1.0 .\x00\x00f 644 1 8 1 0 1 2 100.5 100.5 ./f\x00\x00")
	case "checksums":
		fmt.Fprintf(cmd.Stdout, "%x  ./f\x00", sha256.Sum256([]byte(f.content)))
	case "send":
		stream := tar.NewWriter(cmd.Stdout)
		_ = stream.WriteHeader(&tar.Header{Name: "./f", Size: 1}) // the reader reports what is wrong
		_, _ = io.WriteString(stream, f.content)
		_ = stream.WriteHeader(&tar.Header{Name: "/dev/null", Typeflag: tar.TypeChar})
		_ = stream.Close()
	}
	return 0
}

// asFormat2 rewrites a manifest as release 0.2 wrote it. For small files the listing is the same.
func (w *world) asFormat2(name string) {
	stored := Must(io.ReadAll(Must(w.storage.Open(w.ctx, name))(w)))(w)
	decoder := Must(zstd.NewReader(nil))(w)
	defer decoder.Close()
	var manifest map[string]json.RawMessage
	OK(w, json.Unmarshal(Must(decoder.DecodeAll(stored, nil))(w), &manifest))
	if string(manifest["format"]) == "2" {
		return
	}
	manifest["format"] = json.RawMessage("2")
	delete(manifest, "fingerprint")
	edited := Must(zstd.NewWriter(nil))(w).EncodeAll(Must(json.Marshal(manifest))(w), nil)
	OK(w, w.storage.Put(w.ctx, name, bytes.NewReader(edited)))
}

func TestAStampStandsInForContentOnlyWhereItCan(t *testing.T) {
	const (
		byInode = "/proc/7/maps:1000-2000 rw-s 00000000 00:01 2      /elsewhere\x00"
		byPath  = "/proc/7/maps:1000-2000 rw-s 00000000 00:01 9      /workspace/f\x00"
		another = "/proc/7/maps:1000-2000 rw-s 00000000 00:01 9      /workspace/g\x00"
	)
	for name, c := range map[string]struct {
		listedAt, fileSystem, mappedThen, mappedNow string
		format2, suspend, believed                  bool
	}{
		"long settled":              {listedAt: "200.0", believed: true},
		"another file is mapped":    {listedAt: "200.0", mappedThen: another, mappedNow: another, believed: true},
		"written as it was listed":  {listedAt: "100.52"},
		"its page may be dirty":     {listedAt: "135.0"},
		"mapped at the last save":   {listedAt: "200.0", mappedThen: byInode},
		"mapped now":                {listedAt: "200.0", mappedNow: byInode},
		"mapped as another inode":   {listedAt: "200.0", mappedThen: byPath, mappedNow: byPath},
		"on tmpfs":                  {listedAt: "200.0", fileSystem: "tmpfs"},
		"before a suspend":          {listedAt: "200.0", suspend: true},
		"false zeros in a format 2": {listedAt: "200.0", format2: true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				file := &oneFile{content: "\x00", fileSystem: c.fileSystem, listedAt: c.listedAt, mapping: c.mappedThen}
				w.cloud.Configure(func(c *fake.Config) { c.Exec = file.exec })
				wrap := func(s providers.Sandbox) providers.Sandbox { return shellless{s} }
				environment := lifecycle.Environment{Name: "first", Provider: meddling{w.cloud.Provider("a"), wrap}}
				cfg := lifecycle.Config{Namespace: "test", Environments: []lifecycle.Environment{environment}}
				w.backups.Attach(&cfg)
				m := Must(lifecycle.New(w.ctx, w.store, cfg))(w)
				defer m.Close(w.ctx)
				lease := Must(m.Acquire(w.ctx, chat))(w)
				first := Must(w.backups.Save(w.ctx, lease))(w)
				if c.format2 {
					w.asFormat2(first.Name)
				}

				file.content, file.listedAt, file.mapping = "b", "300.0", c.mappedNow
				if c.suspend {
					lease.Release()
					OK(w, m.Suspend(w.ctx, chat))
				} else {
					Must(w.backups.Save(w.ctx, lease))(w)
				}
				list, want := Must(w.backups.List(w.ctx, chat))(w), "f=b"
				if c.believed {
					want = "f=\x00"
				}
				Equal(w, "checkpoints", len(list), 2)
				Equal(w, "the second", w.filesIn(chat, list[0].ID), want)
			})
		})
	}
}

func TestANewSandboxSendsOnlyWhatHasChangedSinceItsRestore(t *testing.T) {
	t.Parallel()
	p := newBackend(t, "local")
	h := newHost(t, lifecycle.Policy{}, p)
	h.backups.Incremental = true
	h.work("head -c 3000000 /dev/urandom >large; echo 1 >same; echo 1 >edited")
	h.lose(p)
	fetched := map[string]bool{}
	h.backups.Options.Progress = func(p workspace.Progress) { fetched[p.Path] = true }
	lease := Must(h.manager().Acquire(t.Context(), chat))(t)
	shell(t, lease, "echo 2 >edited")
	clear(fetched)
	saved := Must(h.backups.Save(t.Context(), lease))(t)
	Equal(t, "fetched", fmt.Sprint(fetched), "map[edited:true]")
	Equal(t, "the file", savedFile(t, h.backups, saved.ID, "edited"), "2\n")
}
