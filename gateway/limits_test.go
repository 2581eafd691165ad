package gateway_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/gateway"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestTheLimitOnConnections(t *testing.T) {
	w := onLocal(t, gateway.Config{Allow: gateway.Hosts("*"), MaxConnections: 2})
	first, _ := w.connect("example.com:443")
	w.connect("example.com:443")
	_, status := w.connect("example.com:443")
	Contains(t, status, "403", "2 connections open")
	OK(t, first.Close())
	Eventually(t, "room for another", func() bool { return strings.HasPrefix(w.get("https://example.com"), "200") })
}

func TestTheLimitOnBytesCutsADownloadVisibly(t *testing.T) {
	for _, site := range []string{api, "https://other.example.com", "http://other.example.com"} {
		t.Run(site, func(t *testing.T) {
			cfg := withToken
			cfg.MaxBytes = 1 << 20
			w := onLocal(t, cfg)
			w.HandleFunc(
				"/large",
				func(rw http.ResponseWriter, _ *http.Request) { _, _ = rw.Write(make([]byte, 4<<20)) },
			)
			Contains(t, fmt.Sprintf("%.100s", w.get(site+"/large")), "unexpected EOF")
			Contains(t, w.get(site), "1048576 bytes, which is its limit")
		})
	}
}

func TestAnIdleConnectionIsClosed(t *testing.T) {
	w := onLocal(t, gateway.Config{Allow: gateway.Hosts("*"), IdleTimeout: 200 * time.Millisecond})
	ended := make(chan struct{})
	w.HandleFunc("/silent", func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		close(ended)
	})
	Contains(t, w.get("http://example.com/silent"), "EOF")
	<-ended
}

func TestAStreamArrivesAsItIsSentAndEndsWithTheLease(t *testing.T) {
	w := onLocal(t, withToken)
	sites := []string{api, "https://other.example.com", "http://other.example.com"}
	ended := make(chan struct{}, len(sites))
	w.HandleFunc("/events", func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(rw, "data: first")
		rw.(http.Flusher).Flush()
		<-r.Context().Done()
		ended <- struct{}{}
	})
	var bodies []io.Reader
	for _, site := range sites {
		response, err := w.client.Get(site + "/events")
		OK(t, err)
		defer response.Body.Close()
		Equal(t, "an event", Must(bufio.NewReader(response.Body).ReadString('\n'))(t), "data: first\n")
		bodies = append(bodies, response.Body)
	}
	proxy := w.variable("HTTPS_PROXY")
	w.lease.Release()
	for _, body := range bodies {
		<-ended
		Equal(t, "whether the stream seems whole", Err(io.ReadAll(body)) == nil, false)
	}

	NeedProgram(t, "curl")
	w.lease = Must(w.manager.Acquire(t.Context(), chat))(t)
	Contains(t, w.sh("curl -si -x "+proxy+" http://other.example.com"), "503", "only while a message is being answered")
}
