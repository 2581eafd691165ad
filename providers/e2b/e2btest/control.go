package e2btest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers/internal/emulator"
)

const maxTimeout = 24 * 3600

type newSandbox struct {
	TemplateID      string
	Timeout         int
	AutoPause       bool
	AutoPauseMemory bool
	Secure          bool
	Metadata        map[string]string
	EnvVars         map[string]string
	AllowInternet   *bool `json:"allow_internet_access"`
	Network         struct {
		AllowOut, DenyOut  []string
		AllowPublicTraffic *bool
	}
}

func (n newSandbox) deniesAll() bool { return slices.Contains(n.Network.DenyOut, "0.0.0.0/0") }

func fail(w http.ResponseWriter, status int, format string, args ...any) {
	emulator.JSON(w, status, emulator.Object{"code": status, "message": fmt.Sprintf(format, args...)})
}

func failMissing(w http.ResponseWriter, id string) {
	fail(w, http.StatusNotFound, "Sandbox %q doesn't exist or you don't have access to it", id)
}

func (s *Server) controlPlane() http.Handler {
	mux := http.NewServeMux()
	route := func(pattern string, handle func(w http.ResponseWriter, r *http.Request, team string)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			team := s.host.Account(r.Header.Get("X-API-Key"))
			if team == "" {
				fail(w, http.StatusUnauthorized, "Cannot get the team for the given API key")
				return
			}
			if s.host.OverLimit(w, team, s.cfg.RateLimit, "Retry-After") {
				fail(w, http.StatusTooManyRequests, "Rate limit exceeded")
				return
			}
			s.lock()
			defer s.mu.Unlock()
			handle(w, r, team)
		})
	}
	onSandbox := func(pattern string, handle func(http.ResponseWriter, *http.Request, *sandbox)) {
		route(pattern, func(w http.ResponseWriter, r *http.Request, team string) {
			if box := s.sandboxes[r.PathValue("id")]; box != nil && box.team == team {
				handle(w, r, box)
			} else {
				failMissing(w, r.PathValue("id"))
			}
		})
	}
	route("POST /sandboxes", s.create)
	route("GET /v2/sandboxes", s.list)
	onSandbox("GET /sandboxes/{id}", s.get)
	onSandbox("POST /sandboxes/{id}/connect", s.connect)
	onSandbox("POST /sandboxes/{id}/pause", s.requestPause)
	onSandbox("POST /sandboxes/{id}/timeout", s.moveDeadline)
	onSandbox("POST /sandboxes/{id}/refreshes", s.moveDeadline)
	onSandbox("DELETE /sandboxes/{id}", func(w http.ResponseWriter, _ *http.Request, box *sandbox) {
		s.kill(box)
		w.WriteHeader(http.StatusNoContent)
	})
	if !s.cfg.Legacy {
		route("POST /v2/sandboxes", s.create)
		onSandbox("POST /v2/sandboxes/{id}/connect", s.connect)
		route("GET /teams/{team}/metrics/max", s.teamMetric)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/sandboxes" {
			fail(w, http.StatusBadRequest, "validation error: method not allowed")
		} else {
			fail(w, http.StatusNotFound, "validation error: no matching operation was found")
		}
	})
	return mux
}

func (s *Server) teamMetric(w http.ResponseWriter, r *http.Request, team string) {
	if r.PathValue("team") != team {
		fail(w, http.StatusForbidden, "You (%s) are not authorized to access this team's metrics", team)
		return
	}
	now := s.host.Now()
	reply := emulator.Object{"timestamp": now, "timestampUnix": now.Unix(), "value": s.running(team)}
	emulator.JSON(w, http.StatusOK, reply)
}

func (s *Server) running(team string) (n int) {
	for _, box := range s.sandboxes {
		if box.team == team && box.running != nil {
			n++
		}
	}
	return n
}

// refuseOverQuota replies with an error if the team may run no more sandboxes, and reports whether it did.
func (s *Server) refuseOverQuota(w http.ResponseWriter, team string) bool {
	over := s.cfg.MaxRunning > 0 && s.running(team) >= s.cfg.MaxRunning
	if over {
		const message = "you have reached the maximum number of concurrent E2B sandboxes (%d)"
		fail(w, http.StatusTooManyRequests, message, s.cfg.MaxRunning)
	}
	return over
}

