package docker_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/memstore"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

// cgroup prints the first of the named files that this version of cgroups has.
const cgroup = `cgroup() { for f; do cat "/sys/fs/cgroup/$f" 2>/dev/null && return; done; }; `

func TestZeroOptionsAreSafe(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	s := open(t, e.Provider(), providers.Spec{})
	Equal(t, "the user", shell(t, s, `echo $(id -u) $(id -g) $HOME; stat -c %u .`), "1000 1000 /workspace\n1000")
	Equal(t, "capabilities", shell(t, s, `echo $(grep -E '^Cap(Prm|Eff):' /proc/self/status) $(ulimit -H -c)`),
		"CapPrm: 0000000000000000 CapEff: 0000000000000000 0")
	if e.IsGVisor() { // whose kernel shows neither the engine's filters nor its cgroups
		host := Must(e.ContainerInspect(t.Context(), s.ID(), client.ContainerInspectOptions{}))(t).Container.HostConfig
		Equal(
			t,
			"the limits",
			fmt.Sprintln(host.Memory, shell(t, s, "bash -c 'ulimit -Hu'"), host.NanoCPUs),
			"1073741824 512 1000000000\n",
		)
		return
	}
	Equal(
		t,
		"filters",
		shell(t, s, `echo $(grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status)`),
		"NoNewPrivs: 1 Seccomp: 2",
	)
	Equal(
		t,
		"the limits",
		shell(
			t,
			s,
			cgroup+`echo $(cgroup memory.max memory/memory.memsw.limit_in_bytes) $(cgroup pids.max pids/pids.max) \
		$(cgroup cpu.max cpu/cpu.cfs_quota_us | cut -d' ' -f1)`,
		),
		"1073741824 512 100000",
	)
}

func TestOpenSandboxesCannotReachEachOther(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	needOpenNetwork(t, e)
	s := open(t, e.Provider(), online)
	neighbour := open(t, e.Provider(), online)
	startServer(t, neighbour)
	knock := fmt.Sprintf(
		`timeout 2 bash -c ': </dev/tcp/%s/8000' 2>/dev/null && echo reached || echo no`,
		shell(t, neighbour, "hostname -i"),
	)
	Equal(t, "the server, from its own sandbox", shell(t, neighbour, knock), "reached")
	Equal(t, "the server, from another", shell(t, s, knock), "no")
}

// startServer serves the workspace on port 8000, and logs each request to a stream that nobody reads.
func startServer(t *testing.T, s providers.Sandbox) {
	shell(
		t,
		s,
		`python -m http.server 8000 & until bash -c ': </dev/tcp/localhost/8000' 2>/dev/null; do sleep 0.1; done`,
	)
}

// leaseWith returns a lease on a small sandbox that has a file.
func leaseWith(t *testing.T, p providers.Provider, options docker.Options) *lifecycle.Lease {
	m := Must(lifecycle.New(t.Context(), memstore.New(), lifecycle.Config{
		Namespace:    "test",
		Environments: []lifecycle.Environment{{Name: "default", Provider: p, Spec: providers.Spec{Options: options}}},
	}))(t)
	t.Cleanup(func() { OK(t, m.Close(context.Background())) })
	lease := Must(m.Acquire(t.Context(), chat))(t)
	shell(t, lease, "echo kept >file")
	return lease
}

// bomb fills the process table and keeps it full. Each process leaves its parent's session.
const bomb = `exec python -S -c '
import os, time
while True:
    try:
        if os.fork() == 0: os.setsid()
    except OSError:
        print("full", flush=True)
        time.sleep(0.02)'`

