package python_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/python"
)

// box is a sandbox under test.
type box struct {
	*testing.T
	providers.Sandbox
	program string
}

func newBox(t *testing.T, p providers.Provider, spec providers.Spec) box {
	NeedProgram(t, "/usr/bin/python3")
	return box{t, Must(p.Connect(t.Context(), Must(p.Create(t.Context(), spec))(t).ID))(t), "/usr/bin/python3"}
}

func on(t *testing.T, names []string, test func(b box)) {
	testproviders.On(t, names, func(t *testing.T, p providers.Provider) { test(newBox(t, p, providers.Spec{})) })
}

const systemPython = "/usr/bin/python3"

func otherPythons() []string { return filepath.SplitList(os.Getenv("SANDBIND_TEST_PYTHONS")) }

// inEachPython is onEachPython for a test that needs a manager.
func inEachPython(t *testing.T, test func(s *session)) {
	testproviders.On(
		t,
		[]string{"local"},
		func(t *testing.T, p providers.Provider) { test(newSession(t, p, systemPython)) },
	)
	for _, program := range otherPythons() {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			test(newSession(t, testproviders.New(t, "unconfined"), program))
		})
	}
}

// onEachPython runs a test on the local provider, and on each Python that SANDBIND_TEST_PYTHONS lists.
func onEachPython(t *testing.T, test func(b box)) {
	on(t, []string{"local"}, test)
	for _, program := range otherPythons() {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			b := newBox(t, testproviders.New(t, "unconfined"), providers.Spec{})
			b.program = program
			test(b)
		})
	}
}

func (b box) runCell(cell python.Cell) python.Result {
	b.Helper()
	cell.Program = b.program
	return Must(python.Run(b.Context(), b.Sandbox, cell))(b.T)
}

func (b box) run(code string) python.Result {
	b.Helper()
	return b.runCell(python.Cell{Code: code})
}

// shown returns a cell's output, and after an arrow its value or its exception.
func shown(r python.Result) string {
	if r.Exception != nil {
		return r.Output + "→" + r.Value + r.Exception.Name + ": " + r.Exception.Message
	}
	return r.Output + "→" + r.Value
}

func (b box) want(code, want string) python.Result {
	b.Helper()
	r := b.run(code)
	if got := shown(r); got != want {
		b.Errorf("%s\ngave %q, want %q\n%+v %+v %+v", code, got, want, r, r.Exception, r.Restart)
	}
	return r
}

func TestCellsOnEveryProvider(t *testing.T) {
	on(t, append([]string{"e2b zsh"}, testproviders.Real...), func(b box) {
		b.want(
			"import os, sys\nx = 41\nprint('é'); os.system('echo child >&2'); print('last', file=sys.stderr)\nx + 1",
			"é\nchild\nlast\n→42",
		)
		b.want("len('''"+strings.Repeat(`"$(x)é`, 50_000)+"''')", "→300000")

		var streamed strings.Builder
		cell := python.Cell{
			Code: "import time\nprint('early', end='')\nwhile not os.path.exists('go'): time.sleep(.01)\nprint(' late')",
			Output: providerkit.WriterFunc(func(p []byte) (int, error) {
				streamed.Write(p)
				return len(p), b.Write(b.Context(), "go", strings.NewReader(""), 0o644)
			}),
		}
		r := b.runCell(cell)
		Equal(b.T, "the output", streamed.String()+r.Output, "early late\nearly late\n")

		r = b.runCell(python.Cell{Code: "while True: pass", Timeout: 200 * time.Millisecond})
		Equal(b.T, "an endless loop", fmt.Sprint(r.End, " ", r.VariablesLost), "timed out false")
		r = b.run("print('bye'); os._exit(3)")
		Equal(
			b.T,
			"an exit",
			fmt.Sprintln(r.End, r.VariablesLost, r.Output, r.Detail),
			"crashed true bye\n Python exited with the code 3\n",
		)
		Equal(b.T, "what came back", fmt.Sprint(b.want("x", "→41").Restart.Restored), "[os sys time x]")
		Equal(b.T, "told again", b.want("x", "→41").Restart, nil)
	})
}

