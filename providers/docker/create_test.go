package docker_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

func refused(t *testing.T, err error, mention string) {
	t.Helper()
	Mentions(t, err, mention)
	Is(t, err, providers.ErrInvalid)
	Equal(t, "NoEffect", providers.NoEffect(err), true)
}

func TestOptionsTakeEffect(t *testing.T) {
	t.Parallel()
	e, ctx, data := testdocker.Need(t), t.Context(), t.TempDir()
	OK(t, errors.Join(os.Chmod(data, 0o777), os.WriteFile(filepath.Join(data, "file"), []byte("shared"), 0o666)))
	if e.IsPodman() {
		t.Skip("a runtime and mounts are refused on Podman")
	}
	own := e.Network + "-own"
	Must(e.NetworkCreate(ctx, own, client.NetworkCreateOptions{Internal: true}))(t)
	s := open(t, e.Provider(), providers.Spec{Options: &docker.Options{
		CPUs:      docker.Unlimited,
		Memory:    64 << 20,
		Processes: docker.Unlimited,
		User:      "2000",
		Runtime:   "runc",
		Network:   own,
		Mounts:    []docker.Mount{{Source: data, Target: "/data"}},
	}})
	Equal(
		t,
		"inside",
		shell(
			t,
			s,
			cgroup+"echo $(id -u) $(stat -c %u .) $(cat /data/file) $(cgroup memory.max memory/memory.limit_in_bytes)",
		),
		"2000 2000 shared 67108864",
	)
	Is(t, s.Write(ctx, "/data/new", strings.NewReader(""), 0o644), fs.ErrPermission)
	c := Must(e.ContainerInspect(ctx, s.ID(), client.ContainerInspectOptions{}))(t).Container
	Equal(
		t,
		"on the engine",
		fmt.Sprint(c.HostConfig.NanoCPUs, len(c.NetworkSettings.Networks), c.NetworkSettings.Networks[own] != nil),
		"0 1 true",
	)

	var out strings.Builder
	Must(s.Exec(ctx, providers.Command{Shell: "id -u; grep CapEff /proc/self/status", User: "root", Stdout: &out}))(t)
	Equal(t, "root", out.String(), "0\nCapEff:\t0000000000080002\n")
	refused(t, Err(s.Exec(ctx, providers.Command{Shell: "true", User: "absent"})), `no user "absent"`)

	labels := map[string]string{"test": e.Network}
	refused(t, Err(e.Provider().Check(ctx, providers.Spec{Options: docker.Options{CPUs: 4096}})), "the engine has")
	for mention, options := range map[string]docker.Options{
		"runtime": {Runtime: "absent"}, "does not exist": {Mounts: []docker.Mount{{Source: data + "/absent", Target: "/data"}}},
		"absolute": {Mounts: []docker.Mount{{Source: "data", Target: "/data"}}}, "CPUs": {CPUs: 10_000},
		"no network": {Network: own[:len(own)-1]}, "the host's own": {Network: "host"},
	} {
		refused(t, Err(e.Provider().Create(ctx, providers.Spec{Options: options, Labels: labels})), mention)
	}
	Equal(t, "what those left", partsLeft(t, e), 0)
	cfg := docker.Config{Client: e, Image: testdocker.Image, SharedNetwork: own}
	refused(t, Err(Must(docker.New(cfg))(t).Create(ctx, online)), "reach each other")
}

func TestSandboxesThatRaceShareOneNetwork(t *testing.T) {
	t.Parallel()
	e, errs := testdocker.Need(t), make([]error, 3)
	needOpenNetwork(t, e)
	p := e.Provider()
	var racing sync.WaitGroup
	for i := range errs {
		racing.Go(func() {
			info, err := p.Create(t.Context(), online)
			errs[i] = err
			if err == nil {
				errs[i] = Err(p.Connect(t.Context(), info.ID))
			}
		})
	}
	racing.Wait()
	OK(t, errors.Join(errs...))
	Equal(t, "networks", len(e.Networks()), 1)
	mtu := func(name string) string {
		return Must(e.NetworkInspect(t.Context(), name, client.NetworkInspectOptions{}))(t).Network.Options["com.docker.network.driver.mtu"]
	}
	Equal(t, "the MTU", mtu(e.Network), mtu("bridge"))

	// Where the engine allows it, another process has made one of the same name.
	_, _ = e.NetworkCreate(
		t.Context(),
		e.Network,
		client.NetworkCreateOptions{Options: map[string]string{"com.docker.network.bridge.enable_icc": "false"}},
	)
	shell(t, open(t, e.Provider(), online), "true")
}

