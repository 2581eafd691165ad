// Package daytonatest emulates Daytona on loopback, with real processes and files, for testing code that
// uses it. It serves both the control plane and each sandbox's toolbox, and Daytona's own SDK can drive it.
//
// Commands run under bash, confined with bubblewrap, so it needs Linux. They can write to their home
// directory, /tmp and /var/tmp, and a signal reaches only the same sandbox's processes. Unlike on Daytona,
// images and resources make no difference, nothing is archived on a timer, and an allow list blocks the whole
// network. A port's URL reaches only its own sandbox's server, but sandboxes share the host's ports unless
// their network is blocked.
package daytonatest

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbind/sandbind/providers/daytona"
	"github.com/sandbind/sandbind/providers/httpfault"
	"github.com/sandbind/sandbind/providers/internal/emulator"
)

// The key that a new [Server] accepts, and its organization.
const (
	APIKey         = "dtn_0123456789abcdef0123456789abcdef"
	OrganizationID = "22222222-2222-4222-8222-222222222222"
)

// Config gives a [Server] the service's delays, limits and variations. With the zero Config a change of state is still
// answered before it has happened, and is done by the next request.
type Config struct {
	// TransitionTime is how long creating, starting, stopping and destroying take. Meanwhile changes get a 409.
	TransitionTime time.Duration
	// ListDelay is how long a new sandbox is missing from listings, and a deleted one stays in them.
	ListDelay time.Duration
	// PageSize caps a page of a listing.
	PageSize int
	// MaxRunning is each organization's quota of running sandboxes.
	MaxRunning int
	// RateLimit is how many requests each organization may make of the control plane in a second, in bursts of
	// as many.
	RateLimit int
	// Snapshots lists the snapshots that exist besides the default one.
	Snapshots []string
	// Legacy acts as an older server does: a key does not tell its organization, and a listing is one bare array.
	Legacy bool
	// Home is each sandbox's home directory. The default is /home/daytona. The daemon keeps .daytona there.
	Home string
	// DiskSize, if set, is the bytes that each sandbox's home directory and /tmp share. It needs nsenter.
	DiskSize int64
	// Shell, if set, is a program such as "zsh" that stands in for /bin/sh, and is the daemon's own shell.
	Shell string
}

// Server is a running emulator. Make one with [New].
type Server struct {
	// URL serves as DAYTONA_API_URL. It ends in /api.
	URL string
	// Faults scripts what goes wrong, and counts requests.
	Faults httpfault.Script

	cfg  Config
	host *emulator.Host

	mu        sync.Mutex
	sandboxes map[string]*sandbox // destroyed ones too
	signed    map[string]signedURL
	created   int
}

type sandbox struct {
	id, organization string
	asked            newSandbox
	machine          *emulator.Machine
	toolbox          *toolbox // nil unless started

	state, desired string
	errorReason    string
	recoverable    bool
	arrivesAt      time.Time // when state becomes desired; zero if it is not changing
	createdAt      time.Time
	changedAt      time.Time
	activeAt       time.Time
}

// New starts an emulator. It fails, and says why, where bubblewrap does not work.
func New(cfg Config) (_ *Server, err error) {
	s := &Server{cfg: cfg, sandboxes: map[string]*sandbox{}, signed: map[string]signedURL{}}
	mux := http.NewServeMux()
	s.routeControlPlane(mux)
	mux.HandleFunc("/toolbox/{id}/", s.proxy)
	system := emulator.System{
		Home:         cmp.Or(cfg.Home, "/home/daytona"),
		Shell:        cfg.Shell,
		DiskSize:     cfg.DiskSize,
		Unprivileged: true,
	}
	s.host, err = emulator.NewHost(system, s.Faults.Wrap(s.withPorts(mux)))
	if err != nil {
		return nil, err
	}
	s.URL = s.host.URL + "/api"
	s.SetKey(APIKey, OrganizationID)
	s.host.Start()
	return s, nil
}

// ClientConfig returns the settings that point a provider at this server.
func (s *Server) ClientConfig() daytona.Config {
	return daytona.Config{APIKey: APIKey, APIURL: s.URL, Target: "us", EnforcesDomains: true}
}

// Close stops the server and its processes, and removes its files.
func (s *Server) Close() error { return s.host.Close() }

// SetKey makes a key belong to an organization, or revokes it if the organization is empty.
func (s *Server) SetKey(key, organization string) { s.host.SetKey(key, organization) }

// Advance moves the server's clock ahead, so that its timers run out.
func (s *Server) Advance(d time.Duration) {
	s.host.Advance(d)
	s.lock() // this applies the timers
	defer s.mu.Unlock()
}

