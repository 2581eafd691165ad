package main

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testbrowser"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// user is somebody at the site's page.
type user struct{ *testbrowser.Browser }

func newUser(s *site) user {
	u := user{testbrowser.New(s.T)}
	u.resize(1280, 860, false)
	u.Open(s.url + "/#a")
	u.WaitFor(`document.querySelector("#tool").value === ""`)
	return u
}

func (u user) resize(width, height int, isPhone bool) {
	metrics := object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": isPhone}
	u.Send("POST", "/goog/cdp/execute", object{"cmd": "Emulation.setDeviceMetricsOverride", "params": metrics})
}

const enter = "\ue007"

func (u user) send(text string) { u.Do("#text", "value", text+enter) }

func (u user) sees(text string) {
	u.Helper()
	u.WaitFor(fmt.Sprintf("document.body.innerText.includes(%q)", text))
}

func (u user) awaitIdle() { u.WaitFor(`document.querySelector("#entries").ariaBusy === "false"`) }

// press clicks the last visible button that has a label.
func (u user) press(label string) {
	u.Helper()
	find := fmt.Sprintf(
		`[...document.querySelectorAll("button")].findLast(b => b.textContent === %q && b.checkVisibility())`,
		label,
	)
	u.WaitFor(find)
	u.Eval(`document.querySelector("[data-press]")?.removeAttribute("data-press"), ` + find + `.dataset.press = "1"`)
	u.Do("[data-press]", "click", "")
}

func (u user) upload(name, content string) {
	path := filepath.Join(u.TempDir(), name)
	OK(u, os.WriteFile(path, []byte(content), 0o644))
	u.Do("#upload", "value", path)
}

func (u user) screenshot(name string) {
	if dir := os.Getenv("SANDBIND_TEST_SCREENSHOTS"); dir != "" {
		picture := Must(base64.StdEncoding.DecodeString(u.Send("GET", "/screenshot", nil).(string)))(u)
		OK(u, os.WriteFile(filepath.Join(dir, name+".png"), picture, 0o644))
	}
}

const chartCode = `
import pandas as pd
revenue = pd.read_csv("sales.csv", index_col="month").mul(pd.Series(prices)[["pears", "figs"]])
revenue.to_csv("revenue.csv")
revenue.plot.bar(figsize=(6.5, 1.9), rot=0, xlabel="").figure.savefig("chart.png");`

const answer = `Figs earn more in every month, though you sell fewer. The handbook says that they are **never discounted**.

| Fruit | Sold | Price | Revenue |
|---|--:|--:|--:|
| Pears | 99 kg | 2.40 | 237.60 |
| Figs | 57 kg | 6.80 | 387.60 |

The figures are in [revenue.csv](revenue.csv). To load them:

` + "```python\nrevenue = pd.read_csv(\"revenue.csv\", index_col=\"month\")\n```"

const serveChart = `echo '<body style="font-family:system-ui"><h2>Revenue</h2><img src=chart.png width=100%>' >index.html
python3 -m http.server 8000`

func TestAConversationInChromium(t *testing.T) {
	s := newSite(t, "docker").start()
	u := newUser(s)
	u.upload("sales.csv", "month,pears,figs\nJan,31,12\nFeb,28,19\nMar,40,26\n")
	u.sees("Uploaded sales.csv")

	resume := make(chan struct{})
	s.script.then(
		calls("app_search", object{"query": "discounts"}),
		fetchesPrices(),
		calls("run_python", object{"code": chartCode}, "preview", object{"port": 8000, "command": serveChart}),
		saysSlowly(answer[:30], answer[30:], resume),
	)
	u.send("Which fruit earns more at today's prices?")
	u.sees("Figs earn more") // It streams.
	close(resume)
	u.sees("387.60")
	u.awaitIdle()
	u.WaitFor(`document.querySelector(".tool img").naturalWidth && document.querySelector(".markdown pre code")`)
	u.press("Show the preview")
	u.Send("POST", "/frame", object{"id": 0})
	u.WaitFor(`document.querySelector("img")?.naturalWidth`)
	u.Send("POST", "/frame/parent", object{})
	u.sees("1 of 3 sandboxes")
	u.screenshot("desktop")

	u.Do(".assistant a", "click", "")
	Eventually(t, "the download", func() bool {
		content, _ := os.ReadFile(filepath.Join(u.Downloads, "revenue.csv"))
		return strings.HasPrefix(string(content), "month,pears,figs")
	})

	u.resize(390, 800, true)
	u.press("Chat")
	Equal(
		t,
		"whether a phone scrolls sideways",
		u.Eval(`document.querySelector("#scroller").scrollWidth > innerWidth`),
		any(false),
	)
	u.screenshot("phone")
	u.press("Workspace")
	u.screenshot("phone-workspace")
}

