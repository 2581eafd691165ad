package adaptertest

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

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
		sink := providerkit.WriterFunc(func(p []byte) (int, error) { received += int64(len(p)); return len(p), nil })
		peak := PeakHeap(func() {
			OK(t, box.Write(t.Context(), "large", io.LimitReader(rand.NewChaCha8([32]byte{}), size), 0o644))
			file := Must(box.Open(t.Context(), "large"))(t)
			defer file.Close()
			Must(io.Copy(sink, file))(t)
			Must(box.Exec(t.Context(), providers.Command{Args: []string{"cat", "large"}, Stdout: sink}))(t)
		})
		Equal(t, "bytes received", received, 2*size)
		if t.Logf("%s: %d MiB up, down and as output took %.1f MiB of heap", name, size>>20, float64(peak)/(1<<20)); peak > 32<<20 {
			t.Errorf("%s: over 32 MiB", name)
		}
	}
}

// BenchmarkShortCommand gives the round trips of one command, and its time beside a bare request that runs
// the same command on the same emulator. The difference is what the adapter adds.
func BenchmarkShortCommand(b *testing.B) {
	for name, start := range services {
		s := start(b, habits{unchecked: true})
		box := s.sandbox(b)
		b.Run(name+"/adapter", func(b *testing.B) {
			before := s.faults.Requests()
			for b.Loop() {
				shell(b, box, "echo hi")
			}
			b.ReportMetric(float64(s.faults.Requests()-before)/float64(b.N), "requests/op")
		})
		b.Run(name+"/bare", func(b *testing.B) {
			r := newReplayer(b, s, box)
			request := recordedRequest{Method: "POST", Path: "/process/execute", JSON: []byte(`{"command":"echo hi"}`)}
			if name == "e2b" {
				request = startRequest("echo hi")
			}
			for b.Loop() {
				Equal(b, "status", fmt.Sprint(r.finish(r.send(request))["status"]), "200") //nolint:bodyclose // finish closes it
			}
		})
	}
}
