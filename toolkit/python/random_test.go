package python_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
)

// In a statement, $kind is a variable of that kind, +kind a new one or one to assign again, $any one of any kind, and #
// a number.
var (
	plainStatements = []string{
		"+list = [#, $any]",
		"+list = $list",
		"+list = $list[:]",
		"$list.append($any)",
		"$list.append($list)",
		"$list.reverse()",
		"+dict = {'a': $list, #: $any}",
		"$dict[#] = $any",
		"+other = ($any, $any)",
		"+other = $dict.values()",
		"+other = collections.defaultdict(lambda: #, a=$any)",
		"+other = collections.deque([$any], 3)",
		"+number = #",
		"+other = iter($list)",
		"+other = {#, $number}",
		"+other = functools.partial($function)",
		"def +function(a=$any, b=[]): b.append(#); return len(b), $number",
		"+function = lambda held=$list: (len(held), $number)",
		"+function = (lambda held: lambda: held.append(#) or len(held))($list)",
		"+function = own.counted($function)",
		"@own.counted\ndef +function(): return $function_, #",
		"+function = $object.get",
		"$function()",
		"+function = own.tick",
		"own.tick()",
		"class +class:\n    held = $any\n    def get(self): return #, $number",
		"class +class($class_):\n    def get(self): return super().get(), #",
		"@dataclasses.dataclass\nclass +class:\n    n: int = $number\n    items: list = dataclasses.field(default_factory=list)\n" +
			"    def get(self): return self.n",
		"class +class(own.Base):\n    __slots__ = ('a', '__dict__')\n    get = staticmethod($function)",
		"$class.get = lambda self, n=#: n",
		"$class.extra = $any",
		"+object = $class()",
		"$object.a = $any",
		"class +enum(enum.Enum):\n    A = #\n    B = 'b'\n    def describe(self): return $number",
		"+other = $enum.A",
		"class +enum(enum.IntFlag):\n    A = 1\n    B = 2",
		"+other = {$enum.B: $any}",
		"+other = collections.namedtuple('Pair', 'a b')($any, #)",
		"from own import settings as +dict",
		"own.settings = {'new': $any}",
		"own.Base.shared = $any",
		"own.limit = #",
		"+list = own.Base.kinds",
		"+object = own.single",
		"random.seed(#)",
		"+number = random.randrange(99)",
		"decimal.getcontext().prec = # + 1",
		"os.makedirs('d#', exist_ok=True); os.chdir(sorted(filter(os.path.isdir, glob.glob('d?')))[0])",
		"os.environ['V#'] = str($number)",
		"sys.path.insert(0, 'p#')",
		"open('log', 'a').write('#')",
		"warnings.filterwarnings('error', 'w#')",
		"+unsavable = (n for n in range(#))",
	}
	libraryStatements = []string{
		"+array = np.arange(24.0).reshape(4, 6) + #",
		"+array = $array[::-1]",
		"+array = $array.T",
		"+array = $array[:3, 1:]",
		"+array = $array.copy('F')",
		"$array[:1] += #",
		"+frame = pd.DataFrame($array)",
		"+frame = $frame[:]",
		"+frame = $frame.copy()",
		"$frame.iloc[:1, :1] = #",
		"+other = $frame.iloc[:, :1]",
		"+other = np.random.default_rng(#)",
		"np.random.seed(#)",
		"+number = int(np.random.randint(99))",
		"np.set_printoptions(precision=#)",
		"pd.set_option('display.precision', #)",
	}
	placeholder = regexp.MustCompile(
		`[$+](list|dict|other|number|function|class|object|enum|array|frame|unsavable|any)_?|#`,
	)
)

