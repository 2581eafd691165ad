package toolkit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
)

// Additions is what one session's kit has beyond another's.
type Additions struct {
	// Python and Shell are added to those tools' descriptions.
	Python, Shell string
	// Network, if set, is what both say of the network, in place of what a sandbox seems to have.
	Network string
	// Either is added once, to the first built-in tool that the kit offers.
	Either string
	Custom []CustomTool
	// Key, if set, is what observers are told of a call that has no lease.
	Key binding.Key
}

// With returns a kit like k with some additions. The two run a lease's calls in one order.
func (k *Kit) With(all ...Additions) (*Kit, error) {
	added := *k
	added.tools = slices.Clone(k.tools)
	added.additions = slices.Concat(k.additions, all)
	for _, additions := range all {
		added.key = cmp.Or(additions.Key, added.key)
		if err := added.addCustom(additions.Custom); err != nil {
			return nil, err
		}
	}
	return &added, nil
}

func (k *Kit) addCustom(all []CustomTool) error {
	for _, custom := range all {
		t, err := custom.asTool(slices.Concat(builtInTools, k.tools))
		if err != nil {
			return fmt.Errorf("toolkit: %w: the custom tool %.80q: %w", providers.ErrInvalid, custom.Name, err)
		}
		k.tools = append(k.tools, t)
	}
	return nil
}

// describe returns a tool's description with the additions.
func (k *Kit) describe(t tool) string {
	description := t.describe(k)
	var either string
	for _, additions := range k.additions {
		if t.name == Python && additions.Python != "" {
			description += " " + additions.Python
		}
		if t.name == Shell && additions.Shell != "" {
			description += " " + additions.Shell
		}
		if additions.Either != "" {
			either += "\n\n" + additions.Either
		}
	}
	if t.name == k.tools[0].name && t.custom == nil {
		description += either
	}
	return description
}

func (k *Kit) aboutNetwork() string {
	for _, additions := range k.additions {
		if additions.Network != "" {
			return " " + additions.Network
		}
	}
	return k.found.aboutNetwork()
}

// NeedsSandbox reports whether a call of that tool needs a lease. If not, [Kit.Call] takes a nil one.
func (k *Kit) NeedsSandbox(name string) bool {
	t, ok := find(k.tools, canonicalName(name))
	return ok && (t.custom == nil || !t.custom.NoSandbox)
}
