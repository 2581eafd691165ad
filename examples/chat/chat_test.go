package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandbind/sandbind"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// fetchesPrices finds the service's address where a model would, in the tools' descriptions.
func fetchesPrices() step {
	return func(w http.ResponseWriter, asked modelRequest) {
		host := regexp.MustCompile(`host\.sandbind\.internal:\d+`).Find(asked.Tools)
		code := fmt.Sprintf(`import app, json, os, urllib.request
key = {"Authorization": "Bearer " + os.environ["PRICES_KEY"]}
prices = json.load(urllib.request.urlopen(urllib.request.Request("http://%s/", headers=key)))
print(prices, app.search(query="discounts")[0])`, host)
		calls("run_python", object{"code": code})(w, asked)
	}
}

func TestCodeReachesTheSearchAndTheAllowedHost(t *testing.T) {
	for _, provider := range []string{"local", "docker", "kubernetes", "e2b"} {
		t.Run(provider, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, provider).start()
			answer := s.say(
				"a",
				"prices?",
				fetchesPrices(),
				calls("app_search", object{"query": "bruised"}),
				says("**Done**"),
			)
			Contains(t, answer.HTML, "<strong>Done</strong>")
			Contains(t, s.script.lastRequest().text(), "6.8", "never discounted", "refunded in full")
		})
	}
}

func TestTheModelGetsItsCallsAsItMadeThemAndTheImages(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local").start()
	const dot = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
	both := calls(
		"shell",
		object{"command": "echo " + dot + " | base64 -d >dot.png"},
		"read_file",
		object{"path": "dot.png"},
	)
	s.say("a", "draw", both, says("Drawn."))
	s.say("a", "again", says("No."))
	asked := s.script.lastRequest()
	Equal(t, "the messages", asked.shape(), "user assistant(2) tool tool user assistant user")
	Contains(t, asked.text(), "data:image/png;base64,")
}

func TestAModelsFailuresAreRetriedOrShown(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local").start()
	Contains(t, s.say("a", "hello", status(429), status(500), says("At last.")).HTML, "At last.")

	for want, failure := range map[string]step{
		"was empty":       says(" "),
		"limit on length": ends("Half of", "length"),
		"broke":           ends("Half of", nil),
		"refused":         status(401),
	} {
		id := strings.ReplaceAll(want, " ", "-")
		shown := s.say(id, "count", runs("echo ran >>runs"), failure)
		Contains(t, shown.Text, want)
		Equal(t, "the remedy", shown.Remedy, actionRetry)

		s.script.then(says("Whole."))
		s.do("POST", "/conversations/"+id+"/retry", "")
		Contains(t, last(s.settled(id)).HTML, "Whole.")
		Equal(t, "what the model is asked", s.script.lastRequest().shape(), "user assistant(1) tool")
		Equal(t, "the command's runs", s.file(id, "runs"), "ran")
	}
}

func TestASecondTabsMessageIsQueuedOnAnyServer(t *testing.T) {
	t.Parallel()
	first := newSite(t, "local").start()
	second := first.start()
	resume := make(chan struct{})
	first.script.then(saysSlowly("One", ".", resume), says("Two."))
	first.post("a", message{Text: "first"})
	second.post("a", message{Text: "second"})
	Equal(t, "the queue", fmt.Sprint(first.look("a").Queued), "[second]")
	close(resume)
	Contains(t, last(second.settled("a")).HTML, "Two.")
	Equal(t, "what the model is asked", first.script.lastRequest().shape(), "user assistant user")
}