func TestEditsAndUploadsAskFirstInChromium(t *testing.T) {
	s := newSite(t, "local").start()
	u := newUser(s)
	s.script.then(says("First answer."), says("Second answer."))
	u.send("first")
	u.sees("First answer.")
	u.upload("note.txt", "old")
	u.sees("Uploaded note.txt")
	u.upload("note.txt", "new")
	u.sees("note.txt is in the workspace already")
	u.press("Cancel")
	Equal(t, "the file", s.file("a", "note.txt"), "old")

	u.press("Edit")
	u.send(" again")
	u.sees("removes its answer and 1 upload")
	u.screenshot("edit")
	u.press("Replace")
	u.sees("Second answer.")
	u.press("Undo")
	u.sees("First answer.")
	u.WaitFor(`document.querySelector("#files").innerText.includes("note.txt")`)
	Equal(t, "the entries", u.Eval(`document.querySelectorAll("#entries article").length`), any(3.0))
}

func TestAFileThatIsWrittenAfterTheTurnAppearsInChromium(t *testing.T) {
	s := newSite(t, "local").start()
	u := newUser(s)
	s.script.then(runs("sleep 13; echo done >late.txt"), says("It is under way."))
	u.send("build it")
	u.sees("went on in the background")
	u.awaitIdle()
	u.WaitFor(`document.querySelector("#files").innerText.includes("late.txt")`)
	Equal(t, "whether the page has a handle", strings.Contains(s.do("GET", "/conversations/a", ""), "handle"), false)
}

func TestNothingFromAModelOrASandboxRunsOrFetchesInChromium(t *testing.T) {
	var fetched atomic.Int64
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Add(1) }))
	defer elsewhere.Close()
	html := strings.ReplaceAll(`<img src="URL/a" onerror="top.ran=1"><script>top.ran=1; fetch("URL/b")</script>`+
		`<link rel="stylesheet" href="URL/c"><iframe src="URL/d"></iframe><p id="stop" style="background:url(URL/e)">kept</p>`, "URL", elsewhere.URL)
	svg := `<svg xmlns="http://www.w3.org/2000/svg" onload="top.ran=1"><image href="` + elsewhere.URL + `/f"/></svg>`
	code := fmt.Sprintf(
		"from IPython.display import HTML, SVG, Markdown\nhtml = %q\nopen('index.html', 'w').write(html)\n"+
			"open(html[:4], 'w')\nprint(html)\ndisplay(HTML(html), SVG(%q), Markdown(html))",
		html,
		svg,
	)

	s := newSite(t, "local").start()
	u := newUser(s)
	s.script.then(
		calls(
			"run_python",
			object{"code": code},
			"preview",
			object{"port": 8000, "command": "python3 -m http.server 8000"},
		),
		says(html+"\n\n![a]("+elsewhere.URL+"/g) ![b](index.html) The end."),
	)
	u.send("show " + html)
	u.sees("The end.")
	u.awaitIdle()
	u.sees("kept")
	u.press("Show the preview")
	u.Send("POST", "/frame", object{"id": 0})
	u.WaitFor(`document.readyState === "complete" && document.body.innerText.includes("kept")`)
	u.Send("POST", "/frame/parent", object{})
	Equal(t, "whether a script ran", u.Eval(`window.ran`), nil)
	active := "#entries :is(script, iframe, link, [style], [id], [onerror], [src^='" + elsewhere.URL + "'])"
	Equal(t, "an active element", u.Eval(fmt.Sprintf("document.querySelector(%q)?.outerHTML", active)), nil)
	Equal(t, "requests elsewhere", fetched.Load(), 0)
}
