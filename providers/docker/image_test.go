package docker_test

import (
	"testing"

	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
)

// A glyph that no font has is a warning, and here an error.
const analysis = `python -W error::UserWarning -c '
import bs4, dill, docx, pandas, pypdf, xlrd, yaml
pandas.DataFrame({"a": [1]}).to_markdown()
pandas.DataFrame({"city": ["北京", "とうきょう", "서울"], "sales": [1, 2, 3]}).to_excel("sales.xlsx")
chart = pandas.read_excel("sales.xlsx").plot.bar(x="city", y="sales", title="Report").figure
chart.savefig("chart.png")
chart.savefig("chart.pdf")
print(len(pypdf.PdfReader("chart.pdf").pages))' && pdftotext chart.pdf - | grep -o Report`

const coding = `git init -q project && cd project && echo 'def test_it(): pass # needle' >test_it.py &&
	git add . && git commit -qm first && rg -l needle . && python -m pytest -q >/dev/null && git branch --show-current`

func TestTheImageServesFirstMessages(t *testing.T) {
	t.Parallel()
	s := open(t, testdocker.Need(t).Provider(), providers.Spec{})
	Equal(t, "an analyst's", shell(t, s, analysis), "1\nReport")
	Equal(t, "a coder's", shell(t, s, coding), "./test_it.py\nmain")
}
