package workspace_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/workspace"
)

func smallFiles(t testing.TB, count int) string {
	dir := t.TempDir()
	for i := range count {
		name := filepath.Join(dir, fmt.Sprint(i/100), fmt.Sprint(i))
		OK(t, os.MkdirAll(filepath.Dir(name), 0o755))
		OK(t, os.WriteFile(name, make([]byte, 1000+i%1000), 0o644))
	}
	return dir
}

func TestProviderCallsDoNotGrowWithTheFileCount(t *testing.T) {
	s := newSandbox(t, newBackend(t, "local"))
	for _, count := range []int{3, 1500} {
		calls := 0
		counting := meddler{s, func(*providers.Command) { calls++ }}
		Must(workspace.Push(t.Context(), counting, smallFiles(t, count), fmt.Sprint(count), nil))(t)
		Equal(
			t,
			"files",
			Must(workspace.Pull(t.Context(), counting, fmt.Sprint(count), t.TempDir(), nil))(t).Files,
			count,
		)
		Equal(t, "calls", calls, 4)
	}
}

func TestLargeFilesTakeLittleMemory(t *testing.T) {
	size, dir := int64(Scale(80, 1024))<<20, t.TempDir()
	OK(t, os.WriteFile(dir+"/large", nil, 0o644))
	OK(t, os.Truncate(dir+"/large", size))
	lease := Must(newHost(t, lifecycle.Policy{}, newBackend(t, "local")).manager().Acquire(t.Context(), chat))(t)
	peak := PeakHeap(func() {
		Must(workspace.Push(t.Context(), lease, dir, ".", nil))(t)
		Equal(t, "bytes", Must(workspace.Pull(t.Context(), lease, ".", t.TempDir(), nil))(t).Bytes, size)
		Must(workspace.Backups{Storage: workspace.Folder(t.TempDir())}.Save(t.Context(), lease))(t)
	})
	t.Logf("%d MiB in, out and backed up took %.1f MiB of heap", size>>20, float64(peak)/(1<<20))
	if peak > 64<<20 {
		t.Error("over 64 MiB")
	}
}

// BenchmarkSmallFiles copies 10,000 files each way, in rounds interleaved with tar | tar, and reports the
// median ratios.
func BenchmarkSmallFiles(b *testing.B) {
	src, s := smallFiles(b, 10_000), newSandbox(b, newBackend(b, "local"))
	timed := func(err func() error) float64 {
		began := time.Now()
		OK(b, err())
		return time.Since(began).Seconds()
	}
	var push, pull []float64
	for round := 0; b.Loop(); round++ {
		tar := timed(exec.Command("sh", "-c", `tar -C "$0" -cf - . | tar -C "$1" -xf -`, src, b.TempDir()).Run)
		push = append(push, timed(func() error {
			return Err(workspace.Push(b.Context(), s, src, fmt.Sprint(round), nil))
		})/tar)
		pull = append(pull, timed(func() error {
			return Err(workspace.Pull(b.Context(), s, fmt.Sprint(round), b.TempDir(), nil))
		})/tar)
	}
	for unit, ratios := range map[string][]float64{"push/tar": push, "pull/tar": pull} {
		slices.Sort(ratios)
		b.ReportMetric(ratios[len(ratios)/2], unit)
	}
}

func TestCheckpointsTakeMemoryByTheFileAndNotByTheByte(t *testing.T) {
	p := newBackend(t, "local")
	files, size := Scale(3000, 300_000), Scale(200, 1024)
	for line, most := range map[string]uint64{
		fmt.Sprintf("for d in $(seq %d); do mkdir folder$d; seq $d 100000 | head -n 1000 | split -l 1 -a 3 - folder$d/some-file-; done", files/1000): uint64(100<<20 + files*690),
		fmt.Sprintf("head -c %dM /dev/urandom >large", size): 200 << 20,
	} {
		ctx, lease, to := t.Context(), leaseOn(t, p), newSandbox(t, p)
		shell(t, lease, line)
		backups := workspace.Backups{
			Storage:     workspace.Folder(t.TempDir()),
			Incremental: true,
			Options:     workspace.Options{Mirror: true},
		}
		for _, step := range []string{"a first save", "a second", "a restore"} {
			peak := PeakHeap(func() {
				if step == "a restore" {
					Must(backups.Restore(ctx, chat, to))(t)
				} else {
					Must(backups.Save(ctx, lease))(t)
				}
			})
			t.Logf("%.25s: %s took %d MiB of heap", line, step, peak>>20)
			if peak > most {
				t.Errorf("over %d MiB", most>>20)
			}
		}
	}
}
