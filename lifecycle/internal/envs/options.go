package envs

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"reflect"
)

// defaultOptions is the digest of options that set nothing. It is part of the stored format.
const defaultOptions = "default"

// OptionsDigest stands for the environment's provider options on a record.
func (env *Env) OptionsDigest() string { return env.options }

// optionsDigest leaves out the fields that are not set, so that a release which adds one outdates no sandbox.
// What JSON cannot hold as an object is left to the Generation.
func optionsDigest(options any) string {
	var fields map[string]any
	encoded, _ := json.Marshal(options)
	_ = json.Unmarshal(encoded, &fields)
	maps.DeleteFunc(fields, func(_ string, value any) bool {
		list, isList := value.([]any)
		return value == nil || reflect.ValueOf(value).IsZero() || isList && len(list) == 0
	})
	if len(fields) == 0 {
		return defaultOptions
	}
	encoded, _ = json.Marshal(fields)
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:8])
}
