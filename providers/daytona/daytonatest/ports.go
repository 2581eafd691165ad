package daytonatest

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers/internal/emulator"
)

// signedURL is what a secret in a host name opens.
type signedURL struct {
	id        string
	port      int
	expiresAt time.Time
}

// previewURL is under localhost, as a self-hosted server's is by default.
func (s *Server) previewURL(port, idOrSecret string) string {
	serverPort := s.host.URL[strings.LastIndex(s.host.URL, ":"):]
	return fmt.Sprintf("http://%s-%s.proxy.localhost%s", port, idOrSecret, serverPort)
}

func (s *Server) preview(r *http.Request, box *sandbox) (int, any) {
	url := s.previewURL(r.PathValue("port"), box.id)
	return http.StatusOK, emulator.Object{"sandboxId": box.id, "url": url, "token": "preview-" + box.id}
}

// signedPreview gives an address whose secret is in its host name, and is for one port.
func (s *Server) signedPreview(r *http.Request, box *sandbox) (int, any) {
	port, portErr := strconv.Atoi(r.PathValue("port"))
	life, lifeErr := strconv.Atoi(cmp.Or(r.URL.Query().Get("expiresInSeconds"), "60"))
	if cmp.Or(portErr, lifeErr) != nil || life < 1 || life > 86_400 {
		return refuse(http.StatusBadRequest, "expiresInSeconds must be between 1 second and 24 hours")
	}
	token := random.Hex(8)
	s.signed[token] = signedURL{box.id, port, s.host.Now().Add(time.Duration(life) * time.Second)}
	url := s.previewURL(strconv.Itoa(port), token)
	return http.StatusOK, emulator.Object{"sandboxId": box.id, "port": port, "token": token, "url": url}
}

var previewHost = regexp.MustCompile(`^(\d{1,5})-([^.]+)\.proxy\.localhost(:\d+)?$`)

// withPorts serves the requests whose Host names a sandbox's port, and leaves the rest to next.
func (s *Server) withPorts(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		match := previewHost.FindStringSubmatch(r.Host)
		if match == nil {
			next.ServeHTTP(w, r)
			return
		}
		port, _ := strconv.Atoi(match[1]) // it is a few digits
		switch box := s.previewed(r, port, match[2]); box.state {
		case "", "destroyed":
			failToolbox(w, r, http.StatusUnauthorized, "UNAUTHORIZED", "unauthorized: authentication failed")
		case "started":
			box.machine.ServePort(w, r, port, func() { w.WriteHeader(http.StatusBadGateway) })
		default:
			failNotStarted(w, r)
		}
	})
}

// previewed returns a copy of the sandbox that a request may reach, or the zero one.
func (s *Server) previewed(r *http.Request, port int, idOrSecret string) sandbox {
	s.lock()
	defer s.mu.Unlock()
	box := s.sandboxes[idOrSecret]
	signed, isSigned := s.signed[idOrSecret]
	switch {
	case isSigned && signed.port == port && s.host.Now().Before(signed.expiresAt):
		box = s.sandboxes[signed.id]
	case box == nil:
		return sandbox{}
	case !box.asked.Public && r.Header.Get("X-Daytona-Preview-Token") != "preview-"+box.id:
		return sandbox{}
	}
	box.activeAt = s.host.Now()
	return *box
}
