package docker_test

import (
	"testing"

	"github.com/moby/moby/client"

	"github.com/sandbind/sandbind/internal/test/testdocker"
	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/providers"
	"github.com/sandbind/sandbind/providers/docker"
)

var online = providers.Spec{Network: providers.Network{Open: true}}

// hasWayOut reports whether a sandbox has a route, or the engine's name server, which asks the host's for it.
func hasWayOut(t *testing.T, s providers.Sandbox) bool {
	t.Helper()
	return shell(t, s, "tail -q -n +2 /proc/net/route /proc/net/udp; grep eth /proc/net/dev; true") != ""
}

func closeNetwork(t *testing.T, s providers.Sandbox) error {
	t.Helper()
	var closer providers.NetworkCloser
	if !s.As(&closer) {
		t.Fatal("the sandbox is no NetworkCloser")
	}
	return closer.CloseNetwork(t.Context())
}

func TestThereIsNoNetworkUnlessOneIsAskedFor(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	p := e.Provider()
	Equal(t, "a way out by default", hasWayOut(t, open(t, p, providers.Spec{})), false)
	Equal(t, "networks made for that", len(e.Networks()), 0)
	if e.IsPodman() {
		refused(t, Err(p.Create(t.Context(), online)), "reach each other")
	} else {
		Equal(t, "a way out when open", hasWayOut(t, open(t, p, online)), true)
	}

	own := e.Network + "-own"
	Must(e.NetworkCreate(t.Context(), own, client.NetworkCreateOptions{Internal: true}))(t)
	spec := providers.Spec{Options: docker.Options{Network: own}}
	named := open(t, p, spec)
	OK(t, closeNetwork(t, named))
	Equal(t, "a way out on a named network, after a close", hasWayOut(t, named), true)
	spec.Network.Block = true
	Equal(t, "a way out on a named network, when blocked", hasWayOut(t, open(t, p, spec)), false)
}

func TestAnOpenNetworkIsClosedForGood(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	needOpenNetwork(t, e)
	ctx, p := t.Context(), e.Provider()
	s := open(t, p, online)
	elsewhere := Must(e.Provider().Connect(ctx, s.ID()))(t)
	shell(t, s, "echo kept >file; echo too >/var/tmp/file")
	OK(t, p.Suspend(ctx, s.ID()))
	Is(t, closeNetwork(t, s), providers.ErrNotRunning)
	Must(p.Connect(ctx, s.ID()))(t)

	OK(t, closeNetwork(t, s))
	Equal(t, "a way out", hasWayOut(t, s), false)
	startServer(t, s)
	OK(t, closeNetwork(t, elsewhere))
	Equal(t, "servers after a second close", shell(t, s, "pgrep -c python"), "1")

	OK(t, p.Suspend(ctx, s.ID()))
	Must(e.NetworkRemove(ctx, e.Network, client.NetworkRemoveOptions{}))(t)
	s = Must(p.Connect(ctx, s.ID()))(t)
	Equal(t, "a way out after a wake", hasWayOut(t, s), false)
	Equal(t, "the files", shell(t, s, "cat file /var/tmp/file"), "kept\ntoo")
}

func TestAContainerThatIsMadeAgainHasTheNetworkThatItHad(t *testing.T) {
	t.Parallel()
	e := testdocker.Need(t)
	needOpenNetwork(t, e)
	ctx, p := t.Context(), e.Provider()
	id := open(t, p, online).ID()
	OK(t, p.Suspend(ctx, id))
	Must(e.NetworkRemove(ctx, e.Network, client.NetworkRemoveOptions{}))(t)
	Equal(t, "a way out after a prune of networks", hasWayOut(t, Must(p.Connect(ctx, id))(t)), true)

	removeContainer(t, e, id)
	s := Must(p.Connect(ctx, id))(t)
	Equal(t, "a way out after a prune of containers", hasWayOut(t, s), true)
	OK(t, closeNetwork(t, s))
	removeContainer(t, e, id)
	Equal(t, "a way out once it was closed", hasWayOut(t, Must(p.Connect(ctx, id))(t)), false)
}
