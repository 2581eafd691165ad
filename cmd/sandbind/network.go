package main

import (
	"errors"
	"slices"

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
