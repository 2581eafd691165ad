package preview_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit/process"
)

func TestAServerThatAnswersOnlyToLocalhost(t *testing.T) {
	needPython(t)
	for first, want := range map[string]string{http.MethodGet: "<title>site", http.MethodPost: "ba7816bf8f01"} {
		t.Run("first with a "+first, func(t *testing.T) {
			testproviders.On(
				t,
				[]string{"local", "docker", "kubernetes", "e2b"},
				func(t *testing.T, p providers.Provider) {
					s := newSite(t, p).serve()
					s.turn(
						chat,
						func(lease *lifecycle.Lease) { OK(t, lease.WriteFile(t.Context(), "picky", nil, 0o644)) },
					)
					var body io.Reader
					if first == http.MethodPost {
						body = strings.NewReader("abc")
					}
					s.want(s.read(s.open(first, s.link, body)), http.StatusOK, want) //nolint:bodyclose // read does

					own := fmt.Sprint("localhost:", s.port)
					echo := s.get(s.at("/echo"), "Origin", s.origin())
					s.want(echo, http.StatusOK, `"host": "`+own, `"origin": "http://`+own)
					Equal(t, "a redirect", echo.Header.Get("Location"), s.origin()+"/next")

					options := &websocket.DialOptions{
						HTTPClient: s.client,
						HTTPHeader: http.Header{"Origin": {s.origin()}},
					}
					//nolint:bodyclose // it has none
					socket, _, err := websocket.Dial(t.Context(), s.at("/socket"), options)
					OK(t, err)
					OK(t, socket.CloseNow())
				},
			)
		})
	}
}

func TestOnlyARedirectToTheServerItselfIsChanged(t *testing.T) {
	needPython(t)
	testproviders.On(t, []string{"local", "e2b"}, func(t *testing.T, p providers.Provider) {
		s := newSite(t, p).serve()
		for target, want := range map[string]string{
			fmt.Sprint("http://localhost:", s.port, "/a%20b?c=d"): s.origin() + "/a%20b?c=d",
			fmt.Sprint("http://[::1]:", s.port, "//elsewhere/"):   s.origin() + "//elsewhere/",
			"http://localhost:1/":                                 "http://localhost:1/",
			fmt.Sprint("http://example.com:", s.port):             fmt.Sprint("http://example.com:", s.port),
		} {
			Equal(t, "the redirect", s.get(s.at("/redirect"), "X-To", target).Header.Get("Location"), want)
		}
	})
}

func TestAPageThatIsOnlyForLocalhostStaysClosed(t *testing.T) {
	needPython(t)
	s := newSite(t, testproviders.New(t, "local")).serve()
	s.want(s.get(s.at("/admin")), http.StatusForbidden)
}

func TestMoreFirstRequestsThanConnectionsToSuchAServer(t *testing.T) {
	needPython(t)
	s := newSite(t, testproviders.New(t, "unconfined")).serve() // Its port takes 32 connections.
	s.turn(chat, func(lease *lifecycle.Lease) {
		OK(t, lease.WriteFile(t.Context(), "picky", nil, 0o644))
		OK(t, lease.WriteFile(t.Context(), "crowd", nil, 0o644))
		OK(t, process.WaitForPort(t.Context(), lease, s.port))
	})
	var requests sync.WaitGroup
	for range 40 {
		requests.Go(func() { Equal(t, "the status", s.get(s.link).StatusCode, http.StatusOK) })
	}
	requests.Wait()
}
