package main

import (
	"embed"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"

	"github.com/sandbind/sandbind/binding"
)

//go:embed web
var web embed.FS

// authenticate is where your authentication goes. The tenant must come from the signed-in user, never from
// what the request claims: it is all that keeps one user out of another's conversations.
func authenticate(*http.Request) (tenant string, err error) { return "demo-user", nil }

// handler answers a request about a conversation. The key has no session if the path has no ID.
type handler func(http.ResponseWriter, *http.Request, binding.Key) error

// ServeHTTP authenticates the request, calls h, and turns its error into an answer.
func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	tenant, err := authenticate(r)
	if err != nil {
		http.Error(w, "Sign in first.", http.StatusUnauthorized)
		return
	}
	key := binding.Key{Tenant: tenant, Session: r.PathValue("id")}
	if key.Session != "" {
		err = key.Validate()
	}
	if err == nil {
		err = h(w, r, key)
	}
	if err != nil {
		p := explain(err)
		http.Error(w, p.message, p.status)
	}
}

func (c *chat) routes(port string) http.Handler {
	mux := http.NewServeMux()
	pages, _ := fs.Sub(web, "web") // the name is valid
	mux.Handle("GET /", http.FileServerFS(pages))
	handlers := map[string]handler{
		"GET /conversations":                      c.list,
		"DELETE /conversations/{id}":              c.end,
		"GET /conversations/{id}/history":         c.showHistory,
		"POST /conversations/{id}/messages":       c.send,
		"POST /conversations/{id}/stop":           c.stop,
		"POST /conversations/{id}/recover":        c.recover,
		"GET /conversations/{id}/preview/{port}":  c.previewLink,
		"GET /conversations/{id}/tree":            c.tree,
		"PUT /conversations/{id}/files/{name...}": c.upload,
		"GET /conversations/{id}/files/{name...}": c.download,
		"GET /conversations/{id}":                 c.show,
		"POST /conversations/{id}/run":            c.run,
	}
	for pattern, h := range handlers {
		mux.Handle(pattern, h)
	}
	return sameSiteOnly(mux, port)
}

// sameSiteOnly refuses requests from other sites, and from previews. It refuses even reads, which can wake a sandbox.
func sameSiteOnly(next http.Handler, port string) http.Handler {
	policy := "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; " +
		"img-src data:; frame-src http://*.localhost:" + port + "; " +
		"frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
	guarded := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isFrontPage := r.URL.Path == "/" // other sites may link to it
		if !isForLoopback(r) || isFromOtherSite(r) && !isFrontPage {
			http.Error(w, "Requests from other sites are refused.", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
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

func readJSON(w http.ResponseWriter, r *http.Request, value any) error {
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxCode)).Decode(value)
	if err != nil {
		return errors.Join(err, errBadRequest)
	}
	return nil
}

func writeJSON(w http.ResponseWriter, value any) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(value)
}
