package preview_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/sandbind/sandbind/binding"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/fake"
	"github.com/sandbind/sandbind/toolkit/preview"
	"github.com/sandbind/sandbind/toolkit/process"
)

func (s *site) socket() *websocket.Conn {
	s.Helper()
	//nolint:bodyclose // the library does
	conn, _, err := websocket.Dial(
		s.Context(),
		s.at("/socket"),
		&websocket.DialOptions{HTTPClient: s.client},
	)
	OK(s, err)
	s.Cleanup(func() { _ = conn.CloseNow() })
	OK(s, conn.Write(s.Context(), websocket.MessageText, []byte("note:")))
	_, said, err := conn.Read(s.Context())
	OK(s, err)
	Equal(s, "the socket's answer", string(said), "note:first")
	return conn
}

func TestRequestsAreForwardedAndOutliveTheSandbox(t *testing.T) {
	testproviders.On(t, testproviders.Real, func(t *testing.T, p providers.Provider) {
		needPython(t)
		NeedGNUTools(t)
		s := newSite(t, p, withBackups).serve()
		cookie := s.cookie()

		r := s.get(
			s.origin()+"/echo",
			"Cookie",
			"theme=dark; "+cookie,
			"Referer",
			s.link,
			"X-Daytona-Preview-Token",
			"from-the-browser",
		)
		var seen map[string]string
		OK(t, json.Unmarshal([]byte(r.text), &seen))
		Equal(
			t,
			"what the server saw",
			fmt.Sprintln(seen["cookie"], seen["referer"], seen["x-daytona-preview-token"] == "from-the-browser"),
			"theme=dark  false\n",
		)
		Contains(t, s.get(s.at("/echo/a%2Fb?z=%2f&a")).text, `"/echo/a%2Fb?z=%2f&a"`)
		Equal(t, "a link to itself", r.Header.Get("Location"), s.origin()+"/next")

		r = s.get(s.at("/cookies"))
		Equal(
			t,
			"its cookies",
			fmt.Sprint(r.Header.Values("Set-Cookie")[1:], r.Header.Values("Clear-Site-Data")),
			"[theme=dark; Path=/] []",
		)

		upload := bytes.Repeat([]byte("\x00\xffupload"), 300_000)
		s.want(
			//nolint:bodyclose // read does
			s.read(s.open(http.MethodPost, s.at("/"), bytes.NewReader(upload))),
			http.StatusOK,
			fmt.Sprintf("%x", sha256.Sum256(upload)),
		)

		slow := s.open(http.MethodGet, s.at("/slow"), nil)
		defer slow.Body.Close()
		lines := bufio.NewReader(slow.Body)
		Equal(t, "before the response has ended", Must(lines.ReadString('\n'))(t), "first\n")
		s.get(s.at("/release"))
		Equal(t, "the rest", string(Must(io.ReadAll(lines))(t)), "later\n")

		socket := s.socket()
		OK(t, s.Suspend(t.Context(), chat))
		if _, _, err := socket.Read(t.Context()); err == nil {
			t.Error("the socket outlived the suspend")
		}
		var requests sync.WaitGroup
		for range 100 {
			requests.Go(func() {
				if r := s.get(s.at("/echo")); r.StatusCode != http.StatusOK {
					t.Errorf("after a suspend: %d %s", r.StatusCode, r.text)
				}
			})
		}
		requests.Wait()
		Equal(t, "wakes", s.wakes.Load(), 1)

		OK(t, p.Delete(t.Context(), s.sandbox))
		s.want(s.get(s.at("/echo")), http.StatusOK)
		s.socket()

		OK(t, s.End(t.Context(), chat))
		s.want(s.get(s.at("/")), http.StatusGone, "has ended")
	})
}

