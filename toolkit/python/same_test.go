package python_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
)

// sameCase is a cell, and a later one that must give the same with a sleep between them as without.
type sameCase struct{ before, after, want string }

const configModule = `import collections
print('imported')
settings = {'rate': 0.1}
LIMIT = 1
recent = collections.deque()
def rate(table=settings): return table['rate'] * LIMIT
class Shop:
    opened = 0
    kinds = []
    def __init_subclass__(cls): cls.kinds.append(cls.__name__)
shop = Shop()
def counter():
    n = 0
    def tick():
        nonlocal n
        n += 1
        return n
    return tick
tick = counter()
`

const scriptModule = `import os, pathlib
run = os.urandom(8).hex()
level = 1
os.environ['STAGE'] = 'test'
pathlib.Path('log.txt').write_text('fresh')
def hook(): return 'theirs'
def scale(by=1): return by
class Defaults: size = 1
`

var plainCases = []sameCase{
	{"rows = [1, 2, 3]; tables = {'rows': rows}", "rows.append(100); sum(tables['rows'])", "106"},
	{"ring = [1]; ring.append({'ring': ring}); inner = ring[1]", "inner['ring'] is ring", "True"},
	{"names = {'a': 1}; keys = names.keys(); __private = 2", "names['b'] = __private; list(keys)", "['a', 'b']"},
	{"import math; gaps = [math.nan, math.nan]", "len(set(gaps)), math.nan in gaps", "(1, True)"},
	{
		"from config import settings, shop, tick\nimport config\nsettings['rate'] = 0.25; config.LIMIT = 2; shop.name = 'a'\n" +
			"config.Shop.opened += 1; config.recent.append(settings); tick()\nclass Bakery(config.Shop): pass",
		"config.rate(), config.shop.name, Bakery.opened, config.recent[0] is settings, tick(), Bakery.kinds",
		"(0.5, 'a', 1, True, 2, ['Bakery'])",
	},
	{
		"from dataclasses import dataclass, field, replace, asdict\nrate = 1\n@dataclass(frozen=True, order=True)\n" +
			"class Tax:\n    percent: int = rate\n    tags: list = field(default_factory=list, compare=False)\n" +
			"rate = 50; Tax.double = lambda self: 2 * self.percent; taxes = {Tax(3): 'a'}",
		"Tax(), Tax().double(), taxes[replace(Tax(), percent=3)], asdict(max(Tax(), Tax(2)))",
		"(Tax(percent=1, tags=[]), 2, 'a', {'percent': 2, 'tags': []})",
	},
	{
		"class Old:\n    def f(self): return 'old'\nold = Old()\nclass Old:\n    def f(self): return 'new'",
		"old.f(), isinstance(old, Old)", "('old', False)",
	},
	{
		"def pair():\n    n = 0\n    def add():\n        nonlocal n\n        n += 1\n    return add, lambda: n\n" +
			"add, read = pair(); add(); scales = [lambda x, k=k: x * k for k in (2, 3)]",
		"add(); read(), scales[1](5)", "(2, 15)",
	},
	{
		"import functools, contextlib\ncalls = []\ndef logged(f):\n    calls.append('made')\n    @functools.wraps(f)\n" +
			"    def wrapper(): return f() + len(calls)\n    return wrapper\n@logged\ndef ten(): return 10\n" +
			"@functools.lru_cache(5)\ndef fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)",
		"ten(), ten.__name__, calls, fib(10), fib.cache_info().maxsize",
		"(11, 'ten', ['made'], 55, 5)",
	},
	{
		"import enum\nclass Planet(enum.Enum):\n    EARTH = (6, 1)\n    HOME = (6, 1)\n" +
			"    def __init__(self, mass, moons): self.moons = moons\n" +
			"class Mode(enum.IntFlag):\n    R = 1\n    W = 2\nclass Tag(str, enum.Enum):\n    A = 'a'\n" +
			"chosen = {Planet.HOME: Mode.R | Mode.W}",
		"chosen[Planet((6, 1))] is Mode(3), Planet.HOME.moons, len(Planet), Tag('a').upper(), Mode.W + 1",
		"(True, 1, 1, 'A', 3)",
	},
	{
		"import abc, typing, collections\nT = typing.TypeVar('T')\nclass Shape(abc.ABC, typing.Generic[T]):\n    __slots__ = ('side',)\n" +
			"    @abc.abstractmethod\n    def area(self): ...\n    @property\n    def name(self): return type(self).__name__\n" +
			"class Square(Shape[int]):\n    def area(self): return super().name, self.side ** 2\nsquare = Square(); square.side = 3\n" +
			"class Row(typing.NamedTuple):\n    a: int = 4\n    def twice(self): return 2 * self.a\n" +
			"P = collections.namedtuple('P', 'x y'); p = P(1, 2)",
		"square.area(), Shape.__abstractmethods__, Row().twice(), p._replace(x=0), Shape[str] is not None",
		"(('Square', 9), frozenset({'area'}), 8, P(x=0, y=2), True)",
	},
	{
		"class Counted(type):\n    made = 0\n    def __init__(cls, *a):\n        Counted.made += 1\nclass Thing(metaclass=Counted):\n" +
			"    def __hash__(self): return hash(Thing.__name__)\nthings = {Thing()}\n" +
			"class Failed(Exception):\n    def __init__(self, a, b): super().__init__(a + b)\nfailure = Failed(1, 2)",
		"Counted.made, len(things), failure",
		"(1, 1, Failed(3))",
	},
	{
		"import json\nplain = json.dumps\njson.dumps = lambda v, **k: plain(v, **k) + ' '\njson.JSONEncoder.item_separator = ' , '",
		"json.dumps([1, 2])",
		"'[1 , 2] '",
	},
	{
		"import random, decimal, warnings\nrandom.seed(1); decimal.getcontext().prec = 3; warnings.simplefilter('error', UserWarning)",
		"try: warnings.warn('a')\nexcept UserWarning: print(random.randrange(1000), decimal.Decimal(1) / 3, end='')",
		"137 0.333→",
	},
	{
		"class Cents(int):\n    def __new__(cls, n): return super().__new__(cls, round(n * 100))\n" +
			"class Vector(tuple):\n    def __new__(cls, *all): return super().__new__(cls, all)\n" +
			"class Recent(collections.OrderedDict):\n    def __init__(self, size=1): self.size = size\n" +
			"    def __setitem__(self, key, value):\n        super().__setitem__(key, [value])\n" +
			"        if len(self) > self.size: del self[next(iter(self))]\n" +
			"class Options(dict):\n    def __init__(self): self.__dict__ = self\n" +
			"class Tally(collections.Counter): pass\n" +
			"price, vector, last, options, tally = Cents(1.5), Vector(1, 2), Recent(2), Options(), Tally('aa')\n" +
			"last['a'] = 1; last['b'] = 2; tally.of = 'letters'; fields = vars(tally); values = last.values()",
		"options.rate = 2; fields['n'] = 3; price, vector, list(values), options, tally['a'], tally.of, tally.n",
		"(150, (1, 2), [[1], [2]], {'rate': 2}, 2, 'letters', 3)",
	},
	{
		"class Node:\n    def __init__(self, n): self.near, self.n = set(), n\n    def __hash__(self): return self.n\n" +
			"class Proxy:\n    def __init__(self, inner): self.inner = inner\n" +
			"    def __getattr__(self, name): return getattr(self.inner, name)\n" +
			"left, right = Node(1), Node(2); left.near.add(right); right.near.add(left); proxy = Proxy(left)\n" +
			"import re; *_, match = re.finditer('a(.)', 'ab ac')",
		"left in right.near, list(vars(left)), proxy.n, match[1], match.span()",
		"(True, ['near', 'n'], 1, 'c', (3, 5))",
	},
	{
		"def set_up():\n    import script\n    script.level = 5; script.hook = lambda: 'mine'\n    return script\n" +
			"script = set_up(); run = script.run; del script.Defaults.size; script.scale.__defaults__ = (3,)\n" +
			"import os, sys; os.environ['STAGE'] = 'live'; os.umask(0o027); sys.argv.append('-v')\n" +
			"home = os.getcwd()\nwith open('log.txt', 'w') as log: log.write('precious')",
		"script.run == run, script.level, script.hook(), hasattr(script.Defaults, 'size'), script.scale(), " +
			"os.environ['STAGE'], os.umask(0o022), sys.argv, open(home + '/log.txt').read()",
		"(True, 5, 'mine', False, 3, 'live', 23, ['', '-v'], 'precious')",
	},
	{"with open('kept', 'w') as file: file.write('kept')", "file.closed, file.name", "(True, 'kept')"},
	{
		"import os, sys\nos.makedirs('draft/lib'); os.chdir('draft'); sys.path.insert(0, 'lib'); os.environ['MODE'] = 'draft'\n" +
			"del os.environ['HOME']; open('lib/late.py', 'w').write('n = 1');",
		"import late; os.path.basename(os.getcwd()), late.n, os.environ['MODE'], 'HOME' in os.environ",
		"('draft', 1, 'draft', False)",
	},
}

