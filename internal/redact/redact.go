// Package redact makes text from elsewhere fit for a record, a log or an error.
package redact

import (
	"net/url"
	"regexp"
	"strings"
	"unicode"
)

// MaxLength is the longest text that a field of a record holds, in bytes.
const MaxLength = 512

// shortestSecret keeps values such as "1" or "yes" from being taken for secrets.
const shortestSecret = 4

var urlPattern = regexp.MustCompile(`[a-zA-Z][a-zA-Z0-9+.-]*://[^\s"']+`)

// Text returns text as one line of valid UTF-8, of at most [MaxLength] bytes, without the given
// secrets and without the credentials or queries of its URLs.
func Text(text string, secrets ...string) string {
	for _, secret := range secrets {
		if len(secret) >= shortestSecret {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	text = urlPattern.ReplaceAllStringFunc(text, func(match string) string {
		u, err := url.Parse(match)
		if err != nil {
			return "[url]"
		}
		return URL(u)
	})
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || unicode.IsControl(r) })
	text = strings.Join(words, " ")
	return strings.ToValidUTF8(text[:min(len(text), MaxLength)], "")
}

// URL returns only the scheme, host and path of u.
func URL(u *url.URL) string { return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String() }