func TestAProvidersTokenNeverReachesTheBrowser(t *testing.T) {
	testproviders.On(t, []string{"e2b", "daytona"}, func(t *testing.T, p providers.Provider) {
		needPython(t)
		s := newSite(t, p, func(cfg *lifecycle.Config, _ *preview.Config) {
			if _, isE2B := p.(*e2b.Provider); isE2B {
				cfg.Environments[0].Spec.Options = e2b.Options{PrivatePorts: true}
			}
		}).serve()
		r := s.get(s.at("/echo"))
		s.want(r, http.StatusOK)
		s.turn(chat, func(lease *lifecycle.Lease) {
			var ports providers.Ports
			lease.As(&ports)
			endpoint := Must(ports.PortURL(t.Context(), s.port))(t)
			secret := endpoint.Header["E2b-Traffic-Access-Token"] + endpoint.Header["e2b-traffic-access-token"]
			if secret == "" { // Daytona has it in the host name, and makes a new one each time
				Contains(t, r.text, fmt.Sprint(s.port, "-xxxxxxxxxxxx"))
			} else if strings.Contains(fmt.Sprint(r.text, r.Header), secret) {
				t.Errorf("the token is in %s %v", r.text, r.Header)
			}
		})
	})
}

func TestOnlyItsOwnValidLinkReachesASession(t *testing.T) {
	t.Parallel()
	s := newSite(t, fake.New(fake.Config{}).Provider("account"))
	signedWith := func(url string, keys ...[]byte) string {
		config := preview.Config{URL: url, Keys: keys}
		return Must(Must(preview.New(s.Manager, config))(t).Link(chat, s.port, time.Hour))(t)
	}
	queryOf := func(link string) string { return s.origin() + "/?" + Must(url.Parse(link))(t).RawQuery }
	brief := Must(s.handler.Link(chat, s.port, time.Nanosecond))(t)
	cookie := s.cookie()
	newKey := bytes.Repeat([]byte("n"), 32)
	_, cookieValue, _ := strings.Cut(cookie, "=")
	sibling := Must(url.Parse(Must(s.handler.Link(other, s.port, time.Hour))(t)))(t)
	Eventually(t, "the link's end", func() bool {
		return s.get(brief, "Accept", "text/html").StatusCode != http.StatusSeeOther
	})
	for name, c := range map[string]struct {
		url, says string
		headers   []string
	}{
		"no link":                   {s.origin(), "needs its link", nil},
		"a cut link":                {s.link[:len(s.link)-1], "not valid", nil},
		"an expired link":           {brief, "has expired", nil},
		"another key's":             {signedWith(s.url, newKey), "not valid", nil},
		"another domain's":          {queryOf(signedWith("https://example.test", signingKey)), "not valid", nil},
		"another session's":         {queryOf(sibling.String()), "not valid", nil},
		"another port's":            {queryOf(Must(s.handler.Link(chat, 1, time.Hour))(t)), "not valid", nil},
		"a cookie as a link":        {s.origin() + "/?sandbind-preview=" + cookieValue, "not valid", nil},
		"another session's cookie":  {"http://" + sibling.Host, "not valid", []string{"Cookie", cookie}},
		"a sibling's script":        {s.origin(), "Not allowed", []string{"Cookie", cookie, "Sec-Fetch-Site", "same-site", "Origin", "http://" + sibling.Host}},
		"another site's image":      {s.origin(), "Not allowed", []string{"Cookie", cookie, "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "no-cors"}},
		"another site's WebSocket":  {s.origin(), "Not allowed", []string{"Cookie", cookie, "Origin", "https://example.test"}},
		"a service worker's script": {s.origin(), "Not allowed", []string{"Cookie", cookie, "Service-Worker", "script"}},
	} {
		before := s.store.reads.Load()
		r := s.get(c.url, c.headers...)
		Equal(
			t,
			name,
			fmt.Sprint(r.StatusCode, strings.Contains(r.text, c.says), s.store.reads.Load()-before),
			"403 true 0",
		)
	}
	s.want(s.get(s.link), http.StatusGone, "has ended")
	Equal(t, "sandboxes made for a link", len(Must(s.Status(t.Context(), chat))(t).Sandboxes), 0)

	rotated := newSite(t, s.provider, func(_ *lifecycle.Config, cfg *preview.Config) {
		cfg.Keys = [][]byte{newKey, signingKey}
	})
	rotated.want(rotated.get(s.link, "Accept", "text/html"), http.StatusSeeOther)
}

// Users keep links, so this one must work in every release.
func TestALinkOfTheFirstFormat(t *testing.T) {
	t.Parallel()
	s := newSite(t, fake.New(fake.Config{}).Provider("account"))
	r := s.get("http://8000-6cbd14b0cb6e6279fa4d23bc77b298d7.localhost/app?tab=2&sandbind-preview="+
		"eyJ0IjoiYWNtZSIsInMiOiJjaGF0IiwicCI6ODAwMCwiZSI6NDEwMjQ0NDgwMH0.blBEMpYxumten6nv12fKxtMUtVoOTpzSnenQJmCfDHA", "Accept", "text/html")
	s.want(r, http.StatusSeeOther)
	Contains(
		t,
		r.Header.Get("Set-Cookie"),
		"__Host-sandbind-preview=",
		"HttpOnly",
		"Secure",
		"SameSite=None",
		"Partitioned",
	)
	Equal(
		t,
		"where it leads",
		r.Header.Get("Location"),
		"http://8000-6cbd14b0cb6e6279fa4d23bc77b298d7.localhost/app?tab=2",
	)
}

func TestBadSettingsAndLinksAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, fake.New(fake.Config{}).Provider("account"))
	keys := [][]byte{signingKey}
	for says, cfg := range map[string]preview.Config{
		"a scheme and a host": {URL: "https://example.test/previews", Keys: keys},
		"plain host name":     {URL: "https://*.example.test", Keys: keys},
		"such as localhost":   {URL: "http://127.0.0.1:8080"},
		"must be https":       {URL: "http://example.test", Keys: keys},
		"32 bytes":            {URL: "http://localhost", Keys: [][]byte{[]byte("short")}},
		"negative":            {URL: "http://localhost", ActiveFor: -1},
	} {
		Mentions(t, Err(preview.New(s.Manager, cfg)), says)
	}
	for _, port := range []int{0, 65536, 49983, 2280, 33333} {
		Is(t, Err(s.handler.Link(chat, port, time.Hour)), providers.ErrInvalid)
	}
	Is(t, Err(s.handler.Link(chat, 80, 0)), providers.ErrInvalid)
	Mentions(t, Err(s.handler.Link(binding.Key{Tenant: "acme"}, 80, time.Hour)), "session")
}