// These hold only on one version of Python.
var versionCases = []sameCase{
	{"seen = hash('text')", "seen == hash('text')", "True"},
	{
		"class Movie(typing.TypedDict):\n    title: str",
		"Movie(title='a'), Movie.__required_keys__",
		"({'title': 'a'}, frozenset({'title'}))",
	},
	{"@contextlib.contextmanager\ndef five(): yield 5", "with five() as n: print(n, end='')", "5→"},
}

var libraryCases = []sameCase{
	{
		"import numpy as np\ngrid = np.zeros((200, 100)); row = grid[1]; back = grid.T[::-2]; masked = np.ma.masked_array(row, row > 0)",
		"grid[1, 99] = 7; row.base is grid, float(row.sum()), float(back[0, 1]), float(masked.sum())",
		"(True, 7.0, 7.0, 7.0)",
	},
	{
		"cube = np.arange(24).reshape(2, 3, 4).transpose(1, 2, 0) + 0; face = cube[1]; raw = bytearray(4); over = np.frombuffer(raw, 'u1')\n" +
			"days = np.array(['2020-01-01'], 'M8[D]'); none = np.empty((0, 3)); one = np.array(5); fixed = np.ones(2); fixed.flags.writeable = False",
		"face += 100; raw[0] = 9; int(cube[1, 0, 1]), int(over[0]), str(days[0]), none.shape, int(one), fixed.flags.writeable",
		"(116, 9, '2020-01-01', (0, 3), 5, False)",
	},
	{
		"items = [1]; boxes = np.array([None, items, 'a'], object); tail = boxes[1:]\n" +
			"mapped = np.memmap('m.bin', 'u1', 'w+', shape=4); part = mapped[2:]",
		"items.append(2); boxes[2] = 'b'; part[0] = 65; mapped.flush(); tail.tolist(), open('m.bin', 'rb').read()",
		`([[1, 2], 'b'], b'\x00\x00A\x00')`,
	},
	{
		"import pandas as pd\nframe = pd.DataFrame({'n': range(300_000), 'word': ['a', np.nan, 'é'] * 100_000}); frame.source = 'db'",
		"len(set(frame.word)), frame.word[299_999], int(frame.n.sum()), frame.source",
		"(3, 'é', 44999850000, 'db')",
	},
	{
		"small = pd.DataFrame({'a': [1.0, 2.0]}); alike = small[:]\nfirst = small.copy(); second = first[:]; first.iloc[0, 0] = 9",
		"small.iloc[0, 0] = 9; bool(alike.a[0] == second.a[0])",
		"True",
	},
	{
		"np.random.seed(1); np.set_printoptions(precision=2); pd.set_option('display.float_format', lambda v: f'<{v}>')",
		"np.random.rand(1), pd.Series([1.0]).to_string()",
		"(array([0.42]), '0   <1.0>')",
	},
	{
		"import matplotlib.pyplot as plt\nplt.style.use('ggplot'); fig, ax = plt.subplots(); line, = ax.plot(row)",
		"ax.set_title('new'); fig.axes[0].get_title(), fig.axes[0].lines[0] is line, plt.rcParams['axes.grid']",
		"('new', True, True)",
	},
}

