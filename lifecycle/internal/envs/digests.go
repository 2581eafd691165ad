package envs

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/providers"
)

// These digests are words, and not hashes. They are part of the stored format.
const (
	defaultNetwork = "default"
	openNetwork    = "open"
	defaultOptions = "default"
)

// StoredSpec returns what a record says of a sandbox that is made in the environment now.
func (env *Env) StoredSpec() binding.Spec {
	return binding.Spec{
		Template:   env.Spec.Template,
		Generation: env.Generation,
		Network:    env.networkDigest,
		Options:    env.optionsDigest,
	}
}

// Outdated reports whether a sandbox was made under earlier settings. If the generations differ, they alone decide.
func (env *Env) Outdated(made binding.Spec) bool {
	if made.Generation != env.Generation {
		return made.Generation < env.Generation
	}
	return made.Template != env.Spec.Template || env.hasOtherNetwork(made) || env.hasOtherOptions(made)
}

// hasOtherNetwork is false if the sandbox's network is not on record, or if the environment has no rules. An open
// sandbox is then closed in place.
func (env *Env) hasOtherNetwork(made binding.Spec) bool {
	canCompare := made.Network != "" && env.networkDigest != defaultNetwork
	return canCompare && made.Network != env.networkDigest
}

// hasOtherOptions is false if the sandbox's options are not on record, or if the environment's may be missing.
func (env *Env) hasOtherOptions(made binding.Spec) bool {
	mayBeMissing := env.PartialSpec && env.optionsDigest == defaultOptions
	return made.Options != "" && !mayBeMissing && made.Options != env.optionsDigest
}

// MayBeOpen reports whether a sandbox's network is open, or is not on record.
func MayBeOpen(made binding.Spec) bool { return made.Network == openNetwork || made.Network == "" }

var blockedNetwork = digestNetwork(providers.Network{Block: true})

// IsBlocked reports whether a sandbox was made with no network at all.
func IsBlocked(made binding.Spec) bool { return made.Network == blockedNetwork }

// MustClose reports whether a sandbox may have an open network that the environment does not ask for.
func (env *Env) MustClose(made binding.Spec) bool {
	return !env.PartialSpec && env.networkDigest != openNetwork && MayBeOpen(made)
}

// ClosedDigest is what a record says of a sandbox's network once that has been closed.
func (env *Env) ClosedDigest() string {
	if len(env.Spec.Network.Allow) > 0 {
		return defaultNetwork
	}
	return env.networkDigest
}

func digestNetwork(n providers.Network) string {
	switch {
	case n.Open:
		return openNetwork
	case !n.Block && len(n.Allow) == 0:
		return defaultNetwork
	}
	allowed := slices.Compact(slices.Sorted(slices.Values(n.Allow)))
	return shortHash(fmt.Appendf(nil, "%t %q", n.Block, allowed))
}

// digestOptions leaves out the fields that are not set, so that a release which adds one outdates no sandbox.
// Options that are not a JSON object count as none, so a change to them needs a new Generation.
func digestOptions(options any) string {
	var fields map[string]any
	encoded, _ := json.Marshal(options)
	_ = json.Unmarshal(encoded, &fields)
	maps.DeleteFunc(fields, func(_ string, value any) bool { return isUnset(value) })
	if len(fields) == 0 {
		return defaultOptions
	}
	encoded, _ = json.Marshal(fields)
	return shortHash(encoded)
}

func isUnset(value any) bool {
	if list, ok := value.([]any); ok {
		return len(list) == 0
	}
	return value == nil || reflect.ValueOf(value).IsZero()
}

func shortHash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}
