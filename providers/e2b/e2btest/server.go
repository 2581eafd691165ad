// Package e2btest emulates E2B on loopback, with real processes and files, for testing code that uses it.
// It serves both the control plane and each sandbox's daemon, and E2B's own SDK can drive it.
//
// Commands are confined with bubblewrap, so it needs Linux. They can write to their home directory, /tmp and /var/tmp,
// and a signal reaches only the same sandbox's processes. Unlike on E2B, all users have the same rights to files,
// and an allow list blocks the whole network. As on E2B, a pause keeps processes unless it is of the disk only, a new
// home has a few dot files, and only root may open the daemon's pipes by name. A port's URL reaches only its own
// sandbox's server, through the endpoint's Transport, but sandboxes share the host's ports unless their network is
// blocked.
package e2btest

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sandbind/sandbind/providers/e2b"
	"github.com/sandbind/sandbind/providers/httpfault"
	"github.com/sandbind/sandbind/providers/internal/emulator"
)

// The key that a new [Server] accepts, and its team.
const (
	APIKey = "e2b_0123456789abcdef0123456789abcdef01234567"
	TeamID = "11111111-1111-4111-8111-111111111111"
)

// Config gives a [Server] the service's delays, limits and variations. The zero Config has none of them.
type Config struct {
	// PauseTime is how long a pause takes. Meanwhile the sandbox reads as paused, and another pause gets a 409.
	PauseTime time.Duration
	// ListDelay is how long a new sandbox is missing from listings.
	ListDelay time.Duration
	// PageSize caps a page of a listing.
	PageSize int
	// MaxRunning is each team's quota of running sandboxes.
	MaxRunning int
	// RateLimit is how many requests each team may make of the control plane in a second, in bursts of as many.
	RateLimit int
	// Templates lists the templates that exist besides "base".
	Templates []string
	// Legacy acts as an older or compatible server does: no v2 create or connect, no team route, and a daemon
	// that cannot close a command's stdin.
	Legacy bool
	// Home is each sandbox's home directory, and names the template's user. The default is /home/user. With /root
	// that user is root, and no other can start a command there.
	Home string
	// DiskSize, if set, is the bytes that each sandbox's home directory and /tmp share. It needs nsenter.
	DiskSize int64
	// Shell, if set, is a program such as "bash" that stands in for /bin/sh.
	Shell string
}

// Server is a running emulator. Make one with [New].
type Server struct {
	// URL serves as both E2B_API_URL and E2B_SANDBOX_URL.
	URL string
	// Faults scripts what goes wrong, and counts requests.
	Faults httpfault.Script

	cfg  Config
	host *emulator.Host

	mu        sync.Mutex
	sandboxes map[string]*sandbox
	created   int
}

type sandbox struct {
	id, team, token string
	asked           newSandbox
	machine         *emulator.Machine
	daemon          *daemon         // nil after a pause that kept no memory
	running         context.Context // nil while paused
	createdAt       time.Time
	startedAt       time.Time
	endAt           time.Time
	pausingUntil    time.Time
}

func (box *sandbox) hasPrivatePorts() bool {
	public := box.asked.Network.AllowPublicTraffic
	return public != nil && !*public
}

// New starts an emulator. It fails, and says why, where bubblewrap does not work.
func New(cfg Config) (_ *Server, err error) {
	s := &Server{cfg: cfg, sandboxes: map[string]*sandbox{}}
	control := s.controlPlane()
	system := emulator.System{Home: cmp.Or(cfg.Home, "/home/user"), Shell: cfg.Shell, DiskSize: cfg.DiskSize}
	route := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id, port := routedTo(r); id != "" {
			s.proxy(w, r, id, port)
		} else {
			control.ServeHTTP(w, r)
		}
	})
	s.host, err = emulator.NewHost(system, s.Faults.Wrap(route))
	if err != nil {
		return nil, err
	}
	s.URL = s.host.URL
	s.SetKey(APIKey, TeamID)
	s.host.Start()
	return s, nil
}

// ClientConfig returns the settings that point a provider at this server.
func (s *Server) ClientConfig() e2b.Config {
	return e2b.Config{
		APIKey:     APIKey,
		APIURL:     s.URL,
		SandboxURL: s.URL,
		Domain:     "e2b.test",
		Logger:     slog.New(slog.DiscardHandler),
	}
}

