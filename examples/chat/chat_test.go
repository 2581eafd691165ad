package main

import (
	"context"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testbrowser"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func start(t *testing.T, addr, dir string) (boundTo string, stop func()) {
	NeedBubblewrap(t)
	return startOn(t, addr, dir, "local", "")
}

func startOn(t *testing.T, addr, dir, kind, template string) (boundTo string, stop func()) {
	listener := Must(net.Listen("tcp", addr))(t)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- serve(ctx, listener, dir, kind, template) }()
	stop = sync.OnceFunc(func() {
		cancel()
		OK(t, <-done)
	})
	t.Cleanup(stop)
	return listener.Addr().String(), stop
}

func TestAConversationInTheBrowser(t *testing.T) {
	dir, csv := t.TempDir(), filepath.Join(t.TempDir(), "sales <b>.csv")
	addr, stop := start(t, "127.0.0.1:0", dir)
	b := testbrowser.New(t)
	sandboxes := func() []string { return Must(filepath.Glob(dir + "/sandboxes/local-*"))(t) }
	idle := func(condition string) { t.Helper(); b.WaitFor("!$('run').disabled && " + condition) }

	b.Open("http://" + addr)
	idle("location.hash")
	Equal(t, "sandboxes for a look", len(sandboxes()), 0)
	OK(t, os.WriteFile(csv, []byte("item,amount\npears,3\nfigs,4\n"), 0o644))
	b.Do("#upload", "value", csv)
	idle("$('files').textContent == 'sales <b>.csv'")

	b.Do("option[value=shell]", "click", "")
	b.Do("#code", "clear", "")
	b.Do("#code", "value", "echo '<img src=x> reading'\nuntil [ -e .go ]; do sleep 0.05; done\nawk -F, '{n += $2} END {print \"total\", n}' *.csv | tee total.txt")
	b.Do("#run", "click", "")
	b.WaitFor("$('output').textContent == '<img src=x> reading\\n' && !document.querySelector('img, b')")
	OK(t, os.WriteFile(sandboxes()[0]+"/workspace/.go", nil, 0o644))
	idle("$('output').textContent.endsWith('total 7\\n\\n[exit code 0]')")

	stop()
	start(t, addr, dir)
	b.Send("POST", "/refresh", testbrowser.Object{})
	idle("$('files').children.length == 2 && !$('notice').textContent")

	OK(t, os.RemoveAll(sandboxes()[0]))
	b.Do("#code", "clear", "")
	b.Do("option[value=shell]", "click", "")
	b.Do("#code", "value", "cat *.csv total.txt")
	b.Do("#run", "click", "")
	idle("$('notice').textContent.includes('replaced') && $('output').textContent.includes('total 7')")
	if name := os.Getenv("SANDBIND_TEST_SCREENSHOT"); name != "" {
		OK(t, os.WriteFile(name, Must(base64.StdEncoding.DecodeString(b.Send("GET", "/screenshot", nil).(string)))(t), 0o644))
	}
	b.Do("a[href$='total.txt']", "click", "")
	Eventually(t, "the download", func() bool {
		content, _ := os.ReadFile(b.Downloads + "/total.txt")
		return string(content) == "total 7\n"
	})

	b.Do("#delete", "click", "")
	b.Send("POST", "/alert/accept", testbrowser.Object{})
	idle("!$('files').children.length")
	Equal(t, "sandboxes and backups", len(sandboxes())+len(Must(filepath.Glob(dir+"/backups/*/*/*.gz"))(t)), 0)
}

func TestRefusals(t *testing.T) {
	addr, _ := start(t, "127.0.0.1:0", t.TempDir())
	for _, c := range []struct {
		request, header, body string
		want                  int
	}{
		{"POST /conversations/a/run", "Origin: https://elsewhere.example", "", 403},
		{"GET /conversations/a", "Sec-Fetch-Site: cross-site", "", 403},
		{"GET /", "Host: rebound.example:80", "", 403},
		{"PUT /conversations/a/files/..%2Fx", "", "", 400},
		{"GET /conversations/a%0Ab/files/x", "", "", 400},
		{"POST /conversations/a/run", "", `{"language":"perl"}`, 400},
		{"POST /conversations/a/run", "", strings.Repeat(" ", maxCode+1), 413},
		{"GET /conversations/a/files/absent", "", "", 404},
		{"DELETE /conversations/a", "", "", 200},
		{"PUT /conversations/a/files/late", "", "", 410},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		req := Must(http.NewRequest(method, "http://"+addr+path, strings.NewReader(c.body)))(t)
		if name, value, ok := strings.Cut(c.header, ": "); name == "Host" {
			req.Host = value
		} else if ok {
			req.Header.Set(name, value)
		}
		resp := Must(http.DefaultClient.Do(req))(t) //nolint:bodyclose // just below
		OK(t, resp.Body.Close())
		Equal(t, c.request, resp.StatusCode, c.want)
	}
}

func TestAConversationOnDocker(t *testing.T) {
	testdocker.Need(t)
	addr, _ := startOn(t, "127.0.0.1:0", t.TempDir(), "docker", testdocker.Image)
	send := func(method, path, body string) string {
		resp, err := http.DefaultClient.Do(Must(http.NewRequest(method, "http://"+addr+"/conversations/a"+path, strings.NewReader(body)))(t))
		OK(t, err)
		defer resp.Body.Close()
		Equal(t, method+" "+path, resp.StatusCode, http.StatusOK)
		return string(Must(io.ReadAll(resp.Body))(t))
	}
	defer send("DELETE", "", "")
	send("PUT", "/files/sales.csv", "amount\n3\n4\n")
	Contains(t, send("POST", "/run", `{"language": "python", "code": "import pandas; print('total', pandas.read_csv('sales.csv').amount.sum())"}`), "total", "7")
}
