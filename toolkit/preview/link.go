package preview

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/providers"
)

// These names, the host names and the tokens are part of the stored format, since users keep links.
const (
	tokenParameter = "sandbind-preview"
	cookieName     = "__Host-sandbind-preview"
)

// providersPorts are E2B's daemon and its interpreter, and those of Daytona's daemon. Most give a shell. A link
// outlives a move, so none is served on any provider.
var providersPorts = []int{49983, 49999, 2280, 22220, 22222, 33333}

// grant is what a link or a cookie allows.
type grant struct {
	Tenant  string `json:"t"`
	Session string `json:"s"`
	Port    int    `json:"p"`
	Expires int64  `json:"e"`
	// Identity is the session's. A link of release 0.2 has none.
	Identity string `json:"i,omitempty"`
	// Active, in a cookie, is when the user last navigated, in milliseconds. So every replica knows it, with
	// no write to the store.
	Active int64 `json:"a,omitempty"`
}

func (g grant) key() binding.Key { return binding.Key{Tenant: g.Tenant, Session: g.Session} }

// label is the first part of the preview's host name.
func (g grant) label() string { return fmt.Sprint(g.Port, "-", g.key().Hash()) }

// Link returns the address of a session's port, which works until validFor has passed or the session is
// destroyed, whatever becomes of the sandbox meanwhile. Whoever has it can use that port, and can read the
// session's key in it. Any path may be put before its query. It calls the store, and never the provider.
func (h *Handler) Link(key binding.Key, port int, validFor time.Duration) (string, error) {
	switch err := key.Validate(); {
	case err != nil:
		return "", fmt.Errorf("preview: %w", err)
	case providerkit.CheckPort(port) != nil || slices.Contains(providersPorts, port):
		return "", fmt.Errorf(
			"preview: %w: %d is not a port, or is one of the providers' own: %v",
			providers.ErrInvalid,
			port,
			providersPorts,
		)
	case validFor <= 0:
		return "", fmt.Errorf("preview: %w: a link must be valid for some time", providers.ErrInvalid)
	}
	identity, err := h.m.Identify(context.Background(), key) // the manager gives it a deadline
	if err != nil {
		return "", fmt.Errorf("preview: %w", err)
	}
	g := grant{
		Tenant:   key.Tenant,
		Session:  key.Session,
		Identity: identity,
		Port:     port,
		Expires:  time.Now().Add(validFor).Unix() + 1,
	}
	token := h.sign(tokenParameter, g)
	return fmt.Sprintf("%s://%s.%s/?%s=%s", h.base.Scheme, g.label(), h.base.Host, tokenParameter, token), nil
}

var encoding = base64.RawURLEncoding

// mac covers the domain, so that deployments may share a key, and the use, so that a cookie is no link.
func (h *Handler) mac(key []byte, use, payload string) string {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s\n%s\n%s", use, h.base.Hostname(), payload)
	return encoding.EncodeToString(mac.Sum(nil))
}

func (h *Handler) sign(use string, g grant) string {
	text, _ := json.Marshal(g) // it has only text and numbers
	payload := encoding.EncodeToString(text)
	return payload + "." + h.mac(h.cfg.Keys[0], use, payload)
}

func (h *Handler) verify(use, token, label string) (g grant, _ *page) {
	payload, mac, _ := strings.Cut(token, ".")
	if !slices.ContainsFunc(h.cfg.Keys, func(key []byte) bool {
		return hmac.Equal([]byte(mac), []byte(h.mac(key, use, payload)))
	}) {
		return g, pageBadLink
	}
	text, err := encoding.DecodeString(payload)
	switch {
	case err != nil || json.Unmarshal(text, &g) != nil || g.label() != label:
		return g, pageBadLink
	case time.Now().Unix() >= g.Expires:
		return g, pageExpired
	}
	return g, nil
}

// cookie is the only kind that Chromium keeps in another site's frame. It outlasts its grant, so that the page
// can say that the link has expired.
func (h *Handler) cookie(g grant) *http.Cookie {
	return &http.Cookie{
		Name: cookieName, Value: h.sign(cookieName, g), Path: "/", Expires: time.Unix(g.Expires, 0).AddDate(0, 0, 7),
		Secure: true, HttpOnly: true, SameSite: http.SameSiteNoneMode, Partitioned: true,
	}
}

var labelPattern = regexp.MustCompile(`^\d{1,5}-[0-9a-f]{32}$`)

// labelOf ignores the host's port, which may differ behind a load balancer.
func (h *Handler) labelOf(host string) (label string, ours bool) {
	label, domain, _ := strings.Cut(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	return label, domain == h.base.Hostname() && labelPattern.MatchString(label)
}

// authorize returns what a request may reach, or else the page that refuses it.
func (h *Handler) authorize(r *http.Request) (g grant, byLink bool, refusal *page) {
	label, ours := h.labelOf(r.Host)
	switch {
	case !ours:
		return g, false, pageUnknownHost
		// it would see each link that is opened here, and answer in our pages' stead
	case r.Header.Get("Service-Worker") != "":
		return g, false, pageForbidden
	case strings.Contains(r.URL.RawQuery, tokenParameter) && r.URL.Query().Has(tokenParameter):
		g, refusal = h.verify(tokenParameter, r.URL.Query().Get(tokenParameter), label)
		return g, true, refusal
	}
	refusal = pageNoLink
	for _, cookie := range r.CookiesNamed(cookieName) {
		if g, refusal = h.verify(cookieName, cookie.Value, label); refusal == nil {
			break
		}
	}
	if refusal == nil && !h.mayUseCookie(r, g) {
		refusal = pageForbidden
	}
	return g, false, refusal
}

// mayUseCookie keeps other pages, and above all other sessions' previews, from acting with the browser's cookie.
// They can only send the user to a page, or frame it.
func (h *Handler) mayUseCookie(r *http.Request, g grant) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	origin := r.Header.Get("Origin")
	harmless := site == "" || site == "none" || isNavigation(r)
	if site == "same-origin" || (origin == "" && harmless) {
		return true
	}
	if origin == "" {
		origin = r.Referer()
	}
	from, err := url.Parse(origin)
	if err != nil {
		return false
	}
	label, ours := h.labelOf(from.Host)
	return ours && strings.HasSuffix(label, "-"+g.key().Hash())
}

// withoutToken leaves the rest of the query as it was written.
func withoutToken(r *http.Request) *http.Request {
	r = r.Clone(r.Context())
	r.URL.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(r.URL.RawQuery, "&"), func(pair string) bool {
		return strings.HasPrefix(pair, tokenParameter+"=")
	}), "&")
	return r
}
