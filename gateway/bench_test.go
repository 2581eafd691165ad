package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/test/testinternet"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
)

func timed(do func()) float64 {
	began := time.Now()
	do()
	return time.Since(began).Seconds() * 1000
}

// BenchmarkARequest is curl on one connection, in the sandbox and on the host.
func BenchmarkARequest(b *testing.B) {
	const requests = 1000
	w := newWorld(b, "docker", withToken)
	w.HandleFunc("/", func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, ".") })
	conn := Must(w.Dial(b.Context(), netip.MustParseAddrPort(testinternet.Public+":443")))(b)
	OK(b, conn.Close())
	curl := func(host string) []string {
		return []string{"-sk", "--http1.1", fmt.Sprintf("https://%s/[1-%d]", host, requests)}
	}
	totals := map[string]float64{}
	for b.Loop() {
		for name, host := range map[string]string{"tunnel": "other.example.com", "with-secret": "api.example.com"} {
			totals[name] += timed(func() {
				Equal(b, "answers", len(Must(w.lease.Run(b.Context(), "curl", curl(host)...))(b).Stdout), requests)
			})
		}
		totals["host"] += timed(func() {
			command := exec.CommandContext(
				b.Context(),
				"curl",
				append(curl(conn.RemoteAddr().String()), "--noproxy", "*")...)
			Equal(b, "answers", len(Must(command.Output())(b)), requests)
		})
	}
	for name, total := range totals {
		b.ReportMetric(total/float64(b.N*requests), name+"-ms")
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func BenchmarkADownload(b *testing.B) {
	const size = 500_000_000
	w := newWorld(b, "docker", withToken)
	w.HandleFunc("/", func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Content-Length", strconv.Itoa(size))
		_, _ = io.CopyBuffer(struct{ io.Writer }{rw}, io.LimitReader(zeros{}, size), make([]byte, 256<<10))
	})
	download := func(site string) {
		Equal(b, "the size", w.sh("curl -so /dev/null -w '%{size_download}' "+site), strconv.Itoa(size))
	}
	kit := Must(toolkit.New(toolkit.Config{}))(b)
	call := func() {
		Must(
			kit.Call(b.Context(), w.lease, toolkit.Call{Name: toolkit.Shell, Arguments: []byte(`{"command": "true"}`)}),
		)(
			b,
		)
	}
	// meanCall is that of calls that are 10 ms apart.
	meanCall := func(during func()) float64 {
		ctx, cancel := context.WithCancel(b.Context())
		go func() {
			defer cancel()
			during()
		}()
		var total, calls float64
		for ; ctx.Err() == nil; calls++ {
			total += timed(call)
			time.Sleep(10 * time.Millisecond)
		}
		return total / calls
	}
	call()

	totals := map[string]float64{}
	for b.Loop() {
		totals["exec-ms"] += timed(func() {
			Must(
				w.lease.Exec(
					b.Context(),
					providers.Command{Shell: "cat >/dev/null", Stdin: io.LimitReader(zeros{}, size)},
				),
			)(
				b,
			)
		})
		totals["http-ms"] += timed(func() { download("http://other.example.com") })
		totals["https-ms"] += timed(func() { download("https://other.example.com") })
		totals["with-secret-ms"] += timed(func() { download(api) })
		totals["heap-MiB"] += float64(PeakHeap(func() { download("https://other.example.com") })) / (1 << 20)
		totals["call-ms"] += meanCall(func() { time.Sleep(time.Second) })
		totals["call-beside-ms"] += meanCall(func() { download("https://other.example.com") })
	}
	for name, total := range totals {
		b.ReportMetric(total/float64(b.N), name)
	}
}
