package guest

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"

	"github.com/sandbind/sandbind/internal/guest/wire"
	"github.com/sandbind/sandbind/providers"
)

// A process's reference, as users see it, is its name, a digest of the sandbox's ID, and its run.
var refPattern = regexp.MustCompile(`^(.+)@([0-9a-f]{8})([0-9a-f]{8})$`)

func sandboxDigest(s providers.Sandbox) string {
	sum := sha256.Sum256([]byte(s.ID()))
	return hex.EncodeToString(sum[:4])
}

// FormatRef returns a process's reference, or "" if it has no run or is not valid.
func FormatRef(s providers.Sandbox, ref wire.Ref) string {
	text := ref.Name + "@" + sandboxDigest(s) + ref.Run
	if !wire.IsName(ref.Name) || !refPattern.MatchString(text) {
		return ""
	}
	return text
}

// ParseRef takes a name or a reference. isElsewhere means that it is another sandbox's.
func ParseRef(s providers.Sandbox, text string) (ref wire.Ref, isElsewhere bool) {
	parts := refPattern.FindStringSubmatch(text)
	if parts == nil {
		return wire.Ref{Name: text}, false
	}
	return wire.Ref{Name: parts[1], Run: parts[3]}, parts[2] != sandboxDigest(s)
}