func TestWhatUsersCodeDoes(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	neighbour := open(t, e.Provider(), providers.Spec{})
	s := leaseWith(t, e.Provider(), docker.Options{CPUs: 0.5, Memory: 512 << 20, Processes: 64})
	check := func(name string, test func(t *testing.T)) {
		t.Run(name, func(t *testing.T) {
			test(t)
			Equal(t, "the sandbox afterwards", shell(t, s, "cat file"), "kept")
			Equal(t, "its neighbour", shell(t, neighbour, "echo fine"), "fine")
		})
	}
	// cancelOnOutput lets the neighbour work while the line runs.
	cancelOnOutput := func(t *testing.T, line string) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var during error
		cmd := providers.Command{Shell: line, Stdout: providerkit.WriterFunc(func(p []byte) (int, error) {
			if ctx.Err() == nil {
				_, _, during = try(ctx, neighbour, "true")
				cancel()
			}
			return len(p), nil
		})}
		_, err := s.Exec(ctx, cmd)
		OK(t, during)
		Is(t, err, context.Canceled)
	}
	const running = `echo $(ps -u 1000 -o comm= | grep -c python)`

	check("a memory hog", func(t *testing.T) {
		if e.IsGVisor() { // which ends as a whole
			Mentions(t, Err(s.Run(t.Context(), "python", "-c", "b'x' * (1 << 30)")), "over its memory limit of 512 MiB")
			return
		}
		shell(t, s, "sleep 600 >/dev/null 2>&1 &")
		out := Must(s.Run(t.Context(), "python", "-c", "b'x' * (1 << 30)"))(t)
		Equal(t, "the result", out, lifecycle.Output{ExitCode: 137, OutOfMemory: true})
		Equal(
			t,
			"a kill for another reason",
			Must(s.Run(t.Context(), "sh", "-c", "kill -9 $$"))(t),
			lifecycle.Output{ExitCode: 137},
		)
		Equal(t, "who dies first", shell(t, s, "cat /proc/self/oom_score_adj /proc/$PPID/oom_score_adj"), "1000\n0")
		shell(t, s, "pkill -x sleep -u 1000") // it has survived
	})
	check("a hog of shared memory", func(t *testing.T) {
		if e.IsGVisor() {
			t.Skip("gVisor ends as a whole, as for any hog")
		}
		out := Must(s.Run(t.Context(), "python", "-c", `import ctypes as c
l = c.CDLL(None); l.shmat.restype = c.c_void_p
while True: c.memset(l.shmat(l.shmget(0, 8 << 20, 0o600), None, 0), 1, 8 << 20)`))(t)
		Equal(t, "it ran out", out.OutOfMemory, true)
		Equal(t, "segments left", shell(t, s, "sed 1d /proc/sysvipc/shm"), "")
	})
	check("a program planted for root", func(t *testing.T) {
		Equal(
			t,
			"the user's own",
			shell(t, s, "mkdir -p .local/bin; ln -s /bin/echo .local/bin/id; id planted"),
			"planted",
		)
		var out strings.Builder
		Must(s.Exec(t.Context(), providers.Command{Shell: "id -u", User: "root", Stdout: &out}))(t)
		Equal(t, "root's", out.String(), "0\n")
	})
	check("a busy loop", func(t *testing.T) {
		if e.IsGVisor() {
			t.Skip("gVisor does not show that it is throttled")
		}
		cancelOnOutput(t, cgroup+`for i in 1 2 3; do python -c 'while True: pass' & done
			until cgroup cpu.stat cpu/cpu.stat | grep -q '^nr_throttled [1-9][0-9]'; do sleep 0.1; done; echo throttled; wait`)
		Equal(t, "loops left", shell(t, s, running), "0")
	})
	check("zombies", func(t *testing.T) {
		count := Scale(1000, 10_000)
		if e.IsGVisor() { // where a fork takes many times as long
			count = 200
		}
		Contains(t, shell(t, s, "cat /proc/1/comm"), "-init")
		shell(t, s, fmt.Sprintf(`i=0; while [ $((i += 1)) -le %d ]; do (: &) || exit; done`, count))
		Eventually(t, "the orphans to be reaped", func() bool {
			return shell(t, s, "echo $(ps -eo stat= | grep -c Z)") == "0"
		})
	})
	check("kill -9 -1", func(t *testing.T) {
		started := startedAt(t, e, s)
		_, _, err := try(t.Context(), s, "kill -9 -1")
		Mentions(t, err, "killed its launcher")
		Equal(t, "when it started", startedAt(t, e, s), started)
	})
	check("a fork bomb that is cancelled", func(t *testing.T) {
		cancelOnOutput(t, bomb)
		Equal(t, "its processes", shell(t, s, running), "0")
	})
	check("a fork bomb in the background", func(t *testing.T) {
		shell(t, s, "("+bomb+") >log 2>&1 & sleep 600 & until [ -s log ]; do :; done")
		started, refused := startedAt(t, e, s), false
		Eventually(t, "the sandbox to be stopped and woken", func() bool { // a command may slip in first
			_, _, err := try(t.Context(), s, "true")
			if err != nil {
				Is(t, err, providers.ErrCapacity)
				Mentions(t, err, "process limit")
			}
			refused = refused || err != nil
			return err == nil && startedAt(t, e, s) != started
		})
		Equal(t, "whether a command was told", refused, true)
	})
	check("the classic fork bomb", func(t *testing.T) {
		_, _ = s.Run(t.Context(), "bash", "-c", ":(){ :|:& };:") // it may take the launcher's room or not
		Eventually(t, "the bomb to end", func() bool {
			_, out, _ := try(t.Context(), s, "ps -u 1000 -o comm=")
			return strings.Contains(out, "ps") && !strings.Contains(out, "bash")
		})
	})
}