// Close stops the server and its processes, and removes its files.
func (s *Server) Close() error { return s.host.Close() }

// SetKey makes a key belong to a team, whose ID is a UUID, or revokes it if the team is empty.
func (s *Server) SetKey(key, team string) { s.host.SetKey(key, team) }

// Advance moves the server's clock ahead, so that its timers run out.
func (s *Server) Advance(d time.Duration) {
	s.host.Advance(d)
	s.lock() // this applies the deadlines
	defer s.mu.Unlock()
}

// Sandboxes returns the IDs of the sandboxes that exist, in any team, oldest first.
func (s *Server) Sandboxes() []string {
	s.lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.sandboxes))
}

// Remove deletes a sandbox behind its owner's back, if there is one.
func (s *Server) Remove(id string) {
	s.lock()
	defer s.mu.Unlock()
	if box := s.sandboxes[id]; box != nil {
		s.kill(box)
	}
}

// lock takes s.mu, and applies the deadlines that have passed.
func (s *Server) lock() {
	s.mu.Lock()
	for _, box := range s.sandboxes {
		switch {
		case box.running == nil || s.host.Now().Before(box.endAt):
		case box.asked.AutoPause:
			s.pause(box, box.asked.AutoPauseMemory)
		default:
			s.kill(box)
		}
	}
}

func (s *Server) resume(box *sandbox) {
	if box.daemon == nil {
		box.daemon = newDaemon(box.machine, s.cfg.Legacy)
	}
	box.running = box.machine.Boot()
	box.startedAt = s.host.Now()
}

func (s *Server) pause(box *sandbox, keepMemory bool) {
	if keepMemory {
		box.machine.Freeze()
	} else {
		box.machine.Stop()
		box.daemon = nil
	}
	box.running = nil
	box.endAt = s.host.Now()
}

func (s *Server) kill(box *sandbox) {
	box.machine.Destroy()
	delete(s.sandboxes, box.id)
}

const daemonPort = 49983

var portHost = regexp.MustCompile(`^(\d{1,5})-([^.]+)\.`)

// routedTo returns the sandbox and the port that a request is for, by its headers or by a Host such as 49983-id.domain.
func routedTo(r *http.Request) (id string, port int) {
	id = r.Header.Get("E2b-Sandbox-Id")
	number := r.Header.Get("E2b-Sandbox-Port")
	if match := portHost.FindStringSubmatch(r.Host); match != nil {
		number = match[1]
		id = match[2]
	}
	port, _ = strconv.Atoi(number) // with no port, the request is for the daemon
	return id, cmp.Or(port, daemonPort)
}

func (s *Server) proxy(w http.ResponseWriter, r *http.Request, id string, port int) {
	s.lock()
	var daemon *daemon
	var running context.Context
	box := s.sandboxes[id]
	if box != nil {
		daemon = box.daemon
		running = box.running
	}
	s.mu.Unlock()
	trafficToken := r.Header.Get("E2b-Traffic-Access-Token")
	switch {
	case running == nil:
		reply := emulator.Object{"sandboxId": id, "message": "The sandbox was not found", "code": http.StatusBadGateway}
		emulator.JSON(w, http.StatusBadGateway, reply)
	case port != daemonPort && box.hasPrivatePorts() && trafficToken != "traffic-"+box.token:
		fail(w, http.StatusForbidden, "the traffic access token is missing or invalid")
	case port != daemonPort:
		box.machine.ServePort(w, r, port, func() {
			fail(w, http.StatusBadGateway, "The sandbox is running but port is not open")
		})
	case r.URL.Path == "/health":
		w.WriteHeader(http.StatusNoContent)
	case box.token != "" && r.Header.Get("X-Access-Token") == "" && r.URL.Path == "/files":
		fail(w, http.StatusUnauthorized, "missing signature query parameter")
	case box.token != "" && r.Header.Get("X-Access-Token") != box.token:
		const message = "unauthorized access, please provide a valid access token or method signing if supported"
		fail(w, http.StatusUnauthorized, message)
	default:
		emulator.ServeUntil(running, w, r, daemon)
	}
}
