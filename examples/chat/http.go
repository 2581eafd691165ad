package main

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"strings"

	"github.com/sandbind/sandbind/binding"
	"github.com/sandbind/sandbind/lifecycle"
	"github.com/sandbind/sandbind/providers"
)

//go:embed index.html
var page string

// authenticate is where your authentication goes. The tenant must come from the signed-in user, never from
// the request's own words: it is all that keeps one user out of another's conversations.
func authenticate(*http.Request) (tenant string, err error) { return "demo-user", nil }

func (c *chat) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) })
	for pattern, handle := range map[string]func(http.ResponseWriter, *http.Request, binding.Key) error{
		"GET /conversations/{id}":              c.show,
		"DELETE /conversations/{id}":           c.end,
		"POST /conversations/{id}/run":         c.run,
		"PUT /conversations/{id}/files/{name}": c.upload,
		"GET /conversations/{id}/files/{name}": c.download,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			tenant, err := authenticate(r)
			if err != nil {
				http.Error(w, "Sign in first.", http.StatusUnauthorized)
			} else if err := handle(w, r, binding.Key{Tenant: tenant, Session: r.PathValue("id")}); err != nil {
				status, message := explain(err)
				http.Error(w, message, status)
			}
		})
	}
	return sameSiteOnly(mux)
}

// sameSiteOnly refuses other sites' requests, even reads, since a read can wake a sandbox. It checks Host
// because a site can point its own name at loopback.
func sameSiteOnly(next http.Handler) http.Handler {
	_, script, _ := strings.Cut(page, "<script>")
	script, _, _ = strings.Cut(script, "</script>")
	sum := sha256.Sum256([]byte(script))
	policy := "default-src 'none'; connect-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'; script-src 'sha256-" +
		base64.StdEncoding.EncodeToString(sum[:]) + "'"
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.Host)
		site := r.Header.Get("Sec-Fetch-Site")
		if host != "127.0.0.1" && host != "localhost" || r.URL.Path != "/" && (site == "cross-site" || site == "same-site") {
			http.Error(w, "Requests from other sites are refused.", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		next.ServeHTTP(w, r)
	}))
}

var errBadRequest = errors.New("bad request")

// explain turns an error into words for the user.
func explain(err error) (status int, message string) {
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return http.StatusRequestEntityTooLarge, "That is too large."
	case errors.Is(err, lifecycle.ErrLost):
		return http.StatusGone, "This conversation's workspace was lost, and has no backup. Delete it and start again."
	case errors.Is(err, lifecycle.ErrEnded), errors.Is(err, lifecycle.ErrDestroying):
		return http.StatusGone, "This conversation has been deleted."
	case errors.Is(err, fs.ErrNotExist):
		return http.StatusNotFound, "There is no such file."
	case errors.Is(err, errBadRequest), errors.Is(err, binding.ErrInvalidKey), errors.Is(err, providers.ErrInvalid):
		return http.StatusBadRequest, "That name, or that code, is not valid."
	}
	log.Printf("%q", err.Error())
	return http.StatusServiceUnavailable, "The sandbox is not available just now. Try again."
}
