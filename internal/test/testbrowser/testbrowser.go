// Package testbrowser drives headless Chromium for this module's tests.
package testbrowser

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

// Browser is headless Chromium, driven over WebDriver.
type Browser struct {
	*testing.T
	url       string
	Downloads string
}

// Object is a JSON object.
type Object = map[string]any

var driverPort = regexp.MustCompile(`successfully on port (\d+)`)

// New starts a browser that reaches only this machine, or skips the test.
func New(t *testing.T) *Browser {
	chromium := NeedProgram(t, "chromium")
	driver := exec.Command(NeedProgram(t, "chromedriver"), "--port=0")
	stdout := Must(driver.StdoutPipe())(t)
	OK(t, driver.Start())
	t.Cleanup(func() {
		_ = driver.Process.Kill()
		_ = driver.Wait()
	})
	b := &Browser{T: t, Downloads: t.TempDir()}
	lines := bufio.NewScanner(stdout)
	for b.url == "" && lines.Scan() {
		if port := driverPort.FindStringSubmatch(lines.Text()); port != nil {
			b.url = "http://127.0.0.1:" + port[1] + "/session"
		}
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--window-size=900,860",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.localhost",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	options := Object{"binary": chromium, "args": args, "prefs": Object{"download.default_directory": b.Downloads}}
	capabilities := Object{"alwaysMatch": Object{"goog:chromeOptions": options}}
	session := b.Send("POST", "", Object{"capabilities": capabilities}).(Object)
	b.url += "/" + session["sessionId"].(string)
	t.Cleanup(func() { b.Send("DELETE", "", nil) })
	return b
}

// Send makes a WebDriver request of the session, and returns its value.
func (b *Browser) Send(method, path string, body Object) any {
	b.Helper()
	value, ok := b.try(method, path, body)
	if !ok {
		b.Fatalf("%s %s: %.300v", method, path, value)
	}
	return value
}

func (b *Browser) try(method, path string, body Object) (value any, ok bool) {
	b.Helper()
	var content io.Reader
	if body != nil {
		content = bytes.NewReader(Must(json.Marshal(body))(b))
	}
	request := Must(http.NewRequest(method, b.url+path, content))(b)
	resp, err := http.DefaultClient.Do(request)
	OK(b, err)
	defer resp.Body.Close()
	var reply struct{ Value any }
	OK(b, json.NewDecoder(resp.Body).Decode(&reply))
	return reply.Value, resp.StatusCode == http.StatusOK
}

// Do acts on an element as a user would: "click", "clear", or "value" to type.
func (b *Browser) Do(selector, action, text string) {
	b.Helper()
	for _, id := range b.Send("POST", "/element", Object{"using": "css selector", "value": selector}).(Object) {
		b.Send("POST", "/element/"+id.(string)+"/"+action, Object{"text": text})
	}
}

// Open loads a page.
func (b *Browser) Open(url string) {
	b.Helper()
	b.Send("POST", "/url", Object{"url": url})
}

// Eval returns the value of an expression in the current page or frame.
func (b *Browser) Eval(expression string) any {
	b.Helper()
	return b.Send("POST", "/execute/sync", Object{"script": "return " + expression, "args": []any{}})
}

// WaitFor returns once an expression is true. The page may load again meanwhile.
func (b *Browser) WaitFor(condition string) {
	b.Helper()
	Eventually(b, condition, func() bool {
		script := Object{"script": "return Boolean(" + condition + ")", "args": []any{}}
		value, _ := b.try("POST", "/execute/sync", script)
		return value == true
	})
}
