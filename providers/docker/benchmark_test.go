package docker_test

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

// byHand runs the docker command.
func byHand(b *testing.B, stdin io.Reader, stdout io.Writer, args ...string) {
	var complaint strings.Builder
	cmd := exec.CommandContext(b.Context(), NeedProgram(b, "docker"), args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &complaint
	if err := cmd.Run(); err != nil {
		b.Fatalf("docker %s: %v: %s", args[0], err, &complaint)
	}
}

// runByHand starts a container that is confined as a sandbox is, and returns its name.
func runByHand(b *testing.B, e *testdocker.Engine) string {
	name := "sandbind-test-" + random.Hex(6)
	e.RemoveAtEnd(name)
	byHand(
		b,
		nil,
		nil,
		"run",
		"-d",
		"--name",
		name,
		"--pull=never",
		"--init",
		"--cap-drop=ALL",
		"--security-opt=no-new-privileges",
		"--cpus=1",
		"--memory=1g",
		"--memory-swap=1g",
		"--pids-limit=512",
		"--log-driver=none",
		"--network=none",
		"--user=1000:1000",
		"--workdir=/workspace",
		"--volume="+name+":/workspace",
		testdocker.Image,
		"sleep",
		"3600",
	)
	return name
}

// compare times ours and theirs in turns, calling between after each, and reports the medians.
func compare(b *testing.B, ours, theirs, between func()) {
	var times [2][]float64
	for round := 0; b.Loop(); round++ {
		for turn := range 2 {
			side, began := (round+turn)%2, time.Now()
			[]func(){ours, theirs}[side]()
			times[side] = append(times[side], time.Since(began).Seconds()*1000)
			between()
		}
	}
	var medians [2]float64
	for side, unit := range []string{"ms/sandbind", "ms/docker"} {
		slices.Sort(times[side])
		medians[side] = times[side][len(times[side])/2]
		b.ReportMetric(medians[side], unit)
	}
	b.ReportMetric(medians[0]/medians[1], "sandbind/docker")
	b.ReportMetric(0, "ns/op")
}

func BenchmarkBesideTheDockerCommand(b *testing.B) {
	e, ctx := testdocker.Need(b), b.Context()
	p := e.Provider()
	s := open(b, p, providers.Spec{})
	theirs, nothing := runByHand(b, e), func() {}
	echoByHand := func(name string) { byHand(b, nil, io.Discard, "exec", name, "sh", "-c", "echo hello") }

	b.Run("CreateToFirstOutput", func(b *testing.B) {
		var made string
		compare(b, func() {
			s := open(b, p, providers.Spec{})
			made = s.ID()
			shell(b, s, "echo hello")
		}, func() {
			made = runByHand(b, e)
			echoByHand(made)
		}, func() { Must(e.ContainerRemove(ctx, made, client.ContainerRemoveOptions{Force: true}))(b) })
	})
	b.Run("ShortCommand", func(b *testing.B) {
		compare(b, func() {
			shell(b, s, "echo hello")
		}, func() { echoByHand(theirs) }, func() { time.Sleep(50 * time.Millisecond) })
	})
	b.Run("WakeToFirstOutput", func(b *testing.B) {
		stop := func() {
			OK(b, p.Suspend(ctx, s.ID()))
			Must(e.ContainerStop(ctx, theirs, client.ContainerStopOptions{Timeout: new(0)}))(b)
		}
		stop()
		compare(b, func() { shell(b, Must(p.Connect(ctx, s.ID()))(b), "echo hello") }, func() {
			byHand(b, nil, nil, "start", theirs)
			echoByHand(theirs)
		}, stop)
	})

	Must(p.Connect(ctx, s.ID()))(b)
	byHand(b, nil, nil, "start", theirs)
	large := Must(os.Create(filepath.Join(b.TempDir(), "large")))(b)
	defer large.Close()
	Must(io.Copy(large, noise(1<<30)))(b)
	rewind := func() { Must(large.Seek(0, io.SeekStart))(b) }
	in := func() { OK(b, s.Write(ctx, "large", large, 0o644)) }
	inByHand := func() { byHand(b, large, nil, "exec", "-i", theirs, "sh", "-c", "cat >large") }
	for _, fill := range []func(){in, inByHand} {
		rewind()
		fill()
	}
	b.Run("GibibyteOut", func(b *testing.B) {
		null := Must(os.OpenFile(os.DevNull, os.O_WRONLY, 0))(b)
		defer null.Close()
		compare(b, func() {
			file := Must(s.Open(ctx, "large"))(b)
			defer file.Close()
			Equal(b, "bytes", Must(io.Copy(null, file))(b), 1<<30)
		}, func() { byHand(b, nil, null, "exec", theirs, "cat", "large") }, nothing)
	})
	b.Run("GibibyteIn", func(b *testing.B) {
		clear := func() {
			rewind()
			OK(b, s.RemoveAll(ctx, "large"))
			byHand(b, nil, nil, "exec", theirs, "rm", "-f", "large")
		}
		clear()
		compare(b, in, inByHand, clear)
	})
}

// BenchmarkOvershoot writes files of 8 MiB as fast as it can, under a limit of 256 MiB.
func BenchmarkOvershoot(b *testing.B) {
	const limit = 256
	p := testdocker.Need(b).Provider()
	var worst int
	for b.Loop() {
		s := open(b, p, providers.Spec{Options: docker.Options{Disk: limit << 20}})
		_, _, err := try(b.Context(), s, "for i in $(seq 500); do head -c 8M /dev/zero >f$i; done")
		Mentions(b, err, "disk limit")
		used := Must(strconv.Atoi(shell(b, Must(p.Connect(b.Context(), s.ID()))(b), "du -sm . | cut -f1")))(b)
		worst = max(worst, used-limit)
		OK(b, p.Delete(b.Context(), s.ID()))
	}
	b.ReportMetric(float64(worst), "MiB-over")
	b.ReportMetric(0, "ns/op")
}
