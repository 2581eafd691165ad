package main

import (
	"context"
	"errors"
	"fmt"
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

func (a *app) tellOfClosedNetwork(e lifecycle.Event) {
	if e.Kind == lifecycle.EventNetworkClosed {
		fmt.Fprintf(a.stderr, "sandbind: the network of sandbox %s was open and is now closed, since network_access is not \"open\"\n", printable(e.ID))
	}
}

// tellIfNotOpen speaks up when an open network was asked for, and the sandbox was not made with one.
func (a *app) tellIfNotOpen(ctx context.Context, m *lifecycle.Manager, lease *lifecycle.Lease) {
	if settings, _ := a.settingsOf(lease.Environment()); !settings.NetworkAccess.network().Open {
		return
	}
	status, _ := m.Status(ctx, lease.Key()) // this is only advice
	if current, _ := status.Current(); current.Network != "" && current.Network != "open" {
		fmt.Fprintf(a.stderr, "sandbind: this sandbox keeps the network that it has; to open it: sandbind move --to %s --network-access open\n",
			printable(lease.Environment()))
	}
}