func TestTheIdleTimerIsBeyondCommands(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	p := e.Provider()
	// The main process would load this library, if the spec's variables reached it.
	spec := providers.Spec{
		IdleTimeout: 4 * time.Second,
		Env:         map[string]string{"LD_LIBRARY_PATH": "/workspace"},
		Options:     docker.Options{Disk: docker.Unlimited},
	}
	s := open(t, p, spec)
	for _, variable := range Must(e.ContainerInspect(t.Context(), s.ID(), client.ContainerInspectOptions{}))(t).Container.Config.Env {
		Equal(t, variable+" reaches the main process", strings.HasPrefix(variable, "LD_"), false)
	}
	for _, user := range []string{"65531", "065531:1000", ":1000"} {
		Is(t, Err(s.Exec(t.Context(), providers.Command{Shell: "true", User: user})), providers.ErrInvalid)
	}
	Must(p.Connect(t.Context(), s.ID()))(t) // those may have taken a while
	shell(t, s, `(while :; do kill -s WINCH 1 -1; kill -s STOP 1; done) >/dev/null 2>&1 &`)
	started := startedAt(t, e, s)
	// The timer's own sleep ends meanwhile, and as under a fork bomb there is no room for another.
	if !e.IsGVisor() && !e.IsPodman() { // which cannot change a limit
		Must(
			e.ContainerUpdate(
				t.Context(),
				s.ID(),
				client.ContainerUpdateOptions{Resources: &container.Resources{PidsLimit: new(int64(1))}},
			),
		)(t)
	}
	for i := range 12 {
		if i < 6 {
			OK(t, s.KeepAlive(t.Context()))
		} else {
			Must(p.Connect(t.Context(), s.ID()))(t)
		}
		time.Sleep(time.Second)
	}
	Equal(t, "when it started", startedAt(t, e, s), started)
	Eventually(t, "the container to stop", func() bool {
		return Must(p.Inspect(t.Context(), s.ID()))(t).State == providers.Suspended
	})
	Is(t, s.KeepAlive(t.Context()), providers.ErrNotRunning)
}

// startedAt returns when a container that must be running was last started.
func startedAt(t *testing.T, e *testdocker.Engine, s providers.Sandbox) string {
	state := Must(e.ContainerInspect(t.Context(), s.ID(), client.ContainerInspectOptions{}))(t).Container.State
	Equal(t, "the container's status", state.Status, container.StateRunning)
	return state.StartedAt
}

func cancelledAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// The engine gives a reader two seconds after a process has ended, and buffers about a megabyte.
func TestSlowReadersLoseNothing(t *testing.T) {
	t.Parallel()
	s := open(t, testdocker.Need(t).Provider(), providers.Spec{})
	results, count := make(chan string), 0
	for size := int64(1_200_000); size <= 1_900_000; size += 100_000 {
		count++
		go func() {
			var got int64
			cmd := providers.Command{
				Shell: fmt.Sprint("head -c ", size, " /dev/zero"),
				Stdout: providerkit.WriterFunc(func(p []byte) (int, error) {
					if got == 0 {
						time.Sleep(5 * time.Second)
					}
					got += int64(len(p))
					return len(p), nil
				}),
			}
			_, err := s.Exec(t.Context(), cmd)
			results <- fmt.Sprint(size-got, " ", err)
		}()
	}
	for range count {
		if got := <-results; got != "0 <nil>" {
			t.Errorf("bytes lost, and the error: %s", got)
		}
	}
}

func TestCallsLeaveNoProcess(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	s := open(t, e.Provider(), providers.Spec{})
	shell(t, s, "ulimit -S -f unlimited; truncate -s 1T huge")
	OK(t, Must(s.Open(t.Context(), "huge"))(t).Close())
	OK(t, s.Write(t.Context(), "file", noise(10), 0o644))
	Must(io.ReadAll(Must(s.Open(t.Context(), "file"))(t)))(t)
	Must(s.Exec(t.Context(), providers.Command{Shell: "true", Stdin: noise(8 << 20)}))(t)
	idle, _ := io.Pipe()
	defer idle.Close()
	Must(s.Exec(t.Context(), providers.Command{Shell: "true", Stdin: idle}))(t)
	Is(t, Err(s.Exec(cancelledAfter(t, time.Second), providers.Command{Shell: "yes"})), context.DeadlineExceeded)
	shell(t, s, "(sleep 1; head -c 9000000 /dev/zero && : >done) &") // it is not blocked or killed once nobody reads
	Eventually(t, "none of the user's processes", func() bool {
		var out strings.Builder
		Must(s.Exec(t.Context(), providers.Command{Shell: "pgrep -u 1000", User: "root", Stdout: &out}))(t)
		return out.Len() == 0
	})
	Equal(t, "the files", shell(t, s, "echo $(ls -A)"), "done file huge")
}

func TestLargeFilesTakeLittleMemory(t *testing.T) {
	s := open(t, testdocker.Need(t).Provider(), providers.Spec{})
	size := int64(Scale(64, 1024)) << 20
	peak := PeakHeap(func() {
		OK(t, s.Write(t.Context(), "large", noise(size), 0o644))
		Equal(t, "bytes", Must(io.Copy(io.Discard, Must(s.Open(t.Context(), "large"))(t)))(t), size)
	})
	t.Logf("%d MiB in and out took %.1f MiB of heap", size>>20, float64(peak)/(1<<20))
	if peak > 16<<20 {
		t.Error("over 16 MiB")
	}
}
