package main

import (
	"context"
	"errors"
	"slices"

	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

// networkAccess is what a flag or the config file says of an environment's network. It is empty if neither does.
type networkAccess string

var networkAccesses = []string{"closed", "open", "blocked"}

// specified reports whether the user chose. If not, the environment may be an application's that is meant to be open.
func (n networkAccess) specified() bool { return n != "" }

func (n networkAccess) network() providers.Network {
	return providers.Network{Open: n == "open", Block: n == "blocked"}
}

func (n *networkAccess) UnmarshalText(text []byte) error { return n.Set(string(text)) }

func (n *networkAccess) Set(text string) error {
	if !slices.Contains(networkAccesses, text) {
		return errors.New("network access is closed, open or blocked")
	}
	*n = networkAccess(text)
	return nil
}

func (n *networkAccess) String() string { return string(*n) }
func (n *networkAccess) Type() string   { return "string" }

func (a *app) warnOfClosedNetwork(e lifecycle.Event) {
	if e.Kind == lifecycle.EventNetworkClosed {
		a.warnf(
			`the network of sandbox %s was open and is now closed, since network_access is not "open"`,
			printable(e.ID),
		)
	}
}

// warnIfNetworkNotOpen tells the user if an open network was asked for, and the sandbox was not made with one.
func (a *app) warnIfNetworkNotOpen(ctx context.Context, m *lifecycle.Manager, lease *lifecycle.Lease) {
	cfg, _ := a.environmentConfig(lease.Environment())
	if !cfg.NetworkAccess.network().Open {
		return
	}
	status, _ := m.Status(ctx, lease.Key()) // after an error there is no sandbox, and so no warning
	if current, ok := status.Current(); ok && !current.MayHaveOpenNetwork {
		a.warnf("this sandbox keeps the network that it has; to open it: sandbind move --to %s --network-access open",
			printable(lease.Environment()))
	}
}
