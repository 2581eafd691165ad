package daytonatest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/sandbind/sandbind/internal/providerkit"
	"github.com/sandbind/sandbind/internal/random"
	"github.com/sandbind/sandbind/providers/internal/emulator"
)

type newSandbox struct {
	Name, Snapshot, User, Target      string
	BuildInfo                         *struct{ DockerfileContent string }
	CPU, Memory, Disk, GPU            int
	Env, Labels                       map[string]string
	Public, NetworkBlockAll           bool
	NetworkAllowList, DomainAllowList string
	AutoStopInterval                  int
	AutoDeleteInterval                int
}

// refusal is an error reply of the control plane.
type refusal struct {
	status  int
	message string
}

func refuse(status int, format string, args ...any) (int, any) {
	return status, refusal{status, fmt.Sprintf(format, args...)}
}

// controlHandler answers a request to the control plane with a status, and a reply that may be nil or a refusal.
type controlHandler func(r *http.Request, organization string) (int, any)

// authorize calls handle if the request has a valid key, and is within the rate limit.
func (s *Server) authorize(w http.ResponseWriter, r *http.Request, handle controlHandler) (int, any) {
	organization := s.organization(r)
	if organization == "" {
		return refuse(http.StatusUnauthorized, "Invalid API key")
	}
	if s.host.OverLimit(w, organization, s.cfg.RateLimit, "Retry-After-Authenticated") {
		return refuse(http.StatusTooManyRequests, "ThrottlerException: Too Many Requests")
	}
	return handle(r, organization)
}

func (s *Server) routeControlPlane(mux *http.ServeMux) {
	route := func(pattern string, handle controlHandler) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			s.lock()
			defer s.mu.Unlock()
			status, reply := s.authorize(w, r, handle)
			if refused, ok := reply.(refusal); ok {
				reply = emulator.Object{
					"path":       r.URL.Path,
					"timestamp":  s.host.Now(),
					"statusCode": status,
					"error":      http.StatusText(status),
					"message":    refused.message,
				}
			}
			if reply == nil {
				w.WriteHeader(status)
			} else {
				emulator.JSON(w, status, reply)
			}
		})
	}
	onSandbox := func(pattern string, handle func(*http.Request, *sandbox) (int, any)) {
		route(pattern, func(r *http.Request, organization string) (int, any) {
			if box := s.find(organization, r.PathValue("id")); box != nil {
				return handle(r, box)
			}
			return refuse(http.StatusNotFound, "Sandbox with ID or name %s not found", r.PathValue("id"))
		})
	}
	route("GET /api/api-keys/current", s.currentKey)
	route("POST /api/sandbox", s.create)
	route("GET /api/sandbox", s.list)
	onSandbox("GET /api/sandbox/{id}", func(_ *http.Request, box *sandbox) (int, any) {
		return http.StatusOK, s.detail(box)
	})
	onSandbox("POST /api/sandbox/{id}/start", s.start)
	onSandbox("POST /api/sandbox/{id}/stop", s.stop)
	onSandbox("DELETE /api/sandbox/{id}", s.destroy)
	onSandbox("POST /api/sandbox/{id}/last-activity", func(_ *http.Request, box *sandbox) (int, any) {
		box.activeAt = s.host.Now()
		return http.StatusCreated, nil
	})
	onSandbox("GET /api/sandbox/{id}/toolbox-proxy-url", func(*http.Request, *sandbox) (int, any) {
		return http.StatusOK, emulator.Object{"url": s.host.URL + "/toolbox"}
	})
	onSandbox("GET /api/sandbox/{id}/ports/{port}/preview-url", s.preview)
	onSandbox("GET /api/sandbox/{id}/ports/{port}/signed-preview-url", s.signedPreview)
	route("/api/", func(r *http.Request, _ string) (int, any) {
		return refuse(http.StatusNotFound, "Cannot %s %s", r.Method, r.URL.Path)
	})
}