func TestWhatCannotBeHonouredIsRefused(t *testing.T) {
	create := func(engine *standIn, spec providers.Spec) error {
		return Err(newAddress(t, engine).provider(t).Create(t.Context(), spec))
	}
	for mention, all := range map[string][]docker.Options{
		"Options.User":      {{User: "0"}, {User: "root"}, {User: "00:1"}, {User: "65531"}, {User: "1000:"}},
		"Options.CPUs":      {{CPUs: -2}, {CPUs: 1e-12}, {CPUs: math.NaN()}, {CPUs: math.Inf(1)}},
		"Options.Memory":    {{Memory: 512}},
		"Options.Processes": {{Processes: 5}},
		"Options.Disk":      {{Disk: -5}, {Disk: 10}},
		"Options.Network":   {{Network: "container:other"}},
		"Options.Mounts":    {{Mounts: []docker.Mount{{Source: "/a", Target: "/x/../workspace/a"}}}, {Mounts: []docker.Mount{{Source: "/a", Target: "a"}}}, {Mounts: []docker.Mount{{Source: "a", Target: "/a"}}}, {Mounts: []docker.Mount{{Source: "/a", Target: "/var/tmp/"}}}},
		"no runtime":        {{Runtime: "run.sc"}},
	} {
		for _, options := range all {
			refused(t, create(newStandIn(), providers.Spec{Options: options}), mention)
		}
	}
	refused(
		t,
		create(newStandIn(), providers.Spec{Network: providers.Network{Allow: []string{"example.com"}}}),
		"not filtered",
	)
	refused(
		t,
		create(newStandIn(), providers.Spec{Env: map[string]string{"A": strings.Repeat("a", 200<<10)}}),
		"Env is",
	)

	for mention, weaken := range map[string]func(*standIn){
		"1.41 or later":   func(s *standIn) { s.version = "1.40" },
		"Linux is needed": func(s *standIn) { s.info.OSType = "windows" },
		"limit CPU time":  func(s *standIn) { s.info.CPUCfsQuota = false },
		"limit memory":    func(s *standIn) { s.info.MemoryLimit = false },
		"AllowSwap":       func(s *standIn) { s.info.SwapLimit = false },
		"limit processes": func(s *standIn) { s.info.PidsLimit = false },
		"overlay volumes": func(s *standIn) {
			s.info.DefaultRuntime = "safe"
			s.info.Runtimes = map[string]system.RuntimeWithStatus{"safe": {Runtime: system.Runtime{Path: "/bin/runsc", Args: []string{"--overlay2=all:memory"}}}}
		},
	} {
		engine := newStandIn()
		weaken(engine)
		refused(t, create(engine, providers.Spec{}), mention)
	}

	podman := newStandIn()
	podman.product = "Podman Engine"
	podman.info.Runtimes = map[string]system.RuntimeWithStatus{"runsc": {}}
	refused(
		t,
		create(podman, providers.Spec{Options: docker.Options{Runtime: "runsc"}}),
		"Podman ignores Options.Runtime",
	)
	refused(
		t,
		create(podman, providers.Spec{Options: docker.Options{Mounts: []docker.Mount{{Source: "/a", Target: "/a"}}}}),
		"Options.Mounts",
	)
	refused(t, create(podman, online), "reach each other")
}

func TestAnEngineWithoutRootIsAskedForNoSysctlThatItsKernelRefuses(t *testing.T) {
	for _, c := range []struct {
		security, kernel string
		want             int
	}{
		{"name=seccomp", "5.10.0-8-amd64", 1},
		{"name=rootless", "6.8.0-45-generic", 0},
		{"name=userns", "5.15.0", 0},
		{"name=rootless", "6.12.1", 1},
	} {
		engine, asked := newStandIn(), make(chan container.CreateRequest, 1)
		engine.info.SecurityOptions = []string{c.security}
		engine.info.KernelVersion = c.kernel
		engine.routes["POST /containers/create"] = func(w http.ResponseWriter, r *http.Request) {
			var request container.CreateRequest
			_ = json.NewDecoder(r.Body).Decode(&request)
			asked <- request
			reply(w, http.StatusCreated, map[string]string{"Id": strings.Repeat("a", 64)})
		}
		Must(newAddress(t, engine).provider(t).Create(t.Context(), providers.Spec{}))(t)
		Equal(t, "sysctls with "+c.security+" on "+c.kernel, len((<-asked).HostConfig.Sysctls), c.want)
	}
}