func (s *Server) create(w http.ResponseWriter, r *http.Request, team string) {
	v2 := strings.HasPrefix(r.URL.Path, "/v2/")
	asked := newSandbox{Timeout: 15, AutoPauseMemory: true}
	if v2 {
		asked.Timeout = 300
	}
	err := emulator.ReadJSON(r, &asked)
	switch {
	case err != nil || asked.TemplateID == "":
		fail(w, http.StatusBadRequest, "validation error: the body needs a templateID")
	case asked.Timeout <= 0 || asked.Timeout > maxTimeout:
		fail(w, http.StatusBadRequest, "Timeout must be positive, and at most 24 hours")
	case len(asked.Network.AllowOut) > 0 && !asked.deniesAll():
		fail(w, http.StatusBadRequest, "allowOut needs 0.0.0.0/0 in denyOut")
	case asked.TemplateID != "base" && !slices.Contains(s.cfg.Templates, asked.TemplateID):
		fail(w, http.StatusNotFound, "template '%s' not found", asked.TemplateID)
	default:
		asked.Secure = asked.Secure || v2
		s.createValid(w, team, asked)
	}
}

func (s *Server) createValid(w http.ResponseWriter, team string, asked newSandbox) {
	if s.refuseOverQuota(w, team) {
		return
	}
	s.created++
	now := s.host.Now()
	box := &sandbox{
		id:        fmt.Sprintf("i%06d%s", s.created, random.Hex(7)),
		team:      team,
		asked:     asked,
		createdAt: now,
		endAt:     now.Add(time.Duration(asked.Timeout) * time.Second),
	}
	if asked.Secure {
		box.token = random.Hex(32)
	}
	noInternet := asked.AllowInternet != nil && !*asked.AllowInternet
	machine, err := s.host.NewMachine(box.id, asked.EnvVars, noInternet || asked.deniesAll())
	if err != nil {
		fail(w, http.StatusInternalServerError, "%v", err)
		return
	}
	box.machine = machine
	s.sandboxes[box.id] = box
	s.resume(box)
	emulator.JSON(w, http.StatusCreated, s.connection(box))
}

func (s *Server) summary(box *sandbox) emulator.Object {
	version := "0.6.13"
	if s.cfg.Legacy {
		version = "0.2.0"
	}
	return emulator.Object{
		"sandboxID":   box.id,
		"templateID":  box.asked.TemplateID,
		"clientID":    "emulator",
		"envdVersion": version,
	}
}

func withToken(reply emulator.Object, box *sandbox) emulator.Object {
	if box.token != "" {
		reply["envdAccessToken"] = box.token
	}
	return reply
}

func (s *Server) connection(box *sandbox) emulator.Object {
	reply := withToken(s.summary(box), box)
	if box.hasPrivatePorts() {
		reply["trafficAccessToken"] = "traffic-" + box.token
	}
	return reply
}

func (box *sandbox) state() string {
	if box.running == nil {
		return "paused"
	}
	return "running"
}

func (s *Server) listed(box *sandbox) emulator.Object {
	reply := s.summary(box)
	maps.Copy(reply, emulator.Object{
		"startedAt":  box.startedAt,
		"endAt":      box.endAt,
		"cpuCount":   2,
		"memoryMB":   512,
		"diskSizeMB": 1024,
		"state":      box.state(),
	})
	if box.asked.Metadata != nil {
		reply["metadata"] = box.asked.Metadata
	}
	return reply
}

func (s *Server) get(w http.ResponseWriter, _ *http.Request, box *sandbox) {
	reply := withToken(s.listed(box), box)
	if public := box.asked.Network.AllowPublicTraffic; public != nil {
		reply["network"] = emulator.Object{"allowPublicTraffic": *public}
	}
	onTimeout := "kill"
	if box.asked.AutoPause {
		onTimeout = "pause"
	}
	reply["lifecycle"] = emulator.Object{"autoResume": false, "onTimeout": onTimeout}
	emulator.JSON(w, http.StatusOK, reply)
}

// awaitPause lets go of the lock until a pause has finished, and reports whether the sandbox still exists.
// If it does not, awaitPause has replied.
func (s *Server) awaitPause(w http.ResponseWriter, box *sandbox) bool {
	wait := box.pausingUntil.Sub(s.host.Now())
	s.mu.Unlock()
	time.Sleep(wait)
	s.lock()
	if s.sandboxes[box.id] == nil {
		failMissing(w, box.id)
	}
	return s.sandboxes[box.id] != nil
}