// find tries the ID, and then the name.
func (s *Server) find(organization, idOrName string) (found *sandbox) {
	for _, box := range s.sandboxes {
		if !box.isVisibleTo(organization) {
			continue
		}
		if box.id == idOrName {
			return box
		}
		if box.asked.Name == idOrName {
			found = box
		}
	}
	return found
}

func (box *sandbox) isVisibleTo(organization string) bool {
	return box.organization == organization && box.state != "destroyed"
}

func (s *Server) currentKey(_ *http.Request, organization string) (int, any) {
	key := emulator.Object{
		"name": "emulator", "value": "dtn***", "createdAt": s.host.Now(), "lastUsedAt": nil, "expiresAt": nil,
		"permissions": []string{"write:sandboxes", "delete:sandboxes"}, "userId": "the-same-user-in-every-organization",
	}
	if !s.cfg.Legacy {
		key["organizationId"] = organization
	}
	return http.StatusOK, key
}

func (s *Server) overQuota(organization string) bool {
	running := 0
	for _, box := range s.sandboxes {
		if box.organization == organization && box.desired == "started" {
			running++
		}
	}
	return s.cfg.MaxRunning > 0 && running >= s.cfg.MaxRunning
}

const quotaMessage = "Total CPU limit exceeded. Maximum allowed: %d."

func (s *Server) create(r *http.Request, organization string) (int, any) {
	asked := newSandbox{
		AutoStopInterval:   15,
		AutoDeleteInterval: -1,
		Env:                map[string]string{},
		Labels:             map[string]string{},
	}
	switch err := emulator.ReadJSON(r, &asked); {
	case err != nil || asked.AutoStopInterval < 0:
		return refuse(http.StatusBadRequest, "The body is not valid")
	case asked.BuildInfo != nil && asked.Snapshot != "":
		return refuse(http.StatusBadRequest, "Cannot specify a snapshot when using a build info entry")
	case asked.BuildInfo == nil && max(asked.CPU, asked.Memory, asked.Disk, asked.GPU) > 0:
		return refuse(http.StatusBadRequest, "Cannot specify Sandbox resources when using a snapshot")
	case asked.GPU > 0 && asked.AutoDeleteInterval != 0:
		return refuse(http.StatusBadRequest, "GPU sandboxes must be ephemeral")
	case asked.NetworkAllowList != "" && asked.DomainAllowList != "":
		return refuse(http.StatusBadRequest, "networkAllowList and domainAllowList cannot both be set")
	case asked.Snapshot != "" && !slices.Contains(s.cfg.Snapshots, asked.Snapshot):
		return refuse(http.StatusBadRequest, "Snapshot %s not found", asked.Snapshot)
	case s.overQuota(organization):
		return refuse(http.StatusBadRequest, quotaMessage, s.cfg.MaxRunning)
	case asked.Name != "" && s.find(organization, asked.Name) != nil:
		return refuse(http.StatusConflict, "Sandbox with name %s already exists", asked.Name)
	}
	s.created++
	id := fmt.Sprintf("%08d-0000-4000-8000-%s", s.created, random.Hex(6))
	noNetwork := asked.NetworkBlockAll || asked.NetworkAllowList != "" || asked.DomainAllowList != ""
	machine, err := s.host.NewMachine(id, asked.Env, noNetwork)
	if err != nil {
		return refuse(http.StatusInternalServerError, "%v", err)
	}
	asked.Name = cmp.Or(asked.Name, id)
	box := &sandbox{id: id, organization: organization, asked: asked, machine: machine, createdAt: s.host.Now()}
	s.sandboxes[id] = box
	s.depart(box, "creating", "started")
	return http.StatusOK, s.detail(box)
}

