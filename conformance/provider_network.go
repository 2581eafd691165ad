package conformance

import (
	"cmp"

	"github.com/sandbind/sandbind/providers"
)

var networkCases = []testCase[*providerCheck]{{
	name:  "NoNetworkByDefault",
	rule:  "With the zero Network a sandbox has no route out, and closing its network succeeds.",
	why:   "Strangers' code would reach the host, its private networks and its cloud's metadata.",
	needs: ClosesNetwork | Shell,
	run: func(c *providerCheck) {
		b := c.boxOn(providers.Network{})
		c.equal("its way out", execResult{}, c.wayOut(b))
		c.ok("CloseNetwork", b.closeNetwork())
	},
}, {
	name:  "CloseNetwork",
	rule:  "CloseNetwork takes every route from an open sandbox for good, keeps its files, and may be repeated.",
	why:   "A sandbox that was made open holds a user's files, so it is closed in place.",
	needs: ClosesNetwork | Shell,
	run: func(c *providerCheck) {
		b := c.boxOn(providers.Network{Open: true})
		b.write("file", "kept")
		other := b
		other.Sandbox = c.connect(c.Second, b.ID())
		c.ok("CloseNetwork", b.closeNetwork())
		c.equal("its way out, through another handle", execResult{}, c.wayOut(other))
		c.ok("a second CloseNetwork", other.closeNetwork())
		if c.harness.Abilities&Suspend != 0 {
			c.ok("Suspend", c.Provider.Suspend(c.ctx, b.ID()))
			b.Sandbox = c.connect(c.Provider, b.ID())
			c.equal("its way out after a wake", execResult{}, c.wayOut(b))
		}
		c.equal("the file", "kept", b.read("file"))
	},
}}

func (c *providerCheck) boxOn(network providers.Network) box {
	spec := c.spec()
	spec.Network = network
	return c.boxFrom(spec)
}

// wayOut prints nothing in a sandbox that has no network. Loopback has no route in that table.
func (c *providerCheck) wayOut(b box) execResult {
	return b.shell(cmp.Or(c.FindWayOut, "tail -n +2 /proc/net/route"))
}

func (b box) closeNetwork() error {
	var closer providers.NetworkCloser
	if !b.As(&closer) {
		b.failf("the sandbox is no NetworkCloser")
	}
	return closer.CloseNetwork(b.ctx)
}
