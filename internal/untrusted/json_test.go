package untrusted_test

import (
	"strings"
	"testing"

	. "github.com/sandbind/sandbind/internal/test/testkit"
	"github.com/sandbind/sandbind/internal/untrusted"
)

func TestOnlyValuesCountAgainstTheLimit(t *testing.T) {
	var texts []string
	OK(t, untrusted.Unmarshal([]byte(`["a,{[\",,,", "\\", ""]`), &texts, 3))
	Equal(t, "the texts", strings.Join(texts, "|"), `a,{[",,,|\|`)
	Mentions(t, untrusted.Unmarshal([]byte(`["\\", "", "", ""]`), &texts, 3), "over 3 values")
}