func (s *Server) listed(box *sandbox) emulator.Object {
	asked := box.asked
	reply := emulator.Object{
		"id":                 box.id,
		"organizationId":     box.organization,
		"name":               asked.Name,
		"labels":             asked.Labels,
		"user":               cmp.Or(asked.User, "daytona"),
		"target":             cmp.Or(asked.Target, "us"),
		"public":             asked.Public,
		"networkBlockAll":    asked.NetworkBlockAll,
		"cpu":                max(asked.CPU, 1),
		"memory":             max(asked.Memory, 1),
		"disk":               cmp.Or(asked.Disk, 3),
		"gpu":                asked.GPU,
		"state":              box.state,
		"desiredState":       box.desired,
		"recoverable":        box.recoverable,
		"toolboxProxyUrl":    s.host.URL + "/toolbox",
		"autoStopInterval":   asked.AutoStopInterval,
		"autoDeleteInterval": asked.AutoDeleteInterval,
		"createdAt":          box.createdAt,
	}
	if box.errorReason != "" {
		reply["errorReason"] = box.errorReason
	}
	return reply
}

func (s *Server) detail(box *sandbox) emulator.Object {
	reply := s.listed(box)
	reply["env"] = box.asked.Env
	return reply
}

func (s *Server) list(r *http.Request, organization string) (int, any) {
	query := r.URL.Query()
	now := s.host.Now()
	var labels map[string]string
	if query.Has("labels") {
		if err := json.Unmarshal([]byte(query.Get("labels")), &labels); err != nil {
			return refuse(http.StatusBadRequest, "labels is not valid JSON")
		}
	}
	items := []emulator.Object{}
	for _, id := range slices.Sorted(maps.Keys(s.sandboxes)) {
		box := *s.sandboxes[id]
		if box.state == "destroyed" && now.Sub(box.changedAt) < s.cfg.ListDelay {
			box.state = "started"
			box.desired = "started"
		}
		indexed := now.Sub(box.createdAt) >= s.cfg.ListDelay
		inState := !query.Has("states") || slices.Contains(query["states"], box.state)
		if box.isVisibleTo(organization) && indexed && inState && providerkit.HasLabels(box.asked.Labels, labels) {
			items = append(items, s.listed(&box))
		}
	}
	if s.cfg.Legacy {
		return http.StatusOK, items
	}
	idOf := func(item emulator.Object) string { return item["id"].(string) }
	page, next := emulator.Page(items, idOf, query.Get("cursor"), query.Get("limit"), s.cfg.PageSize)
	reply := emulator.Object{"items": page, "nextCursor": nil}
	if next != "" {
		reply["nextCursor"] = next
	}
	return http.StatusOK, reply
}

// settledStates are those in which the service accepts a request to change the state.
var settledStates = []string{"started", "stopped", "archived", "archiving", "paused", "error", "build_failed"}

func settled(box *sandbox) bool {
	return slices.Contains(settledStates, box.state)
}

const busyMessage = "Sandbox state change in progress"

func (s *Server) start(_ *http.Request, box *sandbox) (int, any) {
	switch {
	case !settled(box):
		return refuse(http.StatusConflict, busyMessage)
	case box.state == "error", box.state == "build_failed":
		return refuse(http.StatusBadRequest, "Sandbox is in an errored state")
	case box.state == "started":
	case s.overQuota(box.organization):
		return refuse(http.StatusBadRequest, quotaMessage, s.cfg.MaxRunning)
	default:
		s.depart(box, "starting", "started")
	}
	return http.StatusOK, s.detail(box)
}

func (s *Server) stop(_ *http.Request, box *sandbox) (int, any) {
	switch {
	case !settled(box):
		return refuse(http.StatusConflict, busyMessage)
	case box.state != "started" && box.state != "paused":
		return refuse(http.StatusBadRequest, "Sandbox is not in a stoppable state")
	}
	s.depart(box, "stopping", "stopped")
	return http.StatusOK, s.detail(box)
}

func (s *Server) destroy(_ *http.Request, box *sandbox) (int, any) {
	if !settled(box) {
		return refuse(http.StatusConflict, busyMessage)
	}
	errored := box.state == "error"
	box.asked.Name = fmt.Sprintf("DESTROYED_%s_%d", box.asked.Name, s.host.Now().UnixMilli())
	s.depart(box, "destroying", "destroyed")
	reply := s.detail(box)
	if errored {
		s.arrive(box, "destroyed")
	}
	return http.StatusOK, reply
}
