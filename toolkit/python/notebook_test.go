package python_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
)

func TestANewOrEditedModule(t *testing.T) {
	t.Parallel()
	s := newSession(t, testproviders.New(t, "local"), systemPython)
	s.put("helper.py", "def rate(): return 1\n")
	s.want("from helper import rate; kept = [rate()]", "→")
	s.shell(`packages=$(python3 -m site --user-site); mkdir -p "$packages" linked; echo n = 1 >"$packages/new.py"`)
	s.want("import new; new.n", "→1")
	s.shell(`echo "$PWD/linked" >"$(python3 -m site --user-site)/a.pth"; echo n = 2 >linked/editable.py`)
	s.want("import editable; editable.n", "→2")

	s.put("helper.py", "def rate(): return 2\n")
	Equal(t, "what was edited", fmt.Sprint(s.want("rate()", "→1").Edited), "[helper]")
	Equal(t, "told again", len(s.run("").Edited), 0)
	s.run("%restart")
	s.want("rate(), kept, editable.n", "→(2, [1], 2)")
	s.put("helper.py", "def rate(): return 3\n")
	r := s.want("import importlib, helper; importlib.reload(helper).rate()", "→3")
	Equal(t, "told after a reload", len(r.Edited), 0)
}

func TestAProcessPoolFindsACellsFunctions(t *testing.T) {
	inEachPython(t, func(s *session) {
		s.run(`import multiprocessing, math, dataclasses
from concurrent.futures import ProcessPoolExecutor
offsets, unsavable = [10], (n for n in 'a')
@dataclasses.dataclass
class Root: value: float
def shift(n): return n + offsets[0]
def work(n): return Root(math.sqrt(shift(n)))`)
		for _, method := range []string{"None", "'spawn'", "'forkserver'"} {
			code := "with ProcessPoolExecutor(2, multiprocessing.get_context(%s)) as pool: roots = list(pool.map(work, [6, 15]))\n"
			s.want(
				fmt.Sprintf(code, method)+"roots, type(roots[0]) is Root",
				"→([Root(value=4.0), Root(value=5.0)], True)",
			)
		}
	})
}

func TestANotebooksLines(t *testing.T) {
	inEachPython(t, func(s *session) {
		for _, c := range [][2]string{
			{"len('é');  # comment", "→"}, {"'a;' # b;", "→'a;'"},
			{"files = !echo a; echo b\nfiles", "→['a', 'b']"},
			{"%%writefile script.py\nimport sys\nif __name__ == '__main__': given = sys.argv[1]", "Writing script.py\n→"},
			{"%run script.py 'a b'\ngiven", "→'a b'"},
			{"%env MODE=a b\n!echo $MODE", "a b\n→"},
			{"%%capture out\nprint('a')", "→"}, {"out.stdout", `→'a\n'`},
			{"def f(a=1): 'Doc.'\nf?", "Signature: f(a=1)\nDoc.\n→"},
			{"%debug", "→UsageError: this is not IPython, and has no %debug: write plain Python, or a shell command after !"},
		} {
			s.want(c[0], c[1])
		}
		Contains(s, shown(s.run("%timeit -n 3 -r2 {'a': f()}")), "per loop", "of 2 runs, 3 loops each")
		Contains(s, shown(s.run("%%time\nn = 6\nn * 7")), "Wall time: ", "→42")
		Contains(s, shown(s.run("n = %time n + 1\nn")), "Wall time: ", "→7")
	})
}

// The image has no IPython, and the host has.
func TestLibrariesShowAsInANotebook(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"local", "docker"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSession(t, testproviders.New(t, name), systemPython)
			if !s.has("pandas") {
				Missing(t, "Python lacks pandas")
			}
			table := s.run(
				"def load():\n    import pandas\n    return pandas.DataFrame([range(10)], columns=[f'column_{n}' for n in range(10)])\nload()",
			)
			Equal(t, "columns in "+table.Value, strings.Count(table.Value, "column_"), 10)
			traceback := s.run("import pandas as pd\npd.read_csv('missing.csv')").Exception.Traceback
			Contains(t, traceback, "pd.read_csv('missing.csv')", "frames in libraries", "No such file")
			Equal(t, "whether this is short: "+traceback, strings.Count(traceback, "\n") < 8, true)

			r := s.run(`from IPython.display import display, Image as Picture, Markdown
from IPython import display as shown
from PIL import Image
import matplotlib.pyplot as plt
image = Image.new('RGB', (3, 3)); image.save('a.png'); image.show()
display(Picture('a.png'), Markdown('**a**')); shown.display(image)
plt.figure().show()`)
			var kinds []string
			for _, d := range r.Displays {
				kinds = append(kinds, fmt.Sprint(len(d.PNG) > 0, d.Markdown))
			}
			Equal(t, "the displays", fmt.Sprint(kinds, r.Exception), "[true true false**a** true true] <nil>")
		})
	}
}

func TestPlotlyAndPydantic(t *testing.T) {
	inEachPython(t, func(s *session) {
		if !s.has("plotly") || !s.has("pydantic") {
			s.Skip("this Python lacks Plotly or Pydantic")
		}
		r := s.run("import plotly.graph_objects as go, pydantic\nfigure = go.Figure(go.Bar(y=[1])); figure.show()\n" +
			"class User(pydantic.BaseModel):\n    age: int = 1\nuser = User(age='2')")
		Contains(s, r.Displays[0].Text+r.Displays[0].HTML, "Plotly figure of bar", "newPlot")
		s.sleep()
		s.want("User(age='2') == user, figure.data[0].y", "→(True, (1,))")
	})
}
