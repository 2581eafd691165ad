package sandbind_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/sandbind/sandbind"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/inputs"
)

// source is a tree that counts its uses, and can fail.
type source struct {
	files  fstest.MapFS
	opens  atomic.Int64
	broken string
}

func (s *source) Open(name string) (fs.File, error) {
	s.opens.Add(1)
	file, err := s.files.Open(name)
	if name == s.broken {
		return brokenFile{file}, err
	}
	return file, err
}

type brokenFile struct{ fs.File }

func (brokenFile) Read([]byte) (int, error) { return 0, errors.New("the bucket is down") }

func text(content string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(content)} }

// give has a world's turns get whatever a list holds by then.
func give(w *world, all *[]sandbind.Input) *world {
	return w.replica(func(cfg *sandbind.Config) {
		cfg.Inputs = func(context.Context, sandbind.Key) ([]sandbind.Input, error) { return *all, nil }
	})
}

const showDocs = "(cd " + inputs.Folder + "/docs && grep -r '' . | sort | tr '\n' ' ')"

func TestInputsFollowTheirSource(t *testing.T) {
	onReal(t, testproviders.Usual, nil, func(w *world) {
		docs := &source{
			files: fstest.MapFS{
				"a":          text("1"),
				"sub/é $(b)": text("2"),
				"link":       {Mode: fs.ModeSymlink, Data: []byte("a")},
			},
		}
		all := []sandbind.Input{{Name: "docs", FS: docs}}
		w = give(w, &all)
		read := toolkit.Call{Name: toolkit.ReadFile, Arguments: []byte(`{"path": "` + inputs.Folder + `/docs/a"}`)}
		Contains(
			w,
			w.run("1", shell(showDocs), read),
			"docs is in "+inputs.Folder+`/docs, with "a", "sub/é $(b)".`,
			"]\n./a:1 ./sub/é $(b):2 \n",
			"1\t1",
		)

		docs.files = fstest.MapFS{"a/was-a-file": text("3"), "sub": text("4")}
		const now = "]\n./a/was-a-file:3 ./sub:4 \n"
		Contains(w, w.run("2", shell(showDocs)), `New: "a/was-a-file", "sub". Removed: "a", "sub/é $(b)".`, now)
		OK(w, w.Rewind(w.Context(), chat, "2"))
		Contains(w, w.run("3", shell(showDocs)), now)
		for _, name := range strings.Fields(names(w, Must(w.Files(w.Context(), chat))(w))) {
			Equal(w, "whether a saved file is a template's: "+name, name[0], '.')
		}

		all = nil
		Contains(w, w.run("4", shell("ls "+inputs.Folder)), `withdrawn: "docs"`, "]\n[Exit code 0.]")
	})
}

func TestWhatCodeDoesToAnInputIsUndone(t *testing.T) {
	onReal(t, onlyLocal, nil, func(w *world) {
		docs := &source{files: fstest.MapFS{"a": text("1"), "sub/b": text("2")}}
		w = give(w, &[]sandbind.Input{{Name: "docs", FS: docs, Version: "1"}})
		w.run("first", shell("mkdir mine; echo kept >mine/b"))
		for _, spoil := range []string{
			"chmod u+w a; echo -n 9 | dd of=a conv=notrunc; chmod u-w a", "rm -f a", "touch planted $'\\xff'", "chmod 0 sub",
			"rm -f a; mkdir -p a/b", "rm -rf sub; ln -s /workspace/mine sub", "cd ..; rm -rf docs; ln -s /workspace/mine docs",
			"cd ../..; rm -rf inputs; ln -s /workspace inputs", "rm -rf ../../input-records",
		} {
			w.run(spoil, shell("(cd "+inputs.Folder+"/docs; "+spoil+")"))
			Contains(
				w,
				w.run("after "+spoil, shell(showDocs+"; ls "+inputs.Folder+"/docs; cat mine/b")),
				"./a:1 ./sub/b:2 a\nsub\nkept",
			)
		}
		opens := docs.opens.Load()
		Equal(w, "a turn with no change", w.run("last", shell("true")), "[Exit code 0.]\n")
		Equal(w, "reads of the source", docs.opens.Load(), opens)
	})
}