func TestAtTheCapThereIsARetryAndFilesCanBeRead(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local")
	s.maxRunning = 1
	s = s.start()
	s.say("a", "write", runs("echo kept >note"), says("Written."))
	s.post("b", message{Tool: "shell", Text: "echo begun; sleep 600"})
	Eventually(
		t,
		"the command",
		func() bool { return strings.Contains(s.do("GET", "/conversations/b", ""), `begun\n`) },
	)

	refused := s.say("a", "read", runs("cat note"))
	Contains(t, refused.Text, "Too many")
	Equal(t, "the file", s.file("a", "note"), "kept")
	s.do("POST", "/conversations/b/stop", "")
	Contains(t, last(s.settled("b")).Text, "Stopped")
	s.script.then(says("Read."))
	s.do("POST", "/conversations/a/retry", "")
	Contains(t, last(s.settled("a")).HTML, "Read.")
	Contains(t, s.script.lastRequest().text(), "kept")
}

func TestAnEditCanBeUndoneAndABranchLeavesAllAlone(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local").start()
	s.say("a", "first", runs("echo 1 >note"), says("One."))
	s.say("a", "second", runs("echo 2 >note"), says("Two."))
	s.do("PUT", "/conversations/a/files/later.txt", "uploaded")
	before := s.settled("a")
	second := before[4]
	Equal(t, "the message", second.Text, "second")

	s.script.then(runs("cat note"), says("Branched."))
	branch := s.post("a", message{Text: "other", Edits: second.ID, Branch: true})
	Equal(t, "the branch's entries", len(s.settled(branch)), 8)
	Equal(t, "the branch's file", s.file(branch, "note"), "1")
	Equal(t, "whether it is told a time", strings.Contains(s.script.lastRequest().text(), "UTC"), false)

	s.script.then(says("Edited."))
	s.post("a", message{Text: "edited", Edits: second.ID})
	Contains(t, last(s.settled("a")).HTML, "Edited.")
	Equal(t, "the files", s.file("a", "note")+" "+s.file("a", "later.txt"), "1 There is no such file.")
	s.do("POST", "/conversations/a/undo", "")
	Equal(t, "the entries", fmt.Sprint(s.settled("a")), fmt.Sprint(before))
	Equal(t, "the files", s.file("a", "note")+" "+s.file("a", "later.txt"), "2 uploaded")
}

func TestAnUploadReplacesNothingUnasked(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local").start()
	const path = "/conversations/a/files/r%C3%A9sum%C3%A9%20%231.txt"
	s.do("PUT", path, "first")
	code, _ := s.try("PUT", path, "second")
	Equal(t, "the status", code, http.StatusConflict)
	Equal(t, "the file", s.do("GET", path, ""), "first")
	s.do("PUT", path+"?replace", "second")
	Equal(t, "the file", s.do("GET", path, ""), "second")
	Contains(t, s.do("GET", "/conversations/a/files", ""), path)
}

func TestADeletedConversationLeavesNoText(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local").start()
	s.say("a", "my private words", runs("echo my private words"), says("my private words"))
	s.do("DELETE", "/conversations/a", "")
	code, _ := s.try("GET", "/conversations/a", "")
	Equal(t, "the status", code, http.StatusGone)
	OK(t, filepath.WalkDir(s.dir, func(name string, _ os.DirEntry, err error) error {
		content, _ := os.ReadFile(name)
		Equal(t, "whether "+name+" has the text", strings.Contains(string(content), "private words"), false)
		return err
	}))
}

func TestAnotherServerTakesUpAJobWhoseServerDied(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local").start()
	h := Must(openHistory(t.Context(), filepath.Join(s.dir, "history.db")))(t)
	defer h.db.Close()
	key := sandbind.Key{Tenant: "demo-user", Session: "a"}
	asked := entry{Kind: kindUser, Text: "hello", Message: "m"}
	OK(t, h.save(t.Context(), key, &asked))
	OK(t, h.addJob(t.Context(), key, job{Action: actionSend, Message: asked}))
	Must(h.db.ExecContext(t.Context(), "UPDATE jobs SET held_until = 1"))(t)
	shown := last(s.settled("a"))
	Contains(t, shown.Text, "server stopped")
	Equal(t, "the remedy", shown.Remedy, actionRetry)
}

func TestOtherSitesAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local").start()
	for _, spoil := range []func(*http.Request){
		func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "same-site") },
		func(r *http.Request) { r.Host = "rebound.example:80" },
	} {
		request := Must(http.NewRequest(http.MethodGet, s.url+"/conversations", nil))(t)
		spoil(request)
		response, err := http.DefaultClient.Do(request)
		OK(t, err)
		OK(t, response.Body.Close())
		Equal(t, "the status", response.StatusCode, http.StatusForbidden)
	}
}

func TestMarkdownLinksToFilesAndKeepsNothingActive(t *testing.T) {
	key := sandbind.Key{Session: "a"}
	for source, want := range map[string]string{
		"[r](out/my%20report.pdf)":          `<a href="/conversations/a/files/out/my%20report.pdf">r</a>`,
		"[r](sandbox:/workspace/a.csv)":     `<a href="/conversations/a/files/a.csv">r</a>`,
		"![c](./chart.png)":                 `<img src="/conversations/a/files/chart.png" alt="c">`,
		"[r](../../conversations)":          "r",
		"[r](javascript:alert(1))":          "r",
		"[r](//elsewhere.example/a)":        "r",
		"![c](https://elsewhere.example/c)": `<img alt="c">`,
		"a <img src=x onerror=alert(1)>":    "a &lt;img src=x onerror=alert(1)&gt;",
		"a List<String><br>b":               "a List&lt;String&gt;<br>b",
		`[r](a\_b.txt#L1)`:                  `<a href="/conversations/a/files/a_b.txt">r</a>`,
		"[r](mailto:a@b.example)":           `<a href="mailto:a@b.example">r</a>`,
		"`<b>`":                             "<code>&lt;b&gt;</code>",
	} {
		Equal(t, source, strings.TrimSpace(renderMarkdown(key, source)), "<p>"+want+"</p>")
	}
}

func TestABlockOfHTMLIsShownAsText(t *testing.T) {
	Contains(t, renderMarkdown(sandbind.Key{}, "<div>kept</div>"), "<pre>&lt;div&gt;kept&lt;/div&gt;</pre>")
}

func TestAStopBeforeTheTurnBeginsIsNotLost(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local").start()
	s.post("a", message{Tool: "shell", Text: "true"})
	first := s.settled("a")[0]
	s.post("a", message{Tool: "shell", Text: "sleep 5; touch ran", Edits: first.ID})
	s.do("POST", "/conversations/a/stop", "")
	Equal(t, "the last entry", last(s.settled("a")).Text, "Stopped.")
}

func TestRetryRunsTypedCodeAgainAfterAStop(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local").start()
	s.post("a", message{Tool: "shell", Text: "mkdir once && echo waiting && sleep 600; echo finished"})
	Eventually(t, "the command to start", func() bool {
		entries := s.look("a").Changed
		return len(entries) > 0 && strings.TrimSpace(last(entries).Text) == "waiting"
	})
	s.do("POST", "/conversations/a/stop", "")
	Equal(t, "the remedy", last(s.settled("a")).Remedy, actionRetry)

	s.do("POST", "/conversations/a/retry", "")
	Contains(t, last(s.settled("a")).Text, "File exists", "finished")
}

func TestAnAnswerIsWholeAtTheLastStepAndWithChunksOfManyIDs(t *testing.T) {
	t.Parallel()
	s := newSite(t, "local").start()
	for range maxSteps - 1 {
		s.script.then(calls("app_search", object{"query": "figs"}))
	}
	answer := s.say("a", "go", func(w http.ResponseWriter, _ modelRequest) {
		const chunk = `data: {"id": "%d", "choices": [{"index": 0, "delta": {"content": %q}, "finish_reason": "stop"}]}`
		for i, word := range []string{"Do ", "NOT ", "delete"} {
			fmt.Fprintf(w, chunk+"\n\n", i%2, word)
		}
	})
	Contains(t, answer.HTML, "Do NOT delete")
}