func TestTheLanguage(t *testing.T) {
	onEachPython(t, func(b box) {
		for _, name := range []string{"json", "random", "asyncio", "hashlib", "mine"} {
			OK(b.T, b.Write(b.Context(), name+".py", strings.NewReader("who = 'the user'\n"), 0o644))
		}
		for _, c := range [][2]string{
			{"", "→"}, {"1;", "→"}, {"\ufeffa = 1\r\na + 1\r\n", "→2"}, {"'text'", "→'text'"}, {"__name__", "→'__main__'"},
			{"import json, random, mine\njson.dumps(random.choice([mine.who]))", `→'"the user"'`},
			{"import asyncio\ntask = asyncio.create_task(asyncio.sleep(0, 5))\nawait task", "→5"},
			{"asyncio.run(asyncio.sleep(0, 6))", "→6"},
			{"next(iter([]))", "→StopIteration: "},
			{"input()", "→EOFError: EOF when reading a line"},
			{"import sys; sys.exit(2)", "→SystemExit: 2"},
			{"print('never')\nreturn", "→SyntaxError: 'return' outside function (<cell 12>, line 2)"},
			{"import os; os.write(1, b'\\xff\\x00ok'); print('\\udc80')", "\uFFFD\x00ok\\udc80\n→"},
			{"sys.stdout.close()", "→"}, {"print('open')", "open\n→"},
			{"if os.fork(): os.wait()\n'one'", "→'one'"},
			{"import multiprocessing\ndef square(n): return n * n\nwith multiprocessing.Pool(2) as pool: print(pool.map(square, [2, 3]))", "[4, 9]\n→"},
			{"%matplotlib inline\nfor i in range(2):\n    !echo \"it's\"\n'''\n!text'''", "it's\nit's\n→'\\n!text'"},
			{"out = 'dir'\n!echo $out/a {out}/b ${out} '$out' \\\n x$unset_name | awk '{print $0}'", "dir/a dir/b dir $out x\n→"},
			{"!exit 4", "[the command exited with the code 4]\n→"},
			{"%%bash\necho $((1 + 1))", "2\n→"},
			{"%reset -f\n'a' in globals()", "→False"},
			{"class Odd:\n    def __repr__(self): raise ValueError('no')\nOdd()", "→ValueError: no"},
		} {
			b.want(c[0], c[1])
		}
		r := b.run("def inner():\n    1 / 0\ntry: inner()\nexcept Exception as e: raise KeyError('k') from e")
		Contains(b.T, r.Exception.Traceback, "line 2, in inner\n    1 / 0\n", "KeyError: 'k'")
		Equal(b.T, "our frames in "+r.Exception.Traceback, strings.Contains(r.Exception.Traceback, "sandbind"), false)

		r = b.run(
			"class Rich:\n    def _repr_html_(self): return '<b>'\n    def _repr_png_(self): return b'PNG', {}\ndisplay(1, Rich)\nRich()",
		)
		Equal(
			b.T,
			"displays",
			fmt.Sprintln(
				len(r.Displays),
				r.Displays[0].Text,
				r.Displays[1].HTML,
				r.Displays[2].HTML,
				string(r.Displays[2].PNG),
			),
			"3 1  <b> PNG\n",
		)
		r = b.run("display(*range(40))")
		Equal(b.T, "displays kept and dropped", fmt.Sprint(len(r.Displays), r.DisplaysDropped), "32 8")
	})
}