func TestASourceThatFailsLeavesTheLastWholeCopy(t *testing.T) {
	onReal(t, onlyLocal, nil, func(w *world) {
		docs := &source{files: fstest.MapFS{"a": text(strings.Repeat("\n", 2<<20)), "z": text("1")}, broken: "z"}
		all := []sandbind.Input{{Name: "docs", FS: docs}}
		w = give(w, &all)
		a := w.say("1", "ls "+inputs.Folder+"/docs")
		Contains(w, a.model, "docs could not be copied", "No such file")
		Contains(w, a.user, `input: The files of "docs"`)

		docs.files["a"] = text("1")
		docs.broken = ""
		w.say("2", "true")
		docs.files = fstest.MapFS{"a": text("2"), "new": text("2"), "z": text("2")}
		docs.broken = "z"
		Contains(w, w.say("3", showDocs).model, "could not be brought up to date", "./a:1 ./z:1 \n")

		for i := range 20_000 {
			docs.files[fmt.Sprint(i)] = text("")
		}
		docs.opens.Store(0)
		Contains(w, w.say("4", "true").user, "too many")
		Equal(w, "whether it read the files", docs.opens.Load() > 5, false)

		all[0].Name = "../docs"
		w.wantError(w.try(chat, "5", shell("true")).err, providers.ErrInvalid, false, "cannot")
	})
}

func TestRandomChangesToAnInputArriveExactly(t *testing.T) {
	onReal(t, onlyLocal, func(cfg *sandbind.Config) { cfg.Pool.Size = 1 }, func(w *world) {
		Eventually(w, "the pool", func() bool {
			pools := Must(w.Manager().Pools(w.Context()))(w)
			return len(pools) > 0 && pools[0].Ready > 0
		})
		docs := &source{files: fstest.MapFS{}}
		w = give(w, &[]sandbind.Input{{Name: "docs", FS: docs}})
		random := rand.New(rand.NewPCG(1, 2))
		for turn := range 8 {
			for range random.IntN(40) {
				name := fmt.Sprintf("%d/%d", random.IntN(5), random.IntN(20))
				size := []int{0, 1, 100, 512 << 10, 1<<20 + 1}[random.IntN(5)]
				docs.files[name] = &fstest.MapFile{Data: make([]byte, size), Mode: fs.FileMode(random.IntN(2)) * 0o100}
				_, _ = rand.NewChaCha8([32]byte{byte(random.IntN(2))}).Read(docs.files[name].Data)
				delete(docs.files, fmt.Sprintf("%d/%d", random.IntN(5), random.IntN(20)))
			}
			var want strings.Builder
			for _, name := range slices.Sorted(maps.Keys(docs.files)) {
				file := docs.files[name]
				fmt.Fprintf(&want, "%s %x %d\n", name, sha256.Sum256(file.Data), file.Mode>>6)
			}
			Contains(w, w.run(fmt.Sprint(turn), cell(`import glob, hashlib, os
os.chdir('`+inputs.Folder+`/docs'); print('begin')
for name in sorted(glob.glob('*/*')): print(name, hashlib.sha256(open(name, 'rb').read()).hexdigest(), os.stat(name).st_mode >> 6 & 1)
os.chdir('/workspace'); print('end')`)), "begin\n"+want.String()+"end")
		}
		Equal(w, "whether it came from the pool", Must(w.Manager().Pools(w.Context()))(w)[0].Hits, 1)
	})
}