func TestSharedMemoryAndThreadsFollowTheLimits(t *testing.T) {
	t.Parallel()
	s := open(t, testdocker.Need(t).Provider(), providers.Spec{Options: docker.Options{CPUs: 0.5, Memory: 2 << 30}})
	Equal(t, "inside", shell(t, s, `nproc; python -c '
from multiprocessing.shared_memory import SharedMemory
memory = SharedMemory(create=True, size=100 << 20)
memory.buf[:] = bytes(100 << 20)
memory.unlink()'`), "1")
}

func TestAMissingImageIsPulled(t *testing.T) {
	failLate := func(message string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			reply(w, http.StatusOK, map[string]any{"status": "Downloading"})
			fmt.Fprintf(w, `{"errorDetail": {"message": %q}}`, message)
		}
	}
	for name, tc := range map[string]struct {
		pull http.HandlerFunc
		want error
	}{
		"success": {func(w http.ResponseWriter, _ *http.Request) {
			reply(w, http.StatusOK, map[string]any{"status": "Done"})
		}, nil},
		"unknown": {func(w http.ResponseWriter, _ *http.Request) {
			refuse(w, http.StatusNotFound, "manifest unknown")
		}, providers.ErrInvalid},
		"rate limit":   {failLate("toomanyrequests: slow down"), providers.ErrCapacity},
		"Docker 29's":  {failLate("unexpected status from GET request: 429 Too Many Requests"), providers.ErrCapacity},
		"full disk":    {failLate("write /x: no space left on device"), providers.ErrCapacity},
		"cut download": {failLate("unexpected EOF"), providers.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			engine := newStandIn()
			id := strings.Repeat("a", 64)
			pulled := make(chan string, 1)
			engine.routes["POST /images/create"] = func(w http.ResponseWriter, r *http.Request) {
				pulled <- r.FormValue("fromImage") + ":" + r.FormValue("tag")
				tc.pull(w, r)
			}
			engine.routes["POST /containers/create"] = func(w http.ResponseWriter, _ *http.Request) {
				if len(pulled) == 0 {
					refuse(w, http.StatusNotFound, "No such image: "+docker.DefaultImage)
					return
				}
				reply(w, http.StatusCreated, map[string]string{"Id": id})
			}
			info, err := newAddress(t, engine).provider(t).Create(t.Context(), providers.Spec{})
			Is(t, err, tc.want)
			Contains(t, <-pulled, "library/"+docker.DefaultImage)
			Equal(t, "an ID, or no effect", info.ID != "", !providers.NoEffect(err))
		})
	}
}

func TestTheEngineIsFoundAsDockersClientFindsIt(t *testing.T) {
	t.Setenv("DOCKER_HOST", newAddress(t, newStandIn()).host)
	t.Setenv("DOCKER_CONTEXT", "remote")
	Equal(
		t,
		"the identity",
		Must(Must(docker.New(docker.Config{}))(t).Identity(t.Context()))(t),
		providers.Identity{Kind: "docker", Account: "another/overlay2"},
	)
	t.Setenv("DOCKER_HOST", "")
	Mentions(t, Err(docker.New(docker.Config{})), "DOCKER_CONTEXT")
	for _, host := range []string{"ssh://host", "/var/run/docker.sock", "tcp://user:password@host"} {
		Mentions(t, Err(docker.New(docker.Config{Host: host})), "must start with")
	}
	_, err := Must(
		docker.New(docker.Config{Host: "unix:///absent/docker.sock"}),
	)(t).Inspect(t.Context(), strings.Repeat("a", 64))
	Mentions(t, err, "/absent/docker.sock")
	Equal(t, "a missing socket passes for a missing file", errors.Is(err, fs.ErrNotExist), false)
}
