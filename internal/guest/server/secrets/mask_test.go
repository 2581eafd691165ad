//go:build linux

package secrets

import (
	"math/rand/v2"
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestASecretIsMaskedHoweverItsStreamIsCut(t *testing.T) {
	var known Known
	known.Learn(
		map[string]string{"A": "abcabcabd", "B": "token-123", "LONG": "token-123456", "N": "short", "DIR": "/dev/null"},
	)
	parts := map[string]string{
		"abcabcabd ": "[secret A] ", "token-123 ": "[secret B] ", "token-123456": "[secret LONG]",
		"abc": "abc", "token-": "token-", "short": "short", "/dev/null": "/dev/null",
	}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var printed, want, got strings.Builder
		for part, masked := range parts {
			printed.WriteString(part)
			want.WriteString(masked)
		}
		filter := Filter{Known: &known, Take: func(data []byte) { got.Write(data) }}
		for left := []byte(printed.String()); len(left) > 0; {
			n := 1 + random.IntN(min(len(left), 20))
			filter.Write(left[:n:n])
			left = left[n:]
		}
		filter.Flush()
		Equal(t, "the stream", got.String(), want.String())
	}
}