// Sandboxes returns the IDs of the sandboxes that exist, in any organization, oldest first.
func (s *Server) Sandboxes() []string {
	s.lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.sandboxes)), func(id string) bool {
		return s.sandboxes[id].state == "destroyed"
	})
}

// Remove deletes a sandbox behind its owner's back, if there is one.
func (s *Server) Remove(id string) { s.SetState(id, "destroyed") }

// SetState puts a sandbox in one of Daytona's states, such as "archived" or "restoring", until something
// changes it.
func (s *Server) SetState(id, state string) {
	s.tamper(id, func(box *sandbox) { s.arrive(box, state) })
}

// Break puts a sandbox in the error state, with its files.
func (s *Server) Break(id, reason string, recoverable bool) {
	s.tamper(id, func(box *sandbox) {
		s.arrive(box, "error")
		box.errorReason = reason
		box.recoverable = recoverable
	})
}

// LoseContainer leaves a sandbox's record without its container, as a runner that has lost it does.
func (s *Server) LoseContainer(id string) {
	reason := "not found: failed to inspect sandbox container " + id +
		": Error response from daemon: No such container: " + id
	s.Break(id, reason, false)
	s.tamper(id, func(box *sandbox) { box.machine.Destroy() })
}

func (s *Server) tamper(id string, change func(*sandbox)) {
	s.lock()
	defer s.mu.Unlock()
	if box := s.sandboxes[id]; box != nil && box.state != "destroyed" {
		change(box)
	}
}

// lock takes s.mu, and applies the transitions and timers that have come due.
func (s *Server) lock() {
	s.mu.Lock()
	now := s.host.Now()
	for _, box := range s.sandboxes {
		if !box.arrivesAt.IsZero() && !now.Before(box.arrivesAt) {
			s.arrive(box, box.desired)
		}
		stopAfter := time.Duration(box.asked.AutoStopInterval) * time.Minute
		if box.state == "started" && stopAfter > 0 && now.Sub(box.activeAt) >= stopAfter {
			s.arrive(box, "stopped")
		}
		deleteAfter := time.Duration(box.asked.AutoDeleteInterval) * time.Minute
		if box.state == "stopped" && deleteAfter >= 0 && now.Sub(box.changedAt) >= deleteAfter {
			s.arrive(box, "destroyed")
		}
	}
}

// depart puts a sandbox in the state through, from which it reaches the state to after Config.TransitionTime.
func (s *Server) depart(box *sandbox, through, to string) {
	s.arrive(box, through)
	box.desired = to
	box.arrivesAt = s.host.Now().Add(s.cfg.TransitionTime)
}

// arrive puts a sandbox in a state at once.
func (s *Server) arrive(box *sandbox, state string) {
	now := s.host.Now()
	box.state = state
	box.arrivesAt = time.Time{}
	box.changedAt = now
	box.activeAt = now
	box.errorReason = ""
	if slices.Contains([]string{"started", "stopped", "archived", "destroyed"}, state) {
		box.desired = state
	}
	box.machine.Stop()
	box.toolbox = nil
	switch state {
	case "started":
		box.toolbox = newToolbox(box.machine, s.cfg.Shell)
	case "destroyed":
		box.machine.Destroy()
	}
}

func (s *Server) organization(r *http.Request) string {
	key, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	return s.host.Account(key)
}

// proxy answers as the layers in front of a daemon do, none of which says plainly what is wrong.
func (s *Server) proxy(w http.ResponseWriter, r *http.Request) {
	s.lock()
	var box sandbox
	if found := s.sandboxes[r.PathValue("id")]; found != nil && found.organization == s.organization(r) {
		found.activeAt = s.host.Now()
		box = *found
	}
	s.mu.Unlock()
	switch box.state {
	case "", "destroyed":
		const message = "unauthorized: authentication failed: Bearer token is invalid"
		failToolbox(w, r, http.StatusUnauthorized, "UNAUTHORIZED", message)
	case "started":
		emulator.ServeUntil(box.toolbox.running, w, r, http.StripPrefix("/toolbox/"+box.id, box.toolbox))
	case "stopping", "destroying":
		w.WriteHeader(http.StatusBadGateway)
	case "archived", "error":
		message := "not found: sandbox container not found: No such container: " + box.id
		failToolbox(w, r, http.StatusNotFound, "NOT_FOUND", message)
	default:
		failNotStarted(w, r)
	}
}

func failNotStarted(w http.ResponseWriter, r *http.Request) {
	failToolbox(w, r, http.StatusBadRequest, "BAD_REQUEST", "bad request: no IP address found. Is the Sandbox started?")
}