func TestPagesTellWhyThereIsNothingToShow(t *testing.T) {
	testproviders.On(t, []string{"local", "daytona"}, func(t *testing.T, p providers.Provider) {
		gate := make(chan struct{})
		s := newSite(t, p, func(cfg *lifecycle.Config, previews *preview.Config) {
			cfg.Limits = func(context.Context, string) (lifecycle.Limits, error) {
				return lifecycle.Limits{MaxRunning: 1}, nil
			}
			previews.Options = func(context.Context, binding.Key) ([]lifecycle.AcquireOption, error) {
				<-gate
				return nil, nil
			}
		})
		s.turn(chat, func(*lifecycle.Lease) {})
		waiting := s.get(s.origin(), "Cookie", s.cookie(), "Accept", "text/html")
		s.want(waiting, http.StatusServiceUnavailable, "<h1>Starting the preview")
		Equal(t, "when it loads again", waiting.Header.Get("Refresh"), "1")
		close(gate)
		s.want(s.get(s.link), http.StatusBadGateway, fmt.Sprint("Nothing listens on port ", s.port))

		s.turn(chat, func(lease *lifecycle.Lease) {
			spec := process.Spec{Shell: "echo '<script>'; exit 7", Service: true, Port: s.port}
			Must(process.Start(t.Context(), lease, "web", spec))(t)
		})
		Eventually(t, "the page of a crash", func() bool { return strings.Contains(s.get(s.link).text, "exit code 7") })

		OK(t, s.Suspend(t.Context(), chat))
		s.turn(other, func(*lifecycle.Lease) {
			s.want(s.get(s.link), http.StatusTooManyRequests, "Too many sandboxes")
		})
	})
}