func TestWhatACellCanDoToItsInterpreter(t *testing.T) {
	onEachPython(t, func(b box) {
		b.run("import os, signal, threading, time\nx = 1")
		for _, c := range []struct {
			code, detail string
			end          python.End
			lost         bool
		}{
			{"time.sleep(300)", "", python.TimedOut, false},
			{"import asyncio; await asyncio.sleep(300)", "", python.TimedOut, false},
			{"signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass", "ignored the interrupt", python.TimedOut, true},
			{"import ctypes; ctypes.string_at(0)", "segmentation fault", python.Crashed, true},
			{"os.closerange(3, 100)", "exited", python.Crashed, true},
			{"os.kill(os.getppid(), 9); time.sleep(300)", "", python.Lost, true},
		} {
			cell := python.Cell{Code: c.code}
			if c.end == python.TimedOut {
				cell.Timeout = time.Second
			}
			r := b.runCell(cell)
			Equal(b.T, c.code, fmt.Sprint(r.End, r.VariablesLost), fmt.Sprint(c.end, c.lost))
			Contains(b.T, r.Detail, c.detail)
			Equal(b.T, "a restart after "+c.code, b.want("x", "→1").Restart != nil, c.lost)
		}

		b.run("import subprocess; server = subprocess.Popen(['sleep', '300'])")
		Equal(
			b.T,
			"variables lost with a child",
			b.runCell(python.Cell{Code: "os.system('sleep 300')", Timeout: 200 * time.Millisecond}).VariablesLost,
			false,
		)
		b.want("print(server.poll())", "None\n→")

		b.want(
			"def later():\n    while not os.path.exists('go'): time.sleep(.01)\n    print('late'); os.remove('go')\nthreading.Thread(target=later).start()",
			"→",
		)
		Must(b.Exec(b.Context(), providers.Command{Shell: "touch go; while [ -e go ]; do sleep 0.01; done"}))(b.T)
		Equal(b.T, "a thread's output", b.want("print('own')", "own\n→").LateOutput, "late\n")

		r := b.runCell(python.Cell{Code: "print('x' + 'é' * 50_000_000)", MaxOutput: 1024})
		Equal(
			b.T,
			"a long print",
			r.Output,
			"x"+strings.Repeat("é", 255)+"\n[99998980 bytes dropped]\n"+strings.Repeat("é", 255)+"\n",
		)
		b.want(fmt.Sprintf("os.path.getsize(%q)", r.OutputFile), "→100000002")
	})
}

func TestACellRunsOnceAndIsStoppedByItsCaller(t *testing.T) {
	on(t, []string{"local", "daytona"}, func(b box) {
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				r, err := python.Run(
					b.Context(),
					b,
					python.Cell{ID: "first", Code: "runs = globals().get('runs', 0) + 1\nruns"},
				)
				if err != nil || r.Value != "1" {
					b.Errorf("%+v, %v", r, err)
				}
			})
		}
		group.Wait()

		ctx, cancel := context.WithCancel(b.Context())
		cell := python.Cell{
			ID:   "second",
			Code: "runs += 1\nprint('begun')\nwhile True: pass",
			Output: providerkit.WriterFunc(func(p []byte) (int, error) {
				cancel()
				return len(p), nil
			}),
		}
		r, err := python.Run(ctx, b, cell)
		Is(b.T, err, context.Canceled)
		Equal(b.T, "cancelled", r.End, python.Cancelled)
		Equal(b.T, "asked again", b.runCell(cell).Output, "begun\n")
		b.want("runs", "→2")

		broken := errors.New("the browser has gone")
		cell.ID, cell.Output = "third", providerkit.WriterFunc(func([]byte) (int, error) { return 0, broken })
		Is(b.T, Err(python.Run(b.Context(), b, cell)), broken)
		Contains(b.T, b.runCell(python.Cell{Code: "runs = 0", Timeout: time.Millisecond}).Detail, "behind another cell")
		OK(b.T, python.Stop(b.Context(), b))
		b.want("runs", "→3")
	})
}

func TestBadCellsAndSandboxesAreRefused(t *testing.T) {
	on(t, []string{"local"}, func(b box) {
		for _, cell := range []python.Cell{{Code: strings.Repeat("#", 1<<20+1)}, {Timeout: -1}, {MaxOutput: 1}, {MaxSaved: -1}} {
			Is(b.T, Err(python.Run(b.Context(), b, cell)), providers.ErrInvalid)
		}
		OK(b.T, python.Stop(b.Context(), b))
		_, err := python.Run(b.Context(), b, python.Cell{Code: "1", Program: "no-such-python"})
		Is(b.T, err, errors.ErrUnsupported)
		Mentions(b.T, err, "no-such-python", "not found")
		b.want("1", "→1")
	})
}
