package redact_test

import (
	"strings"
	"testing"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/redact"
	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestText(t *testing.T) {
	for text, want := range map[string]string{
		"key s3cret refused, code 1":               "key [redacted] refused, code 1",
		"PUT https://bob:pw@bucket/x?sig=y failed": "PUT https://bucket/x failed",
		"see http://bob:p%zz@host":                 "see [url]",
		"two\r\nlines \x1b[2J":                     "two lines [2J",
		"x" + strings.Repeat("é", 300):             "x" + strings.Repeat("é", 255),
	} {
		Equal(t, "the text", redact.Text(text, "s3cret", "1"), want)
	}
	Equal(t, "the longest text", redact.MaxLength, binding.MaxText)
}
