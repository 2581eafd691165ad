package toolkit_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbind/sandbind/internal/random"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/toolkit"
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

// samples has the measurements of interleaved rounds, by unit.
type samples map[string][]float64

func (s samples) add(unit string, value float64) { s[unit] = append(s[unit], value) }

// report gives the median of each.
func (s samples) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	for unit, values := range s {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

// turn is a model's answer of ten calls, from Acquire to Release.
func (h *host) turn() {
	h.nextTurn(func() {})
	call := func(name string, a args, want string) {
		Contains(h, h.callAs(random.Hex(8), name, a).Text, want)
	}
	call("write_file", args{"path": "main.py", "content": "print(6 * 7)\n"}, "Written")
	call("shell", args{"command": "echo hello"}, "hello")
	call("python", args{"code": "x = 41"}, "No output")
	call("read_file", args{"path": "main.py"}, "6 * 7")
	call("edit_file", args{"path": "main.py", "old_text": "6", "new_text": "8"}, "made: 1")
	call("shell", args{"command": "ls"}, "main.py")
	call("python", args{"code": "x + 1"}, "42")
	call("read_file", args{"path": "main.py"}, "8 * 7")
	call("python", args{"code": "print(x)"}, "41")
	call("shell", args{"command": "cat main.py"}, "8 * 7")
	h.lease.Release()
}

func (h *host) bareExec() float64 {
	h.nextTurn(func() {})
	return timed(func() { Must(h.lease.Run(h.Context(), "true"))(h) })
}

// settle lets what a round has left running end, so that the next is not charged for it.
func settle() { time.Sleep(300 * time.Millisecond) }

func BenchmarkTurn(b *testing.B) {
	for _, name := range testproviders.Real {
		b.Run(name, func(b *testing.B) {
			p := counting{Provider: testproviders.New(b, name), commands: new(atomic.Int64)}
			h := newHost(b, p, toolkit.Config{})
			h.turn()
			samples := samples{}
			for b.Loop() {
				settle()
				bare := h.bareExec()
				settle()
				p.commands.Store(0)
				turn := timed(h.turn)
				samples.add("commands", float64(p.commands.Load()))
				samples.add("true-ms", bare)
				samples.add("turn-ms", turn)
				samples.add("turn/true", turn/bare)
			}
			samples.report(b)
		})
	}
}

func BenchmarkFirstCall(b *testing.B) {
	for _, name := range []string{"local", "docker"} {
		b.Run(name, func(b *testing.B) {
			h := newHost(b, testproviders.New(b, name), toolkit.Config{})
			samples := samples{}
			for b.Loop() {
				h.nextTurn(func() { OK(b, h.Destroy(b.Context(), chat)) })
				settle()
				bare := h.bareExec()
				settle()
				first := timed(func() { Contains(b, h.shell("echo hello").Text, "hello") })
				samples.add("true-ms", bare)
				samples.add("first-ms", first)
				samples.add("first/true", first/bare)
			}
			h.lease.Release()
			samples.report(b)
		})
	}
}

// guestUse returns the guest's resident memory in MiB, and the CPU time that it has used in ms.
func (h *host) guestUse() (memory, cpu float64) {
	const script = `awk '/VmRSS/ { print $2 / 1024 }' /proc/$PPID/status; awk '{ print ($14 + $15) * 10 }' /proc/$PPID/stat`
	Must(fmt.Sscan(h.shell(script).Text, &memory, &cpu))(h)
	return memory, cpu
}

func BenchmarkManyFiles(b *testing.B) {
	h := newHost(b, testproviders.New(b, "docker"), toolkit.Config{YieldAfter: time.Hour})
	defer h.lease.Release()
	const calls = 20
	cpuForACall := func() float64 {
		_, before := h.guestUse()
		for range calls - 1 {
			Contains(b, h.shell("date >file").Text, `"file"`)
		}
		_, after := h.guestUse()
		return (after - before) / calls
	}
	h.shell(
		"for i in $(seq 1000); do mkdir -p /var/tmp/tree/$i; (cd /var/tmp/tree/$i; for j in $(seq 100); do echo $j >file$j.py; done); done",
	)
	samples := samples{}
	for b.Loop() {
		few := cpuForACall()
		h.shell("cp -r /var/tmp/tree .")
		samples.add("added-CPU-ms", cpuForACall()-few)
		samples.add(
			"search-ms",
			timed(func() { Contains(b, h.call("search", args{"pattern": "x"}).Text, "No matches") }),
		)
		time.Sleep(5 * time.Second) // The guest gives back memory once it is idle.
		memory, _ := h.guestUse()
		samples.add("guest-MiB", memory)
		h.shell("rm -r tree")
	}
	samples.report(b)
}

// BenchmarkMemory reports the memory of each side after 500 calls, and after 5,000.
func BenchmarkMemory(b *testing.B) {
	h := newHost(b, testproviders.New(b, "docker"), toolkit.Config{})
	measure := func(when string) {
		time.Sleep(15 * time.Second) // The guest gives back memory once it is idle.
		h.nextTurn(func() {})
		memory, _ := h.guestUse()
		b.ReportMetric(memory, "guest-MiB-"+when)
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		b.ReportMetric(float64(stats.HeapAlloc)/(1<<20), "host-MiB-"+when)
	}
	for b.Loop() {
		for turns := 1; turns <= 500; turns++ {
			h.turn()
			if turns == 50 || turns == 500 {
				measure(fmt.Sprint(10 * turns))
			}
		}
	}
	h.lease.Release()
}

// BenchmarkPython needs Debian's python3-ipykernel, which on Docker it copies from the host.
func BenchmarkPython(b *testing.B) {
	for _, name := range []string{"local", "docker"} {
		b.Run(name, func(b *testing.B) {
			h := newHost(b, testproviders.New(b, name), toolkit.Config{})
			ctx := b.Context()
			samples := samples{}
			defer h.lease.Release()
			cell := func(code string) string { return Must(python.Run(ctx, h.lease, python.Cell{Code: code}))(b).Value }
			environment := lendJupyter(b, h, name)
			OK(b, toolkit.Warm(ctx, h.lease))
			for b.Loop() {
				// With no compiled files left, each start is a sandbox's first.
				Must(h.lease.Run(ctx, "sh", "-c", "rm -rf .sandbind /var/tmp/sandbind/python-*"))(b)
				samples.add("start-ms", timed(func() { Equal(b, "1+1", cell("1+1"), "2") }))
				var ours, seconds, theirs float64
				Must(fmt.Sscan(cell(pssOfGroup+"pss('sandbind_worke[r]|guest-.*serv[e]')"), &ours))(b)
				Must(
					fmt.Sscan(
						Must(h.lease.Run(ctx, "sh", "-c", environment+` python3 -c "$0"`, jupyter))(b).Stdout,
						&seconds,
						&theirs,
					),
				)(b)
				samples.add("MiB", ours/1024)
				samples.add("ipykernel-MiB", theirs/1024)
				samples.add("ipykernel-start-ms", seconds*1000)
				for range 10 {
					samples.add("warm-ms", timed(func() { cell("1+1") }))
					OK(b, python.Flush(ctx, h.lease))
					samples.add("true-ms", timed(func() { Must(h.lease.Run(ctx, "true"))(b) }))
				}
				cell("__import__('os')._exit(0)")
			}
			samples.report(b)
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
