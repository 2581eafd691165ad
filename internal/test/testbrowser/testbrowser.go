package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// browser is headless Chromium, driven over WebDriver.
type browser struct {
	*testing.T
	url       string
	downloads string
}

type object = map[string]any

func newBrowser(t *testing.T) *browser {
	chromium, driver := NeedProgram(t, "chromium"), exec.Command(NeedProgram(t, "chromedriver"), "--port=0")
	stdout := Must(driver.StdoutPipe())(t)
	OK(t, driver.Start())
	t.Cleanup(func() {
		_ = driver.Process.Kill()
		_ = driver.Wait()
	})
	b := &browser{T: t, downloads: t.TempDir()}
	for lines := bufio.NewScanner(stdout); b.url == "" && lines.Scan(); {
		if port := regexp.MustCompile(`successfully on port (\d+)`).FindStringSubmatch(lines.Text()); port != nil {
			b.url = "http://127.0.0.1:" + port[1] + "/session"
		}
	}
	args := strings.Fields("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --window-size=900,860")
	args = append(args, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	options := object{"binary": chromium, "args": args, "prefs": object{"download.default_directory": b.downloads}}
	b.url += "/" + b.send("POST", "", object{"capabilities": object{"alwaysMatch": object{"goog:chromeOptions": options}}}).(object)["sessionId"].(string)
	t.Cleanup(func() { b.send("DELETE", "", nil) })
	return b
}

func (b *browser) send(method, path string, body object) any {
	b.Helper()
	var content io.Reader
	if body != nil {
		content = bytes.NewReader(Must(json.Marshal(body))(b))
	}
	resp := Must(http.DefaultClient.Do(Must(http.NewRequest(method, b.url+path, content))(b)))(b) //nolint:bodyclose // just below
	defer resp.Body.Close()
	var reply struct{ Value any }
	if OK(b, json.NewDecoder(resp.Body).Decode(&reply)); resp.StatusCode != http.StatusOK {
		b.Fatalf("%s %s: %.300v", method, path, reply.Value)
	}
	return reply.Value
}

// do acts on an element as a user would: "click", "clear", or "value" to type.
func (b *browser) do(selector, action, text string) {
	b.Helper()
	for _, id := range b.send("POST", "/element", object{"using": "css selector", "value": selector}).(object) {
		b.send("POST", "/element/"+id.(string)+"/"+action, object{"text": text})
	}
}

func (b *browser) waitFor(condition string) {
	b.Helper()
	Eventually(b, condition, func() bool {
		return b.send("POST", "/execute/sync", object{"script": "return Boolean(" + condition + ")", "args": []any{}}).(bool)
	})
}