func (s *Server) connect(w http.ResponseWriter, r *http.Request, box *sandbox) {
	var asked struct{ Timeout int }
	if strings.HasPrefix(r.URL.Path, "/v2/") {
		asked.Timeout = 300
	}
	err := emulator.ReadJSON(r, &asked)
	if err != nil || asked.Timeout <= 0 || asked.Timeout > maxTimeout {
		fail(w, http.StatusBadRequest, "Timeout must be positive, and at most 24 hours")
		return
	}
	if !s.awaitPause(w, box) {
		return
	}
	status := http.StatusOK
	if box.running == nil {
		if s.refuseOverQuota(w, box.team) {
			return
		}
		s.resume(box)
		status = http.StatusCreated
	}
	box.extend(s.host.Now(), asked.Timeout)
	emulator.JSON(w, status, s.connection(box))
}

func (box *sandbox) extend(now time.Time, seconds int) {
	if end := now.Add(time.Duration(seconds) * time.Second); end.After(box.endAt) {
		box.endAt = end
	}
}

func (s *Server) requestPause(w http.ResponseWriter, r *http.Request, box *sandbox) {
	asked := struct{ Memory bool }{Memory: true}
	err := emulator.ReadJSON(r, &asked)
	switch {
	case err != nil:
		fail(w, http.StatusBadRequest, "validation error: the body is not valid")
	case s.host.Now().Before(box.pausingUntil):
		fail(w, http.StatusConflict, "Sandbox '%s' is being paused", box.id)
	case box.running == nil:
		fail(w, http.StatusConflict, "Sandbox '%s' is already paused", box.id)
	default:
		s.pause(box, asked.Memory)
		box.pausingUntil = s.host.Now().Add(s.cfg.PauseTime)
		if s.awaitPause(w, box) {
			w.WriteHeader(http.StatusNoContent)
		}
	}
}

func (s *Server) moveDeadline(w http.ResponseWriter, r *http.Request, box *sandbox) {
	var asked struct{ Timeout, Duration int }
	now := s.host.Now()
	err := emulator.ReadJSON(r, &asked)
	switch {
	case err != nil || asked.Duration > 3600:
		fail(w, http.StatusBadRequest, "validation error: the body is not valid")
	case now.Before(box.pausingUntil):
		fail(w, http.StatusConflict, "Sandbox '%s' is being paused", box.id)
	case box.running == nil:
		failMissing(w, box.id)
	case strings.HasSuffix(r.URL.Path, "/timeout"):
		box.endAt = now.Add(time.Duration(min(asked.Timeout, maxTimeout)) * time.Second)
		w.WriteHeader(http.StatusNoContent)
	default:
		box.extend(now, max(asked.Duration, 15))
		w.WriteHeader(http.StatusNoContent)
	}
}

func (s *Server) list(w http.ResponseWriter, r *http.Request, team string) {
	query := r.URL.Query()
	filter, ok := parseFilter(query)
	if !ok {
		fail(w, http.StatusBadRequest, "Error parsing metadata")
		return
	}
	var matches []*sandbox
	for _, id := range slices.Sorted(maps.Keys(s.sandboxes)) {
		box := s.sandboxes[id]
		indexed := s.host.Now().Sub(box.createdAt) >= s.cfg.ListDelay
		inState := query.Get("state") == "" || strings.Contains(query.Get("state"), box.state())
		if box.team == team && indexed && inState && providerkit.HasLabels(box.asked.Metadata, filter) {
			matches = append(matches, box)
		}
	}
	idOf := func(box *sandbox) string { return box.id }
	page, next := emulator.Page(matches, idOf, query.Get("nextToken"), query.Get("limit"), s.cfg.PageSize)
	reply := []emulator.Object{}
	for _, box := range page {
		reply = append(reply, s.listed(box))
	}
	if next != "" {
		w.Header().Set("X-Next-Token", next)
	}
	emulator.JSON(w, http.StatusOK, reply)
}

// parseFilter decodes twice more, as the service does: the whole text, and then each name and value.
func parseFilter(query url.Values) (map[string]string, bool) {
	if !query.Has("metadata") {
		return nil, true
	}
	text, err := url.QueryUnescape(query.Get("metadata"))
	filter := map[string]string{}
	for pair := range strings.SplitSeq(text, "&") {
		name, value, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(name)
		value, valueErr := url.QueryUnescape(value)
		if cmp.Or(err, nameErr, valueErr) != nil || strings.Count(pair, "=") != 1 {
			return nil, false
		}
		filter[name] = value
	}
	return filter, true
}
