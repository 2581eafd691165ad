package sandbind_test

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sandbind/sandbind"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/inputs"
)

func newBenchWorld(b *testing.B, edit func(*sandbind.Config)) *world {
	w := &world{TB: b, cfg: sandbind.Config{Dir: b.TempDir(), Provider: testproviders.New(b, "docker")}}
	return w.replica(edit)
}

// inTurn runs a benchmark's rounds in one turn.
func (w *world) inTurn(rounds func(ctx context.Context, turn *sandbind.Turn, lease *lifecycle.Lease)) {
	OK(w, w.Turn(w.Context(), chat, "1", func(ctx context.Context, turn *sandbind.Turn) error {
		rounds(ctx, turn, Must(turn.Lease(ctx))(w))
		return nil
	}))
}

// stopwatch sums the times of things that take turns, so that a busy machine slows each alike.
type stopwatch map[string]time.Duration

func (s stopwatch) time(name string, do func()) {
	began := time.Now()
	do()
	s[name] += time.Since(began)
}

// report gives milliseconds for each of so many things in a round.
func (s stopwatch) report(b *testing.B, inRound int) {
	b.ReportMetric(0, "ns/op")
	for name, total := range s {
		b.ReportMetric(total.Seconds()*1000/float64(b.N*inRound), name+"-ms")
	}
}

func BenchmarkASavedTurn(b *testing.B) {
	w, watch := newBenchWorld(b, nil), stopwatch{}
	w.run("first", cell("n = 0"))
	for i := 0; b.Loop(); i++ {
		watch.time("one-cell", func() { w.run(fmt.Sprint("code", i), cell("n += 1")) })
		watch.time("no-code", func() { w.run(fmt.Sprint("text", i)) })
	}
	watch.report(b, 1)
}

func BenchmarkAFunctionCall(b *testing.B) {
	const calls = 500
	hang := sandbind.Func("hang", "", func(ctx context.Context, _ struct{}) (any, error) {
		<-ctx.Done()
		return nil, nil
	})
	w := newBenchWorld(b, func(cfg *sandbind.Config) {
		cfg.Functions = []sandbind.Function{search, hang}
		cfg.MaxFunctionCalls = 1 << 30
	})
	watch := stopwatch{}
	w.inTurn(func(ctx context.Context, turn *sandbind.Turn, _ *lifecycle.Lease) {
		run := func(call toolkit.Call) { Equal(b, "IsError", Must(turn.Call(ctx, call))(b).IsError, false) }
		run(cell("import app, subprocess; open('note', 'w').write('text')"))
		loop := cell(fmt.Sprintf("for _ in range(%d): app.search(query='a')", calls))
		for b.Loop() {
			watch.time("function", func() { run(loop) })
			run(cell("other = subprocess.Popen(['app', 'hang'])"))
			watch.time("beside-another", func() { run(loop) })
			run(cell("other.kill()"))
			watch.time("read_file", func() {
				for range calls {
					run(toolkit.Call{Name: toolkit.ReadFile, Arguments: []byte(`{"path": "note"}`)})
				}
			})
		}
	})
	watch.report(b, calls)
}

// writeDocuments makes 3,000 of 1 to 7 KB, and returns their size.
func writeDocuments(t testing.TB, dir string) (total int) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 3000 {
		name := filepath.Join(dir, fmt.Sprintf("topic-%d/document-%d.md", i%30, i))
		content := bytes.Repeat(fmt.Appendf(nil, "%9d\n", random.IntN(1e9)), 100+random.IntN(600))
		OK(t, os.MkdirAll(filepath.Dir(name), 0o755))
		OK(t, os.WriteFile(name, content, 0o644))
		total += len(content)
	}
	return total
}

func BenchmarkInputs(b *testing.B) {
	dir, watch := b.TempDir(), stopwatch{}
	writeDocuments(b, dir)
	newBenchWorld(b, nil).inTurn(func(ctx context.Context, _ *sandbind.Turn, lease *lifecycle.Lease) {
		sync := func(all ...inputs.Input) {
			Equal(b, "failures", len(Must(inputs.Sync(ctx, lease, all))(b).Failed), 0)
		}
		for i := 0; b.Loop(); i++ {
			sync()
			docs := inputs.Input{Name: "docs", FS: os.DirFS(dir), Version: "1"}
			watch.time("first-copy", func() { sync(docs) })
			watch.time("same-version", func() { sync(docs) })
			docs.Version = ""
			OK(b, os.WriteFile(filepath.Join(dir, "topic-0/document-0.md"), fmt.Append(nil, i), 0o644))
			watch.time("one-changed", func() { sync(docs) })

			Must(lease.Run(ctx, "sh", "-c", "rm -rf /var/tmp/tar; mkdir /var/tmp/tar"))(b)
			watch.time("tar", func() {
				r, w := io.Pipe()
				go func() {
					buffered := bufio.NewWriterSize(w, 64<<10)
					archive := tar.NewWriter(buffered)
					w.CloseWithError(errors.Join(archive.AddFS(docs.FS), archive.Close(), buffered.Flush()))
				}()
				Equal(
					b,
					"tar's code",
					Must(lease.Exec(ctx, providers.Command{Shell: "tar -xC /var/tmp/tar", Stdin: r}))(b).ExitCode,
					0,
				)
			})
		}
	})
	watch.report(b, 1)
}
