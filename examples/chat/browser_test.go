package main

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testbrowser"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

type page struct{ *testbrowser.Browser }

const controlEnter = "\ue009\ue007"

// idle waits until no turn runs, and the page shows a text.
func (p page) idle(id, text string) {
	p.Helper()
	p.WaitFor(
		fmt.Sprintf(
			"document.getElementById('stop').hidden && document.getElementById(%q).textContent.includes(%q)",
			id,
			text,
		),
	)
}

func (p page) write(tool, text string) {
	p.Helper()
	p.Do("option[value="+tool+"]", "click", "")
	p.Do("#text", "clear", "")
	p.Do("#text", "value", text)
}

func (p page) send(tool, text string) {
	p.Helper()
	p.write(tool, text+controlEnter)
}

func (p page) want(expression string, want any) {
	p.Helper()
	Equal(p, expression, p.Eval(expression), want)
}

// photograph saves a screenshot in the folder that SANDBIND_TEST_SCREENSHOTS names, if it does.
func (p page) photograph(name string) {
	if dir := os.Getenv("SANDBIND_TEST_SCREENSHOTS"); dir != "" {
		OK(
			p,
			os.WriteFile(
				filepath.Join(dir, name+".png"),
				Must(base64.StdEncoding.DecodeString(p.Send("GET", "/screenshot", nil).(string)))(p),
				0o644,
			),
		)
	}
}

func (p page) resize(width, height int) {
	metrics := testbrowser.Object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}
	p.Send(
		"POST",
		"/goog/cdp/execute",
		testbrowser.Object{"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics},
	)
}

func TestAnAnalysisInTheBrowser(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/usr/lib/python3/dist-packages/pandas"); err != nil {
		Missing(t, "Debian's python3-pandas is not installed")
	}
	settings, csv := onLocal(t), filepath.Join(t.TempDir(), "sales.csv")
	s, p := start(t, "127.0.0.1:0", settings), page{testbrowser.New(t)}
	sandboxes := func() []string { return Must(filepath.Glob(settings.dir + "/sandboxes/local-*"))(t) }
	p.resize(1280, 860)
	p.Open("http://" + s.addr)
	p.idle("use", "0 of 3")
	Equal(t, "sandboxes for a look", len(sandboxes()), 0)
	OK(t, os.WriteFile(csv, []byte("month,pears,figs\nJan,31,12\nFeb,28,19\nMar,40,26\n"), 0o644))
	p.Do("#upload", "value", csv)
	p.idle("files", "sales.csv")

	p.send(
		"run_python",
		"# Compare fruit sales\nimport pandas as pd\nsales = pd.read_csv('sales.csv', index_col='month')\nsales.plot.bar(figsize=(6, 2), rot=0).figure.savefig('chart.png')\nsales",
	)
	p.idle("files", "chart.png")
	p.WaitFor(
		"document.querySelector('#entries img').naturalWidth && document.querySelector('#entries iframe').contentDocument.querySelector('table')",
	)
	p.want("document.activeElement.id", "text")
	p.send(
		"preview",
		`echo '<body style="font-family:system-ui"><h2>Fruit sales</h2><img src=chart.png width=100%>' >index.html; python3 -m http.server 8000`,
	)
	p.idle("files", "index.html")
	p.Send(
		"POST",
		"/frame",
		testbrowser.Object{
			"id": p.Send("POST", "/element", testbrowser.Object{"using": "css selector", "value": "#preview"}),
		},
	)
	p.WaitFor("document.querySelector('h2').textContent == 'Fruit sales' && document.querySelector('img').naturalWidth")
	p.Send("POST", "/frame", testbrowser.Object{"id": nil})
	p.idle("use", "1 of 3")
	p.photograph("desktop")

	s.stop()
	start(t, s.addr, settings)
	p.Send("POST", "/refresh", testbrowser.Object{})
	p.idle("entries", "Show the preview")
	OK(t, os.RemoveAll(sandboxes()[0]))
	p.send("run_python", "print('figs:', sales.figs.sum())")
	p.idle("entries", "figs: 57")
	p.idle("entries", "was lost and has been replaced")
	p.Do("button[title='sales.csv']", "click", "")
	Eventually(t, "the download", func() bool {
		content, _ := os.ReadFile(p.Downloads + "/sales.csv")
		return len(content) > 0
	})
	p.resize(380, 760)
	p.photograph("phone")
	p.want("document.documentElement.scrollWidth <= innerWidth", true)
	p.Do("button[data-view=workspace]", "click", "")
	p.want("document.getElementById('files').checkVisibility()", true)
}

func TestStoppingEditingAndDeletingInTheBrowser(t *testing.T) {
	t.Parallel()
	settings := onLocal(t)
	s, p := start(t, "127.0.0.1:0", settings), page{testbrowser.New(t)}
	p.resize(1280, 860)
	p.Open("http://" + s.addr + "/#first")
	p.send(
		"run_python",
		"class Page:\n def _repr_html_(self): return '<script>parent.ran = 1</script><img src=x onerror=parent.ran=1><i>shown</i>'\nn = 1\nprint('<img src=x>')\nPage()",
	)
	p.WaitFor("document.querySelector('#entries iframe').contentDocument.querySelector('i')")
	p.idle("conversations", "class Page")
	p.want("String(window.ran) + document.querySelectorAll('img').length", "undefined0")

	p.send("shell", "mkdir -p a/.b; touch 'a/.b/<i>'$(printf %200s | tr ' ' x); yes $((6 * 7))")
	p.WaitFor("document.getElementById('entries').textContent.includes('42\\n42')")
	p.Do("#new", "click", "")
	p.idle("title", "New conversation")
	p.want("document.getElementById('entries').textContent", "")
	p.Do("a[href='#first']", "click", "")
	p.WaitFor("!document.getElementById('stop').hidden")
	p.Do("#stop", "click", "")
	p.idle("entries", "Stopped.")
	p.idle("files", "<i>xxx")
	p.want(
		"document.getElementById('entries').scrollHeight < 2000 && document.documentElement.scrollWidth <= innerWidth",
		true,
	)

	p.Do("article:nth-of-type(3) button", "click", "")
	p.write("run_python", "print('branch', n + 1)")
	p.Do("#branch", "click", "")
	p.idle("entries", "branch 2")
	p.want("location.hash != '#first' && document.querySelectorAll('#conversations a').length == 2", true)
	p.Do("a[href='#first']", "click", "")
	p.idle("entries", "Stopped.")
	p.Do("article:nth-of-type(3) button", "click", "")
	p.send("run_python", "print('rewound', n + 2)")
	p.idle("entries", "rewound 3")
	p.WaitFor("!document.body.textContent.includes('Stopped.') && !document.getElementById('files').textContent")

	p.write("run_python", "a draft")
	p.Send("POST", "/refresh", testbrowser.Object{})
	p.WaitFor("document.getElementById('text').value == 'a draft'")
	p.Do("#delete", "click", "")
	p.Send("POST", "/alert/accept", testbrowser.Object{})
	p.idle("title", "New conversation")
	p.Open("http://" + s.addr + "/#first")
	p.idle("alert", "has been deleted")
	s.stop()
	p.Do("#new", "click", "")
	p.idle("alert", "cannot be reached")
}
