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
			defer s.lock()()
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
	emulator.JSON(w, http.StatusOK, emulator.Object{"timestamp": now, "timestampUnix": now.Unix(), "value": s.running(team)})
}

func (s *Server) running(team string) (n int) {
	for _, box := range s.sandboxes {
		if box.team == team && box.running != nil {
			n++
		}
	}
	return n
}

func (s *Server) overQuota(w http.ResponseWriter, team string) bool {
	over := s.cfg.MaxRunning > 0 && s.running(team) >= s.cfg.MaxRunning
	if over {
		fail(w, http.StatusTooManyRequests, "you have reached the maximum number of concurrent E2B sandboxes (%d)", s.cfg.MaxRunning)
	}
	return over
}

func (s *Server) create(w http.ResponseWriter, r *http.Request, team string) {
	v2 := strings.HasPrefix(r.URL.Path, "/v2/")
	asked := newSandbox{Timeout: map[bool]int{false: 15, true: 300}[v2], AutoPauseMemory: true}
	err := emulator.ReadJSON(r, &asked)
	denyAll := slices.Contains(asked.Network.DenyOut, "0.0.0.0/0")
	switch {
	case err != nil || asked.TemplateID == "":
		fail(w, http.StatusBadRequest, "validation error: the body needs a templateID")
	case asked.Timeout <= 0 || asked.Timeout > maxTimeout:
		fail(w, http.StatusBadRequest, "Timeout must be positive, and at most 24 hours")
	case len(asked.Network.AllowOut) > 0 && !denyAll:
		fail(w, http.StatusBadRequest, "allowOut needs 0.0.0.0/0 in denyOut")
	case asked.TemplateID != "base" && !slices.Contains(s.cfg.Templates, asked.TemplateID):
		fail(w, http.StatusNotFound, "template '%s' not found", asked.TemplateID)
	case !s.overQuota(w, team):
		s.created++
		now := s.host.Now()
		box := &sandbox{id: fmt.Sprintf("i%06d%s", s.created, random.Hex(7)), team: team, asked: asked, createdAt: now}
		box.endAt = now.Add(time.Duration(asked.Timeout) * time.Second)
		if v2 || asked.Secure {
			box.token = random.Hex(32)
		}
		box.machine, err = s.host.NewMachine(box.id, asked.EnvVars, denyAll || asked.AllowInternet != nil && !*asked.AllowInternet)
		if err != nil {
			fail(w, http.StatusInternalServerError, "%v", err)
			return
		}
		s.sandboxes[box.id] = box
		s.resume(box)
		emulator.JSON(w, http.StatusCreated, s.connection(box))
	}
}

func (s *Server) summary(box *sandbox) emulator.Object {
	version := map[bool]string{false: "0.6.13", true: "0.2.0"}[s.cfg.Legacy]
	return emulator.Object{"sandboxID": box.id, "templateID": box.asked.TemplateID, "clientID": "emulator", "envdVersion": version}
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
		"startedAt": box.startedAt, "endAt": box.endAt, "cpuCount": 2, "memoryMB": 512, "diskSizeMB": 1024, "state": box.state(),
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
	reply["lifecycle"] = emulator.Object{"autoResume": false, "onTimeout": map[bool]string{false: "kill", true: "pause"}[box.asked.AutoPause]}
	emulator.JSON(w, http.StatusOK, reply)
}

// waitOut lets go of the lock until a pause has finished, and reports whether the sandbox still exists.
func (s *Server) waitOut(w http.ResponseWriter, box *sandbox) bool {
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
	if emulator.ReadJSON(r, &asked) != nil || asked.Timeout <= 0 || asked.Timeout > maxTimeout {
		fail(w, http.StatusBadRequest, "Timeout must be positive, and at most 24 hours")
		return
	}
	if !s.waitOut(w, box) || box.running == nil && s.overQuota(w, box.team) {
		return
	}
	status := http.StatusOK
	if box.running == nil {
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
		if s.waitOut(w, box) {
			w.WriteHeader(http.StatusNoContent)
		}
	}
}

func (s *Server) moveDeadline(w http.ResponseWriter, r *http.Request, box *sandbox) {
	var asked struct{ Timeout, Duration int }
	switch now := s.host.Now(); {
	case emulator.ReadJSON(r, &asked) != nil || asked.Duration > 3600:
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
		if box.team == team && s.host.Now().Sub(box.createdAt) >= s.cfg.ListDelay && providerkit.HasLabels(box.asked.Metadata, filter) &&
			strings.Contains(cmp.Or(query.Get("state"), box.state()), box.state()) {
			matches = append(matches, box)
		}
	}
	page, next := emulator.Page(matches, func(box *sandbox) string { return box.id }, query.Get("nextToken"), query.Get("limit"), s.cfg.PageSize)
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
