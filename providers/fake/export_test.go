package fake

import "github.com/sandbind/sandbind/providers"

// OpenNetwork gives a sandbox a direct network behind its owner's back, as if it had been made with one. It does
// nothing if there is no such sandbox.
func (c *Cloud) OpenNetwork(id string) {
	c.tamper(id, func(m *machine) { m.spec.Network = providers.Network{Open: true} })
}
