package adaptertest

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
)

// The emulator runs in this process, so the figure is an upper bound on the adapter's share.
func TestLargeStreamsTakeLittleMemory(t *testing.T) {
	size := int64(Scale(40, 256)) << 20
	for name, start := range services {
		box := start(t, habits{unchecked: true}).sandbox(t)
		var received int64
		sink := providerkit.WriterFunc(func(p []byte) (int, error) {
			received += int64(len(p))
			return len(p), nil
		})
		peak := PeakHeap(func() {
			OK(t, box.Write(t.Context(), "large", io.LimitReader(rand.NewChaCha8([32]byte{}), size), 0o644))
			file := Must(box.Open(t.Context(), "large"))(t)
			defer file.Close()
			Must(io.Copy(sink, file))(t)
			Must(box.Exec(t.Context(), providers.Command{Args: []string{"cat", "large"}, Stdout: sink}))(t)
		})
		Equal(t, "bytes received", received, 2*size)
		t.Logf("%s: %d MiB up, down and as output took %.1f MiB of heap", name, size>>20, float64(peak)/(1<<20))
		if peak > 32<<20 {
			t.Errorf("%s: over 32 MiB", name)
		}
	}
}

// BenchmarkShortCommand gives the round trips of one command, and its time beside a bare request that runs the
// same command on the same emulator. The two take turns.
func BenchmarkShortCommand(b *testing.B) {
	for name, start := range services {
		s := start(b, habits{unchecked: true})
		b.Run(name+"/one stream", func(b *testing.B) { timeShortCommand(b, name, s, true) })
		b.Run(name+"/two streams", func(b *testing.B) { timeShortCommand(b, name, s, false) })
	}
}

func timeShortCommand(b *testing.B, name string, s *service, oneStream bool) {
	box := s.sandbox(b)
	r := newReplayer(b, s, box)
	request := recordedRequest{Method: "POST", Path: "/process/execute", JSON: []byte(`{"command":"echo hi"}`)}
	if name == "e2b" {
		request = startRequest("echo hi")
	}
	var adapter, bare time.Duration
	before := s.faults.Requests()
	for b.Loop() {
		stdout, stderr := new(strings.Builder), new(strings.Builder)
		if oneStream {
			stderr = stdout
		}
		began := time.Now()
		Must(box.Exec(b.Context(), providers.Command{Shell: "echo hi", Stdout: stdout, Stderr: stderr}))(b)
		adapter += time.Since(began)
		Equal(b, "output", stdout.String(), "hi\n")
		time.Sleep(20 * time.Millisecond) // so that neither pays for the other's clean-up
		began = time.Now()
		Equal(
			b,
			"status",
			//nolint:bodyclose // finish closes it
			fmt.Sprint(r.finish(r.send(request))["status"]),
			"200",
		)
		bare += time.Since(began)
		time.Sleep(20 * time.Millisecond)
	}
	b.ReportMetric(float64(adapter)/float64(b.N), "ns/op")
	b.ReportMetric(float64(bare)/float64(b.N), "bare-ns/op")
	b.ReportMetric(float64(adapter)/float64(bare), "times-bare")
	b.ReportMetric(float64(s.faults.Requests()-before-b.N)/float64(b.N), "requests/op")
}
