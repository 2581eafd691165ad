package gateway

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// maxValues bounds the values of one secret that are masked, since each request may bring a new one.
const maxValues = 8

// secretKey names one of a tenant's secrets.
type secretKey struct{ tenant, name string }

// validValue is what a header can hold and a masker can find. Anything shorter would be found in ordinary data.
var validValue = regexp.MustCompile(`^[ -~]{8,}$`)

// addSecrets puts the values in place of the placeholders in a request's headers. It returns what must mask the
// answer, which is nil for a host that gets no secret. Any request's answer may echo what an earlier one has sent.
func (x *exchange) addSecrets(r *http.Request) (*masker, error) {
	secrets := x.policy.secretsFor(x.target)
	if len(secrets) == 0 {
		return nil, nil
	}
	if x.isHTTP10 { // A masked answer has no length, so one that is cut would seem whole.
		return nil, refusef("the client for %v must speak HTTP/1.1", x.target)
	}
	if upgrade := r.Header.Get("Upgrade"); upgrade != "" && !strings.EqualFold(upgrade, "websocket") {
		r.Header.Del("Upgrade")
		r.Header.Del("Connection")
	}
	// With these, an answer could hold a value in a form that cannot be masked.
	for _, name := range []string{"Range", "If-Range", "Te", "Sec-Websocket-Extensions"} {
		r.Header.Del(name)
	}
	r.Header.Set("Accept-Encoding", "gzip")
	if r.Method == http.MethodHead { // Its length must be that of what a GET would give the sandbox.
		r.Header.Set("Accept-Encoding", "identity")
	}

	m := &masker{}
	given := r.Header.Get("Authorization")
	for _, s := range secrets {
		value, err := x.readSecret(r.Context(), s)
		if err != nil {
			return nil, err
		}
		for _, known := range x.gateway.remember(secretKey{x.key.Tenant, s.Name}, value) {
			m.addValue(known, s.placeholder())
		}
		if err := x.addSecret(r, s, value); err != nil {
			return nil, err
		}
	}
	if sent := r.Header.Get("Authorization"); sent != given {
		_, original, _ := strings.Cut(given, " ")
		if _, encoded, isBasic := cutBasic(sent); isBasic {
			m.add(encoded, original)
		}
	}
	return m, nil
}

func (x *exchange) readSecret(ctx context.Context, s secret) (string, error) {
	value, err := s.Value(ctx)
	value = strings.TrimSpace(value) // One that is read from a file ends in a newline.
	if err == nil && !validValue.MatchString(value) {
		err = errors.New("it must be 8 or more printable ASCII characters, so that it can be masked")
	}
	if err != nil {
		x.warn("the secret "+s.Name+" cannot be used", err)
		return "", failf("the secret %s is not available", s.Name)
	}
	return value, nil
}

// remember returns a secret's latest values. An old one may still be valid, and a server may still echo it.
func (g *Gateway) remember(key secretKey, value string) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	known, _ := g.values.Get(key)
	others := slices.DeleteFunc(slices.Clone(known), func(other string) bool { return other == value })
	known = append(others[max(0, len(others)-maxValues+1):], value)
	g.values.Put(key, known)
	return known
}

func (x *exchange) addSecret(r *http.Request, s secret, value string) error {
	if isUsed := substitute(r.Header, s.placeholder(), value); !isUsed {
		return nil
	}
	if !slices.ContainsFunc(s.rules, func(each rule) bool { return each.matches(x.target) && each.permits(r) }) {
		return refusef("the secret %s is not for that method or path on %s", s.Name, x.target.host)
	}
	if r.URL.Scheme != "https" && !x.policy.isPrivate(x.target) {
		return refusef("the secret %s is sent only over HTTPS", s.Name)
	}
	x.secrets = append(x.secrets, s.Name)
	return nil
}

// substitute reports whether any header had the placeholder.
func substitute(header http.Header, placeholder, value string) (isUsed bool) {
	for name, values := range header {
		for i, text := range values {
			replaced := strings.ReplaceAll(text, placeholder, value)
			if decoded, _, isBasic := cutBasic(text); isBasic && name == "Authorization" {
				if strings.Contains(decoded, placeholder) {
					replaced = "Basic " + base64.StdEncoding.EncodeToString(
						[]byte(strings.ReplaceAll(decoded, placeholder, value)),
					)
				}
			}
			isUsed = isUsed || replaced != text
			values[i] = replaced
		}
	}
	return isUsed
}

func cutBasic(header string) (decoded, encoded string, ok bool) {
	scheme, encoded, _ := strings.Cut(header, " ")
	credentials, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded))
	return string(credentials), encoded, err == nil && strings.EqualFold(scheme, "Basic")
}