func TestTheModelIsToldOfInputsAndSkills(t *testing.T) {
	var logged safeBuffer
	onFake(t, func(cfg *sandbind.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&logged, nil)) }, func(w *world) {
		skills := &source{files: fstest.MapFS{
			"forms/SKILL.md": text(
				"---\nname: forms\ndescription: Fills in forms.\n---\n",
			),
			"broken/SKILL.md": text("# Broken"),
		}}
		w = give(w, &[]sandbind.Input{
			{Name: "docs", Description: "The handbook.", FS: fstest.MapFS{}},
			{Name: "skills", FS: skills, Skills: true, Version: "1"},
		})
		description := Must(w.Tools(w.Context(), chat))(w)[0].Description
		Contains(
			w,
			description,
			"/var/tmp/sandbind/inputs/docs: The handbook.",
			`forms ("/var/tmp/sandbind/inputs/skills/forms/SKILL.md"): Fills in forms.`,
		)
		Equal(w, "whether the broken one is named to the model", strings.Contains(description, "broken"), false)
		Contains(w, logged.String(), "broken/SKILL.md", "does not begin with")

		opens := skills.opens.Load()
		Equal(w, "the next description", Must(w.Tools(w.Context(), chat))(w)[0].Description, description)
		Equal(w, "reads of the source", skills.opens.Load(), opens)
		w.say("1", "a")
	})
}

func TestAnInputCostsLittleOnceItIsThere(t *testing.T) {
	t.Parallel()
	var sent tally
	dir := t.TempDir()
	size := writeDocuments(t, dir)
	all := []sandbind.Input{{Name: "docs", FS: os.DirFS(dir), Version: "1"}}
	provider := countingProvider{testproviders.New(t, "docker"), &sent}
	w := give(&world{TB: t, cfg: sandbind.Config{Dir: t.TempDir(), Provider: provider}}, &all)
	w.run("1", cell("n = 0"))
	sent.commands.Store(0)
	w.run("2", cell("n += 1"))
	Equal(t, "commands", sent.commands.Load(), 4)

	OK(t, os.WriteFile(filepath.Join(dir, "topic-0/document-0.md"), make([]byte, 4000), 0o644))
	all[0].Version = "2"
	sent.bytes.Store(0)
	Contains(t, w.run("3", cell("n += 1")), `has changed. Changed: "topic-0/document-0.md".`)
	t.Logf("%d bytes were sent, of %d", sent.bytes.Load(), size)
	Equal(t, "whether under 1% was sent", sent.bytes.Load() < int64(size/100), true)
}

// swapping puts a link in a file's place just before that is opened.
type swapping struct {
	fs.FS
	swap func()
}

func (s swapping) Open(name string) (fs.File, error) {
	if name == "a" {
		s.swap()
	}
	return s.FS.Open(name)
}

func TestAFolderOnDiskAsAnInput(t *testing.T) {
	onReal(t, onlyLocal, nil, func(w *world) {
		dir := w.TempDir()
		own := filepath.Join(dir, "own")
		all := []sandbind.Input{{Name: "docs", FS: os.DirFS(own)}}
		w = give(w, &all)
		Equal(w, "notices of a missing folder", w.say("1", "true").user, "")

		OK(w, os.CopyFS(dir, fstest.MapFS{"own/a": text("1"), "own/b.py": text(""), "other": text("another tenant's")}))
		w.run("2", shell("cd "+inputs.Folder+"/docs; python3 -m compileall b.py; cd /workspace"))
		Equal(w, "a turn after a script", w.run("3", shell("true")), "[Exit code 0.]\n")

		w.run("4", shell("touch "+inputs.Folder+"/docs/planted"))
		all[0].FS = swapping{os.DirFS(own), func() {
			OK(w, errors.Join(os.Remove(own+"/a"), os.Symlink("../other", own+"/a")))
		}}
		Contains(w, w.run("5", shell(showDocs)), "has not been undone", "./a:1 ")

		OK(w, os.RemoveAll(own))
		Contains(w, w.run("6", shell("ls "+inputs.Folder+"/docs | wc -l")), "\n0\n")
	})
}
