package local_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/test/testproviders"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/local"
)

var (
	open    = providers.Spec{Network: providers.Network{Open: true}}
	blocked = providers.Spec{Network: providers.Network{Block: true}}
)

// hostPort returns a port of the host's loopback on which the test listens.
func hostPort(t *testing.T) int {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { OK(t, listener.Close()) })
	return listener.Addr().(*net.TCPAddr).Port
}

func reaches(t *testing.T, s providers.Sandbox, port int) bool {
	NeedProgram(t, "bash")
	_, code := shell(t, s, fmt.Sprintf("bash -c ': </dev/tcp/127.0.0.1/%d'", port))
	return code == 0
}

func ability[T any](t *testing.T, s providers.Sandbox) (found T) {
	t.Helper()
	if !s.As(&found) {
		t.Fatalf("the sandbox lacks the ability %T", &found)
	}
	return found
}

func serve(t *testing.T, s providers.Sandbox, port int) error {
	server := providers.Command{Shell: fmt.Sprint("exec python3 -m http.server -b 127.0.0.1 ", port)}
	return ability[providers.Detacher](t, s).Detach(t.Context(), server)
}

func TestNetworkRulesAreHonouredOrRefused(t *testing.T) {
	NeedBubblewrap(t)
	ctx, dir, port := t.Context(), t.TempDir(), hostPort(t)
	p := newProvider(t, dir)
	byDefault := newSandbox(t, p, providers.Spec{})
	offline := newSandbox(t, p, blocked)
	Equal(t, "reaches the host by default", reaches(t, byDefault, port), false)
	Equal(t, "reaches the host when blocked", reaches(t, offline, port), false)
	Equal(t, "reaches the host when open", reaches(t, newSandbox(t, p, open), port), true)
	filtered := providers.Spec{Network: providers.Network{Allow: []string{"example.com"}}}
	Is(t, Err(p.Create(ctx, filtered)), providers.ErrInvalid)

	unconfined := Must(local.New(ctx, local.Config{Dir: dir, Unconfined: true}))(t)
	Is(t, Err(unconfined.Create(ctx, blocked)), providers.ErrInvalid)
	Is(t, Err(unconfined.Connect(ctx, offline.ID())), providers.ErrInvalid)
	Must(unconfined.Connect(ctx, byDefault.ID()))(t)
	trusted := newSandbox(t, unconfined, providers.Spec{})
	Equal(t, "reaches the host when unconfined", reaches(t, trusted, port), true)
	Equal(t, "can be closed when unconfined", trusted.As(new(providers.NetworkCloser)), false)
	Equal(t, "reaches the host once it is confined", reaches(t, Must(p.Connect(ctx, trusted.ID()))(t), port), false)
}

func TestASandboxsCommandsShareALoopbackOfTheirOwn(t *testing.T) {
	NeedBubblewrap(t)
	NeedProgram(t, "python3")
	dir := t.TempDir()
	p := testproviders.Local(t, dir, false)
	s := newSandbox(t, p, providers.Spec{})
	neighbour := newSandbox(t, p, providers.Spec{})
	const identity = "id -u; id -g; grep -E '^Cap(Eff|Prm)' /proc/self/status; ls /proc/self/fd"
	alone, _ := shell(t, s, identity)

	ports := []int{8001, 8002, 8003}
	var starting sync.WaitGroup
	for _, port := range ports {
		handle := Must(newProvider(t, dir).Connect(t.Context(), s.ID()))(t)
		starting.Go(func() {
			if err := serve(t, handle, port); err != nil {
				t.Error(err)
			}
		})
	}
	starting.Wait()
	for _, port := range ports {
		Eventually(t, fmt.Sprint("the server on port ", port), func() bool { return reaches(t, s, port) })
		Equal(t, "another sandbox reaches it", reaches(t, neighbour, port), false)
	}
	Equal(t, "reaches the host", reaches(t, s, hostPort(t)), false)
	joined, _ := shell(t, s, identity)
	Equal(t, "what a command has that joins others", joined, alone)
}

func TestAnOpenNetworkIsClosedForGood(t *testing.T) {
	NeedBubblewrap(t)
	NeedProgram(t, "python3")
	ctx, dir := t.Context(), t.TempDir()
	p := testproviders.Local(t, dir, false)
	// This is all that release 0.2 stored of a sandbox with the zero Spec.
	const id = "local-0123456789abcdef0123"
	OK(t, os.MkdirAll(filepath.Join(dir, id, "workspace"), 0o700))
	OK(t, os.WriteFile(filepath.Join(dir, id, "sandbox.json"), []byte("{}"), 0o600))
	s := Must(p.Connect(ctx, id))(t)
	elsewhere := Must(newProvider(t, dir).Connect(ctx, id))(t)
	host, served := hostPort(t), testproviders.FreePort(t)
	onHost := func() bool {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", served))
		return err == nil && conn.Close() == nil
	}
	shell(t, s, "echo kept >file")
	OK(t, serve(t, s, served))
	Eventually(t, "its server on the host's network", onHost)

	OK(t, ability[providers.NetworkCloser](t, s).CloseNetwork(ctx))
	Equal(t, "its server is still on the host's network", onHost(), false)
	Equal(t, "reaches the host through an older handle", reaches(t, elsewhere, host), false)

	OK(t, serve(t, s, served))
	Eventually(t, "its server on its own network", func() bool { return reaches(t, s, served) })
	OK(t, ability[providers.NetworkCloser](t, elsewhere).CloseNetwork(ctx))
	OK(t, Must(ability[providers.PortDialer](t, elsewhere).DialPort(ctx, served))(t).Close())

	OK(t, p.Suspend(ctx, id))
	s = Must(p.Connect(ctx, id))(t)
	Equal(t, "reaches the host after a wake", reaches(t, s, host), false)
	out, _ := shell(t, s, "cat file")
	Equal(t, "the file", out, "kept\n")
}

func TestClosingANetworkWakesNothing(t *testing.T) {
	NeedBubblewrap(t)
	p := newProvider(t, t.TempDir())
	s := newSandbox(t, p, open)
	OK(t, p.Suspend(t.Context(), s.ID()))
	Is(t, ability[providers.NetworkCloser](t, s).CloseNetwork(t.Context()), providers.ErrNotRunning)
	Equal(t, "the state", Must(p.Inspect(t.Context(), s.ID()))(t).State, providers.Suspended)
}
