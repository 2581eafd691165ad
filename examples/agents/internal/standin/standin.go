// Package standin plays a model's API on loopback, for the examples' tests.
package standin

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/sandbind/sandbind/internal/test/testkit"
)

// Dot is a PNG of one pixel, in base64.
const Dot = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="

// Cell is the arguments of a call that shows an image, and has the value 42.
const Cell = `{"code": "import base64\nopen('dot.png', 'wb').write(base64.b64decode('` + Dot + `'))\n` +
	`class Dot:\n    def _repr_png_(self): return open('dot.png', 'rb').read()\n` +
	`display(Dot())\n6 * 7"}`

// New returns the address of a server that streams the replies in turn, and a channel with the requests.
func New(t *testing.T, replies ...string) (url string, requests <-chan string) {
	testkit.NeedBubblewrap(t)
	testkit.NeedProgram(t, "/usr/bin/python3")
	received := make(chan string, len(replies))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(received) == len(replies) {
			http.Error(w, "the script has ended", http.StatusBadRequest)
			return
		}
		body, _ := io.ReadAll(r.Body) // after an error, the test fails on the short body
		received <- string(body)
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, replies[len(received)-1])
	}))
	t.Cleanup(server.Close)
	return server.URL, received
}
