package toolkit_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
	"github.com/sandbind/sandbind/toolkit/process"
	"github.com/sandbind/sandbind/toolkit/python"
)

// pssOfGroup prints the proportional memory, in KiB, of the processes that match a pattern.
const pssOfGroup = `def pss(pattern):
    import glob, re
    own = [p for p in glob.glob('/proc/[0-9]*') if re.search(pattern, open(p + '/cmdline').read())]
    return sum(int(re.search(r'Pss: +(\d+)', open(p + '/smaps_rollup').read() or 'Pss: 0')[1]) for p in own)
`

// jupyter prints the seconds from a kernel's start to its first result, which leaves out the client's own
// start, and its memory.
const jupyter = pssOfGroup + `import time
from jupyter_client.manager import KernelManager
began, manager = time.monotonic(), KernelManager()
manager.start_kernel()
client = manager.blocking_client()
client.start_channels()
client.execute('1+1', reply=True)
print(time.monotonic() - began, pss('ipykernel_launche[r]'))
manager.shutdown_kernel(now=True)`

func timed(do func()) float64 {
	began := time.Now()
	do()
	return time.Since(began).Seconds() * 1000
}

// BenchmarkPython needs Debian's python3-ipykernel, which on Docker it copies from the host.
func BenchmarkPython(b *testing.B) {
	for _, name := range []string{"local", "docker"} {
		b.Run(name, func(b *testing.B) {
			h := newHost(b, testproviders.New(b, name), toolkit.Config{})
			ctx := b.Context()
			samples := map[string][]float64{}
			defer h.lease.Release()
			add := func(unit string, value float64) { samples[unit] = append(samples[unit], value) }
			cell := func(code string) string { return Must(python.Run(ctx, h.lease, python.Cell{Code: code}))(b).Value }
			environment := lendJupyter(b, h, name)
			for b.Loop() {
				OK(b, h.lease.RemoveAll(ctx, ".sandbind"))
				add("start-ms", timed(func() { Equal(b, "1+1", cell("1+1"), "2") }))
				var ours, seconds, theirs float64
				Must(fmt.Sscan(cell(pssOfGroup+"pss('sandbind[-_](process|server)|^dd')"), &ours))(b)
				Must(
					fmt.Sscan(
						Must(h.lease.Run(ctx, "sh", "-c", environment+` python3 -c "$0"`, jupyter))(b).Stdout,
						&seconds,
						&theirs,
					),
				)(b)
				add("MiB", ours/1024)
				add("ipykernel-MiB", theirs/1024)
				add("ipykernel-start-ms", seconds*1000)
				for range 10 {
					add("warm-ms", timed(func() { cell("1+1") }))
					OK(b, python.Flush(ctx, h.lease))
					add("true-ms", timed(func() { Must(h.lease.Run(ctx, "true"))(b) }))
				}
				for _, files := range []string{"0", "100"} {
					Must(
						h.lease.Run(
							ctx,
							"sh",
							"-c",
							`rm -rf tree; for i in $(seq $0); do mkdir -p tree/$i; (cd tree/$i; touch $(seq 100)); done`,
							files,
						),
					)(b)
					for range 3 {
						add(map[string]string{"0": "tool-ms", "100": "tool-10k-files-ms"}[files], timed(func() {
							h.callAs(fmt.Sprint(time.Now()), "python", args{"code": "1+1"})
						}))
					}
				}
				Must(process.Stop(ctx, h.lease, "sandbind-python", 0))(b)
				OK(b, process.Remove(ctx, h.lease, "sandbind-python"))
			}
			for unit, values := range samples {
				slices.Sort(values)
				b.ReportMetric(values[len(values)/2], unit)
			}
		})
	}
}

// lendJupyter returns the shell's assignments with which the sandbox's Python finds ipykernel.
func lendJupyter(b *testing.B, h *host, provider string) string {
	if _, err := os.Stat("/usr/lib/python3/dist-packages/ipykernel"); err != nil {
		b.Skip("Debian's python3-ipykernel is not installed")
	}
	if provider == "local" {
		return "PYTHONPATH="
	}
	// The copy stays outside the workspace, and goes through a pipe with the libraries that pyzmq loads.
	pack := exec.Command(
		"sh",
		"-c",
		`tar -ch /usr/lib/python3/dist-packages $(ldd /usr/lib/python3/dist-packages/zmq/backend/cython/context*.so | grep -o '/\S*' | grep -v 'libc\.\|libm\.\|ld-')`,
	)
	archive := Must(pack.StdoutPipe())(b)
	OK(b, pack.Start())
	Must(h.lease.Exec(b.Context(), providers.Command{Shell: "tar -x -C /var/tmp", Stdin: archive}))(b)
	OK(b, pack.Wait())
	return "PYTHONPATH=/var/tmp/usr/lib/python3/dist-packages LD_LIBRARY_PATH=$(echo /var/tmp/lib/*-linux-gnu)"
}