func (s *session) runCases(cases []sameCase, between func()) {
	s.put("config.py", configModule)
	s.put("script.py", scriptModule)
	for _, c := range cases {
		Equal(s, "the error of "+c.before, s.run(c.before).Exception, nil)
	}
	between()
	for _, c := range cases {
		want := c.want
		if !strings.Contains(want, "→") {
			want = "→" + want
		}
		if r := s.want(c.after, want); r.Restart != nil {
			Equal(s, "what is missing", fmt.Sprint(r.Restart.Missing, r.Restart.Stale, r.LateOutput), "map[] false")
		}
	}
}

func TestACellGivesTheSameAfterASleep(t *testing.T) {
	for name, cases := range map[string][]sameCase{"plain": slices.Concat(plainCases, versionCases), "libraries": libraryCases} {
		for _, sleeps := range []int{0, 2} {
			t.Run(fmt.Sprint(name, ", ", sleeps, " sleeps"), func(t *testing.T) {
				inEachPython(t, func(s *session) {
					if name == "libraries" && !s.has("pandas") {
						s.Skip("this Python lacks pandas")
					}
					s.runCases(cases, func() {
						for i := range sleeps {
							if i > 0 { // What was loaded is saved again.
								Equal(s, "what is missing", fmt.Sprint(s.run("").Restart.Missing), "map[]")
							}
							s.sleep()
						}
					})
				})
			})
		}
	}
}

