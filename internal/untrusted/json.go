// Package untrusted decodes what a sandbox has sent.
package untrusted

import (
	"encoding/json"
	"fmt"
)

// Unmarshal is json.Unmarshal, but first refuses a document with over maxValues members and elements. Three bytes of
// JSON can otherwise cost hundreds in memory.
func Unmarshal(data []byte, target any, maxValues int) error {
	values := 0
	inString := false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && (c == ',' || c == '[' || c == '{'):
			values++
		}
		if values > maxValues {
			return fmt.Errorf("it has over %d values", maxValues)
		}
	}
	return json.Unmarshal(data, target)
}
