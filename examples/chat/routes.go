package main

import (
	"cmp"
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"

	"github.com/sandbind/sandbind"
)

//go:embed web
var web embed.FS

// authenticate is where your authentication goes. The tenant must come from the signed-in user, never from
// what the request claims: it is all that keeps one user out of another's conversations.
func authenticate(*http.Request) (tenant string, err error) { return "demo-user", nil }

// handler answers a request about a conversation. The key has no session if the path has no ID.
type handler func(http.ResponseWriter, *http.Request, sandbind.Key) error

// ServeHTTP authenticates the request, calls h, and turns its error into an answer.
func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	tenant, err := authenticate(r)
	if err != nil {
		http.Error(w, "Sign in first.", http.StatusUnauthorized)
		return
	}
	key := sandbind.Key{Tenant: tenant, Session: r.PathValue("id")}
	err = errBadRequest
	if key.Session == "" || key.Validate() == nil {
		err = h(w, r, key)
	}
	if err != nil {
		p := explain(err)
		http.Error(w, p.text, cmp.Or(p.status, http.StatusBadRequest))
	}
}

func (c *chat) handler(port string) http.Handler {
	mux := http.NewServeMux()
	pages, _ := fs.Sub(web, "web") // The name is valid.
	mux.Handle("GET /", http.FileServerFS(pages))
	for pattern, h := range map[string]handler{
		"GET /conversations":                      c.list,
		"GET /conversations/{id}":                 c.show,
		"DELETE /conversations/{id}":              c.remove,
		"POST /conversations/{id}/messages":       c.postMessage,
		"POST /conversations/{id}/retry":          c.post(actionRetry),
		"POST /conversations/{id}/recover":        c.post(actionRecover),
		"POST /conversations/{id}/undo":           c.post(actionUndo),
		"POST /conversations/{id}/stop":           c.stop,
		"POST /conversations/{id}/save":           c.saveFiles,
		"POST /conversations/{id}/preview/{port}": c.previewLink,
		"GET /conversations/{id}/files":           c.listFiles,
		"GET /conversations/{id}/files/{name...}": c.download,
		"PUT /conversations/{id}/files/{name...}": c.upload,
	} {
		mux.Handle(pattern, h)
	}
	return confinePreviews(c.previews.Wrap(sameSiteOnly(mux, port)))
}

// confinePreviews lets a sandbox's own pages load nothing from elsewhere. The chat's pages replace this policy.
func confinePreviews(next http.Handler) http.Handler {
	const policy = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; form-action 'self'"
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-DNS-Prefetch-Control", "off")
		next.ServeHTTP(w, r)
	})
}

// sameSiteOnly refuses requests from other sites, and from previews.
func sameSiteOnly(next http.Handler, port string) http.Handler {
	policy := "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src 'self' data:; " +
		"frame-src http://*.localhost:" + port + "; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
	guarded := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isFrontPage := r.URL.Path == "/" // Other sites may link to it.
		if !isForLoopback(r) || isFromOtherSite(r) && !isFrontPage {
			http.Error(w, "Requests from other sites are refused.", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
	return http.NewCrossOriginProtection().Handler(guarded)
}

// isForLoopback checks Host, because another site can point its own name at loopback.
func isForLoopback(r *http.Request) bool {
	host, _, _ := net.SplitHostPort(r.Host)
	return host == "127.0.0.1" || host == "localhost"
}

func isFromOtherSite(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return site == "cross-site" || site == "same-site"
}

const maxMessage = 64 << 10

func readJSON(w http.ResponseWriter, r *http.Request, value any) error {
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessage)).Decode(value)
	if err != nil && !errors.As(err, new(*http.MaxBytesError)) {
		return errBadRequest
	}
	return err
}

func writeJSON(w http.ResponseWriter, value any) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(value)
}
