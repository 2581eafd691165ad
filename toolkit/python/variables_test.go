package python_test

import (
	"bytes"
	"context"
	"fmt"
	"image/png"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
	"github.com/sandbind/sandbind/toolkit/python"
	"github.com/sandbind/sandbind/workspace"
)

// restart ends Python, and returns the names that did not come back, with the reasons.
func (b box) restart() (names string, reasons map[string]string) {
	b.Helper()
	b.run("__import__('os')._exit(0)")
	reasons = b.run("").Restart.Missing
	return strings.Join(slices.Sorted(maps.Keys(reasons)), " "), reasons
}

func TestVariablesComeBackOrAreNamed(t *testing.T) {
	onEachPython(t, func(b box) {
		OK(b.T, b.Write(b.Context(), "helper.py", strings.NewReader("class Thing: pass\n"), 0o644))
		b.want(`import os, xml.dom.minidom, helper, enum
from dataclasses import dataclass
rate = 2
def scaled(n, by=rate): return n * by * rate
@dataclass
class Point:
    x: int
    made = 0
class Colour(enum.Enum): RED = 1
Point.made += 1
points = same = [Point(1), Colour.RED]
rate = 3
thing, numbers = helper.Thing(), (n for n in range(3))
with open('kept', 'w') as file: file.write('kept')
class Crashes:
    def __reduce__(self): return os._exit, (1,)
crashes = Crashes()
os.rename('helper.py', 'away.py')`, "→")
		names, reasons := b.restart()
		Equal(b.T, "missing", names, "crashes helper numbers the module helper thing")
		Contains(
			b.T,
			reasons["thing"]+reasons["crashes"]+reasons["numbers"],
			"No module named 'helper'",
			"crashed",
			"generator",
		)
		b.want(
			"rate = 10\nscaled(1), points, same is points, isinstance(points[0], Point), Point.made, xml.dom.minidom.Node.TEXT_NODE, open('kept').read()",
			"→(20, [Point(x=1), <Colour.RED: 1>], True, True, 1, 3, 'kept')",
		)

		b.want("os.rename('away.py', 'helper.py'); crashes = None; del same", "→")
		names, _ = b.restart()
		Equal(b.T, "missing once the module is back", names, "")
		b.want("type(thing).__name__, scaled(1), 'same' in globals()", "→('Thing', 20, False)")

		b.runCell(python.Cell{Code: "big, small = bytes(2 << 20), 1", MaxSaved: 1 << 20})
		_, reasons = b.restart()
		Contains(b.T, reasons["big"], "over the limit")

		b.want("class EndsSaver:\n    def __reduce__(self): os._exit(1)\nfatal, small = EndsSaver(), 2", "→")
		_, reasons = b.restart()
		Contains(b.T, reasons["fatal"], "too much memory or time")
		OK(b.T, python.Flush(b.Context(), b))
		b.want("class EndsSavers:\n    def __reduce__(self): os.killpg(0, 9)\nsmall, fatal = 3, EndsSavers()", "→")
		b.run("os._exit(0)")
		r := b.want("small", "→2")
		Equal(
			b.T,
			"after a save that failed",
			fmt.Sprint(r.Restart.Stale, " ", r.Restart.Missing["fatal"]),
			"true it had not been saved yet",
		)

		OK(b.T, python.Flush(b.Context(), b))
		OK(b.T, b.Write(b.Context(), ".sandbind/python/variables.json", strings.NewReader("{"), 0o644))
		_, reasons = b.restart()
		Contains(b.T, reasons["*"], "damaged")
	})
}

func TestWhatComesBackBehavesAsBefore(t *testing.T) {
	onEachPython(t, func(b box) {
		const class = "@dataclass\nclass C:\n    x: int\n    _n = 0\n    def f(self): return 'old'\n"
		b.want(
			"from dataclasses import dataclass, fields\nfrom random import seed, random\nfrom os import environ\n"+class+"older = C(1)",
			"→",
		)
		b.want(class+`def patched(self): return 'patched'
C._n, C.f, C.lock = 5, patched, (n for n in 'a')
registered = []
def register(f): registered.append(f.__name__); return f
@register
def h(): pass
if C:
    def which(): return """first
line"""
else:
    def which(): return 'second'
class Reads:
    def __reduce__(self): return str, (file.read(),)
open('text', 'w').write('whole')
file, reads = open('text'), Reads()`, "→")
		OK(b.T, python.Flush(b.Context(), b))
		b.want("file.read()", "→'whole'")
		names, _ := b.restart()
		Equal(b.T, "missing", names, "C.lock file")
		b.want(
			"seed(1); first = random(); seed(1)\nfirst == random(), older, older.f(), C._n, fields(C)[0].type, registered, which(), environ is __import__('os').environ",
			`→(True, C(x=1), 'old', 5, <class 'int'>, ['h'], 'first\nline', True)`,
		)
	})
}

