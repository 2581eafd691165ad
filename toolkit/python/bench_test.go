package python_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/workspace"
)

// Each frame takes 200 MB of memory.
var frames = map[string]string{
	"numbers": "pd.DataFrame(np.random.default_rng(0).random((2_500_000, 10)))",
	"text":    "pd.DataFrame({'id': [f'customer-{n:015}' for n in range(2_000_000)], 'n': range(2_000_000), 'x': 0.5})",
}

// countingStorage counts the bytes that are stored.
type countingStorage struct {
	workspace.Storage
	bytes *atomic.Int64
}

func (s countingStorage) Put(ctx context.Context, name string, content io.Reader) error {
	return s.Storage.Put(ctx, name, io.TeeReader(content, providerkit.WriterFunc(func(p []byte) (int, error) {
		s.bytes.Add(int64(len(p)))
		return len(p), nil
	})))
}

// cpu returns the seconds that all the container's processes have used.
func (s *session) cpu() float64 {
	const script = `cat /sys/fs/cgroup/cpuacct/cpuacct.usage || sed -n 's/^usage_usec \(.*\)/\1000/p' /sys/fs/cgroup/cpu.stat`
	printed := Must(s.lease.Run(s.Context(), "sh", "-c", script))(s).Stdout
	return Must(strconv.ParseFloat(strings.TrimSpace(printed), 64))(s) / 1e9
}

func (s *session) cpuOfCells(cells int) float64 {
	before := s.cpu()
	for range cells {
		s.run("n += 1")
	}
	s.flush()
	return s.cpu() - before
}

func BenchmarkALargeFrame(b *testing.B) {
	for name, frame := range frames {
		b.Run(name, func(b *testing.B) {
			s := newSession(b, testproviders.New(b, "docker"), systemPython)
			stored := new(atomic.Int64)
			s.backups.Storage = countingStorage{workspace.Memory(), stored}
			s.want("import pandas as pd, numpy as np; n = 0; frame = "+frame+"; frame.to_pickle('/var/tmp/frame')", "→")
			Must(s.backups.Checkpoint(b.Context(), s.lease, ""))(b)
			samples := map[string][]float64{}
			add := func(unit string, value float64) { samples[unit] = append(samples[unit], value) }
			for b.Loop() {
				one := s.cpuOfCells(1)
				add("save-cpu-ms", 1000*one)
				add("20-cells/save", s.cpuOfCells(20)/one)
				stored.Store(0)
				Must(s.backups.Checkpoint(b.Context(), s.lease, ""))(b)
				add("checkpoint-KB", float64(stored.Load())/1000)

				s.sleep()
				began := time.Now()
				Equal(b, "the frame", fmt.Sprint(s.run("len(frame) > 0").Value), "True")
				ours := time.Since(began).Seconds()
				s.sleep()
				began = time.Now()
				Must(
					s.lease.Run(
						b.Context(),
						"python3",
						"-c",
						"import os, pickle; f = pickle.load(open('/var/tmp/frame', 'rb')); os._exit(0)",
					),
				)(
					b,
				)
				add("wake-ms", 1000*ours)
				add("wake/pickle.load", ours/time.Since(began).Seconds())
				s.run("")
				s.flush()
			}
			b.ReportMetric(0, "ns/op")
			for unit, values := range samples {
				slices.Sort(values)
				b.ReportMetric(values[len(values)/2], unit)
			}
		})
	}
}