func TestVariablesLoadOnAnotherVersionOfPython(t *testing.T) {
	programs := otherPythons()
	if len(programs) == 0 {
		t.Skip("SANDBIND_TEST_PYTHONS names no other Python")
	}
	programs = append(programs, systemPython)
	for i, program := range programs {
		next := programs[(i+1)%len(programs)]
		t.Run(program+" to "+next, func(t *testing.T) {
			t.Parallel()
			s := newSession(t, testproviders.New(t, "unconfined"), program)
			s.runCases(plainCases, func() {
				s.sleep()
				s.program = next
			})
		})
	}
}

func TestWhatCannotBeTheSameIsNamed(t *testing.T) {
	inEachPython(t, func(s *session) {
		s.put("db.py", "import sqlite3\nconnection = sqlite3.connect(':memory:')\n")
		s.put("edited.py", "rate = 1\n")
		s.put("later.py", "from edited import rate\nrates = {'a': rate}\n")
		s.want(`import threading, time, functools
from db import connection
import edited, later
unfinished = open('unfinished', 'w'); unfinished.write('kept')
from logging import root
numbers = (n for n in range(3)); report = {'rows': [1], 'source': numbers}; rows = report['rows']
class Cache: lock = threading.Lock()
@functools.cache
def square(n): return n * n
square(2); edited.rate = 5
threading.Thread(target=time.sleep, args=(300,)).start()`, "→")
		s.put("edited.py", "rate = 2\n")
		s.sleep()
		r := s.want("rows, edited.rate, connection.execute('select 1').fetchone(), square(2)", "→([1], 2, (1,), 4)")
		s.want("later.rates, open('unfinished').read()", "→({'a': 2}, 'kept')")
		names := slices.Sorted(maps.Keys(r.Restart.Missing))
		Equal(
			s,
			"missing",
			strings.Join(names, ", "),
			"Cache.lock, db.connection, numbers, report, the cache of square, unfinished",
		)
		Contains(
			s,
			strings.Join(r.Restart.Notes, " "),
			"made: root.",
			"threads that were running",
			"to them: edited, later.",
			"had: db.",
		)
		Contains(s, s.run("report").Exception.Traceback, "report did not come back", "generator")
	})
}

func TestACellDoesNotRunInAnotherFolder(t *testing.T) {
	s := newSession(t, testproviders.New(t, "local"), systemPython)
	s.put("notes.txt", "the user's")
	s.run("import os; os.mkdir('draft'); os.chdir('draft')")
	s.sleep()
	OK(t, s.lease.RemoveAll(t.Context(), "draft"))
	Contains(t, s.run("open('notes.txt', 'w')").Exception.Message, "did not run", "draft, is gone")
	s.want("open('notes.txt').read()", `→"the user's"`)
}