// Users' backups hold this format.
func TestVariablesOfTheFirstFormatLoad(t *testing.T) {
	on(t, []string{"local"}, func(b box) {
		for name, content := range map[string]string{
			"variables.json": `{"format": 1, "cell": "c", "variables": {"a": {"pickle": "1.pickle"}, "b": {"alias": "a"}, "m": {"module": "math", "submodules": []},
				"f": {"source": "def f(): return m.floor(b[0])"}, "g": {"problem": "why"}}}`,
			"latest.json": `{"cell": "c", "names": ["a"]}`, "1.pickle": "\x80\x05]K\x07a.",
		} {
			OK(b.T, b.Write(b.Context(), ".sandbind/python/"+name, strings.NewReader(content), 0o644))
		}
		r := b.want("f()", "→7").Restart
		Equal(b.T, "the restart", fmt.Sprint(r.Restored, r.Missing, r.Stale), "[a b f m] map[g:why] false")
		names, _ := b.restart()
		Equal(b.T, "missing once they are saved again", names, "")
		b.want("f(), a is b", "→(7, True)")
	})
}

func TestVariablesFollowTheirFilesThroughASleepARewindAndAMove(t *testing.T) {
	testproviders.On(t, []string{"local", "daytona"}, func(t *testing.T, p providers.Provider) {
		NeedGNUTools(t)
		NeedProgram(t, "/usr/bin/python3")
		ctx := t.Context()
		key := binding.Key{Tenant: "acme", Session: "chat"}
		backups := workspace.Backups{Storage: workspace.Memory(), Incremental: true}
		cfg := lifecycle.Config{
			Namespace: "test",
			Logger:    slog.New(slog.DiscardHandler),
			Environments: []lifecycle.Environment{
				{Name: "here", Provider: p},
				{Name: "there", Provider: testproviders.New(t, "e2b")},
			},
		}
		backups.Attach(&cfg)
		m := Must(lifecycle.New(ctx, memstore.New(), cfg))(t)
		defer m.Close(context.Background())
		turn := func(label, code, want string, variables map[string]string) python.Result {
			t.Helper()
			lease := Must(m.Acquire(ctx, key, lifecycle.WithEnvVars(variables)))(t)
			defer lease.Release()
			r := box{t, lease, ""}.want(code, want)
			Must(backups.Checkpoint(ctx, lease, label))(t)
			return r
		}
		// Saving this takes a moment, which a checkpoint must wait for.
		turn(
			"one",
			"import os, time\nclass Slow:\n    def __reduce__(self): time.sleep(.2); return int, ()\nn, slow = 1, Slow()\nos.environ['TOKEN'][-1]",
			"→'1'",
			map[string]string{"TOKEN": "secret-1", "OLD": "x"},
		)
		turn(
			"two",
			"n += 1\nos.environ['TOKEN'][-1], os.environ.get('OLD'), os.system('grep -rlD skip secret-[1] .')",
			"→('2', None, 256)",
			map[string]string{"TOKEN": "secret-2"},
		)
		OK(t, m.Suspend(ctx, key))
		Equal(t, "told of the sleep", turn("three", "n", "→2", nil).Restart != nil, true)
		OK(t, backups.Rewind(ctx, m, key, "one", nil))
		turn("four", "n += 10\nn", "→11", nil)
		OK(t, m.Move(ctx, key, "there", workspace.Transfer))
		turn("five", "n", "→11", nil)
	})
}

func TestTheInterpreterGoesOnAfterAPauseThatKeepsMemory(t *testing.T) {
	testproviders.On(t, []string{"e2b"}, func(t *testing.T, p providers.Provider) {
		b := newBox(t, p, providers.Spec{})
		b.want("unsavable = (n for n in range(3))\nnext(unsavable)", "→0")
		OK(t, p.Suspend(t.Context(), b.ID()))
		b.Sandbox = Must(p.Connect(t.Context(), b.ID()))(t)
		Equal(t, "told of a restart", b.want("next(unsavable)", "→1").Restart != nil, false)
	})
}

func TestFiguresTablesAndMemoryOnDocker(t *testing.T) {
	t.Parallel()
	b := newBox(t, testproviders.New(t, "docker"), providers.Spec{Options: docker.Options{Memory: 400 << 20}})
	r := b.run(`import pandas as pd, matplotlib.pyplot as plt
from PIL import Image
table, rate = pd.DataFrame({'a': [1, 2]}), 2
scaled = lambda n: n * rate
with open('kept', 'w') as file: file.write('kept')
table.plot(); plt.show(); plt.close()
display(Image.new('CMYK', (4000, 20)))
plt.plot([1, 2])
table`)
	Equal(t, "displays", fmt.Sprint(len(r.Displays), r.Exception, r.Output), "4 <nil>")
	Contains(t, r.Displays[2].HTML, "<table")
	Equal(t, "the image's width", Must(png.DecodeConfig(bytes.NewReader(r.Displays[1].PNG)))(t).Width, 2000)
	for _, figure := range []int{0, 3} {
		Must(png.Decode(bytes.NewReader(r.Displays[figure].PNG)))(t)
	}
	OK(t, python.Flush(t.Context(), b))
	r = b.run("hog = [b'x' * (50 << 20) for _ in range(100)]")
	Contains(t, string(r.End)+r.Detail, "crashed", "memory")
	Equal(
		t,
		"figures shown again",
		len(b.want("rate = 3\nscaled(int(table.a.sum())), open('kept').read()", "→(9, 'kept')").Displays),
		0,
	)
}