func TestAForgottenTabNeitherHoldsNorWakes(t *testing.T) {
	t.Parallel()
	needPython(t)
	s := newSite(t, testproviders.New(t, "local"), func(_ *lifecycle.Config, cfg *preview.Config) {
		cfg.ActiveFor = 4 * time.Second
	}).serve()
	socket, cookie := s.socket(), s.cookie()
	if _, _, err := socket.Read(t.Context()); err == nil {
		t.Fatal("the socket said something")
	}
	OK(t, s.Suspend(t.Context(), chat))
	ownRequest := []string{"Cookie", cookie, "Sec-Fetch-Site", "same-origin", "Sec-Fetch-Mode", "navigate"}
	Eventually(t, "the cookie's activity has run out", func() bool {
		return strings.Contains(s.get(s.origin(), ownRequest...).text, "is asleep")
	})
	OK(t, s.Suspend(t.Context(), chat))
	wakes := s.wakes.Load()
	s.want(s.get(s.origin(), ownRequest...), http.StatusServiceUnavailable, "is asleep", "Wake it")
	Equal(t, "wakes by a page that loads itself", s.wakes.Load(), wakes)
	s.get(s.origin(), append(ownRequest, "Sec-Fetch-User", "?1")...)
	Eventually(t, "a wake by the user", func() bool { return s.wakes.Load() == wakes+1 })
}

func TestRequestsCostNoWritesAndDownloadsNoMemory(t *testing.T) {
	needPython(t)
	s := newSite(t, testproviders.New(t, "local")).serve()
	s.want(s.get(s.link), http.StatusOK)
	began, writes := time.Now(), s.store.writes.Load()
	for range 200 {
		s.want(s.get(s.link), http.StatusOK)
	}
	if made, renewals := s.store.writes.Load()-writes, int64(time.Since(began)/(5*time.Second))+2; made > renewals {
		t.Errorf("200 requests made %d writes", made)
	}
	size := Scale(64, 1024)
	peak := PeakHeap(func() {
		resp := s.open(http.MethodGet, s.at(fmt.Sprint("/mebibytes?", size)), nil)
		defer resp.Body.Close()
		Equal(t, "bytes", Must(io.Copy(io.Discard, resp.Body))(t), int64(size)<<20)
	})
	t.Logf("%d MiB took %d KiB of heap", size, peak>>10)
	if peak > 8<<20 {
		t.Error("that is not flat")
	}
}

func TestAServerThatAnswersEarly(t *testing.T) {
	t.Parallel()
	needPython(t)
	s := newSite(t, testproviders.New(t, "local")).serve()
	r := s.get(s.at("/cookies?hints"))
	Equal(
		t,
		"after early hints",
		fmt.Sprint(r.Cookies()[0].Name, " ", r.Header.Get("Content-Security-Policy")),
		"__Host-sandbind-preview img-src *;",
	)

	body, upload := io.Pipe()
	request := Must(http.NewRequestWithContext(t.Context(), http.MethodPost, s.at("/early"), body))(t)
	request.ContentLength = 6000 + 4
	go upload.Write(make([]byte, 6000)) //nolint:errcheck // the hash shows it
	defer time.AfterFunc(time.Minute, func() { _ = upload.Close() }).Stop()
	resp := Must(s.client.Do(request))(t) //nolint:bodyclose // read does
	Must(io.WriteString(upload, "late"))(t)
	OK(t, upload.Close())
	s.want(s.read(resp), http.StatusOK, fmt.Sprintf("%x", sha256.Sum256(append(make([]byte, 6000), "late"...))))
}

func TestFiveHundredConnectionsAtOnce(t *testing.T) {
	needPython(t)
	const connections = 500
	// It answers none until all have come.
	const server = `import socket, sys
server, waiting = socket.create_server(('127.0.0.1', int(sys.argv[1])), backlog=1000), []
while len(waiting) < int(sys.argv[2]):
    peer = server.accept()[0]
    if peer.recv(9999): waiting.append(peer)
for peer in waiting: peer.sendall(b'HTTP/1.0 200 OK\r\nContent-Length: 3\r\n\r\nall')
server.accept()`
	testproviders.On(t, []string{"local", "docker"}, func(t *testing.T, p providers.Provider) {
		s := newSite(t, p)
		s.turn(chat, func(lease *lifecycle.Lease) {
			args := []string{"python3", "-c", server, fmt.Sprint(s.port), fmt.Sprint(connections)}
			Must(process.Start(t.Context(), lease, "web", process.Spec{Args: args, Service: true, Port: s.port}))(t)
		})
		var requests sync.WaitGroup
		for range connections {
			requests.Go(func() { Equal(t, "the answer", s.get(s.at("/wait")).text, "all") })
		}
		requests.Wait()
	})
}