// writeProgram returns cells that each run some statements, and then describe all that can be seen.
func writeProgram(random *rand.Rand, cells int, hasLibraries bool) []string {
	program := []string{"import collections, dataclasses, decimal, enum, functools, glob, os, random, sys, warnings\n" +
		"import own, observe\nrandom.seed(0)"}
	statements := plainStatements
	if hasLibraries {
		program[0] += "\nimport numpy as np, pandas as pd\nnp.random.seed(0); warnings.simplefilter('ignore')"
		statements = slices.Concat(plainStatements, libraryStatements, libraryStatements)
	}
	made := map[string][]string{}
	for range cells {
		var lines []string
		for len(lines) < 6 {
			if line, ok := fillIn(random, statements[random.IntN(len(statements))], made); ok {
				lines = append(lines, line)
			}
		}
		program = append(program, strings.Join(lines, "\n")+"\nprint(observe.everything(globals()))")
	}
	return program
}

// fillIn fails if the statement needs a kind of which there is no variable yet.
func fillIn(random *rand.Rand, statement string, made map[string][]string) (_ string, ok bool) {
	ok = true
	var kind, name string
	line := placeholder.ReplaceAllStringFunc(statement, func(found string) string {
		switch wanted := strings.TrimSuffix(found[1:], "_"); {
		case found == "#":
			return fmt.Sprint(random.IntN(10))
		case found[0] == '+':
			kind = wanted
			name = fmt.Sprint(kind, random.IntN(3))
			return name
		case len(made[wanted]) == 0:
			ok = false
			return ""
		default:
			return made[wanted][random.IntN(len(made[wanted]))]
		}
	})
	if ok && name != "" {
		made[kind] = append(made[kind], name)
		if kind != "unsavable" {
			made["any"] = append(made["any"], name)
		}
	}
	return line, ok
}

func TestRandomProgramsGiveTheSameAcrossRestarts(t *testing.T) {
	inEachPython(t, func(first *session) {
		hasPandas := first.has("pandas")
		for seed := range uint64(60) {
			if hasFailed := seed == 26 || seed == 34; seed >= uint64(Scale(1, 60)) && !hasFailed {
				continue
			}
			first.TB.(*testing.T).Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				t.Parallel()
				random := rand.New(rand.NewPCG(seed, 0))
				program := writeProgram(random, 8, hasPandas && seed%3 == 0)
				compareRuns(t, first.program, program, random)
			})
		}
	})
}

func compareRuns(t *testing.T, python string, program []string, random *rand.Rand) {
	provider := "unconfined"
	if python == systemPython {
		provider = "local"
	}
	p := testproviders.New(t, provider)
	straight, broken := newSession(t, p, python), newSession(t, p, python)
	for _, name := range []string{"own.py", "observe.py"} {
		source := string(Must(os.ReadFile("testdata/" + name))(t))
		straight.put(name, source)
		broken.put(name, source)
	}
	breaks := []func(){broken.sleep, broken.sleep, broken.rewind, func() { broken.kill(false) }}
	for i, cell := range program {
		want, got := straight.run(cell), broken.run(cell)
		Equal(t, "whether Python has started again", got.Restart != nil, i > 0)
		if got.Restart != nil {
			missing := maps.Clone(got.Restart.Missing)
			maps.DeleteFunc(missing, func(name, _ string) bool { return strings.HasPrefix(name, "unsavable") })
			Equal(t, "what is not as it was", fmt.Sprint(missing, got.Restart.Stale), "map[] false")
		}
		if shown(got) != shown(want) {
			t.Fatalf(
				"%s\n\n%s\n%+v",
				strings.Join(program[:i+1], "\n---\n"),
				firstDifference(shown(got), shown(want)),
				got.Restart,
			)
		}
		breaks[random.IntN(len(breaks))]()
	}

	// When the save is killed too, the result may differ, if that is told.
	const change, look = "own.limit += 1", "own.limit"
	straight.run(change)
	broken.run(change)
	broken.kill(true)
	if got := broken.run(look); got.Value != straight.run(look).Value {
		Equal(t, "whether the difference is told", got.Restart.Stale, true)
	}
}

func firstDifference(got, want string) string {
	gotLines, wantLines := strings.Split(got, "\n"), strings.Split(want, "\n")
	for i := range min(len(gotLines), len(wantLines)) {
		if gotLines[i] != wantLines[i] {
			return fmt.Sprintf("got  %s\nwant %s", gotLines[i], wantLines[i])
		}
	}
	return fmt.Sprintf("got  %s\nwant %s", got, want)
}
