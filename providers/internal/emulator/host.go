// Package emulator holds what the E2B and Daytona emulators have in common: a loopback server, and
// machines with real, confined processes and files.
package emulator

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbind/sandbind/internal/confine"
	"github.com/sandbind/sandbind/internal/ratelimit"
)

// Host is the server and the folder behind one emulator.
type Host struct {
	URL        string
	bubblewrap string
	dir        string
	system     System
	listener   net.Listener
	server     *http.Server
	ahead      atomic.Int64
	limiter    ratelimit.Limiter

	mu       sync.Mutex
	keys     map[string]string
	machines []*Machine
	closed   bool
}

// System is what all of a host's machines are like.
type System struct {
	// Home is the home directory, as commands see it. Its last element names the user.
	Home string
	// Shell, if set, is the program that stands in for /bin/sh.
	Shell string
	// DiskSize, if set, is the bytes that the home directory and /tmp share.
	DiskSize int64
	// Unprivileged keeps file calls out of read-only folders.
	Unprivileged bool
}

var silent = log.New(io.Discard, "", 0)

var homePattern = regexp.MustCompile(`^(/home/[a-z0-9-]+|/root)$`)

// NewHost listens on loopback.
func NewHost(system System, handler http.Handler) (_ *Host, err error) {
	if !homePattern.MatchString(system.Home) {
		return nil, errors.New("the home directory must be of the form /home/name")
	}
	if system.DiskSize < 0 {
		return nil, errors.New("DiskSize is negative")
	}
	if system.Shell != "" {
		system.Shell, err = exec.LookPath(system.Shell)
		if err != nil {
			return nil, err
		}
	}
	h := &Host{system: system, keys: map[string]string{}}
	h.bubblewrap, err = confine.Find(context.Background())
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	h.dir, err = os.MkdirTemp("", "sandbind-emulator-")
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	h.URL = "http://" + listener.Addr().String()
	h.server = &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: silent}
	h.listener = listener
	return h, nil
}

// Start begins to answer requests. Call it once, when the handler has all that it needs.
func (h *Host) Start() {
	go h.server.Serve(h.listener) //nolint:errcheck // it ends with Close
}

// Close stops the server and every process, and removes every file.
func (h *Host) Close() error {
	err := h.server.Close()
	h.mu.Lock()
	machines := h.machines
	h.machines = nil
	h.closed = true
	h.mu.Unlock()
	for _, m := range machines {
		m.Destroy()
	}
	return errors.Join(err, os.RemoveAll(h.dir))
}

// SetKey makes a key belong to an account, or revokes it if the account is empty.
func (h *Host) SetKey(key, account string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.keys[key] = account
}

// Account returns the key's account, or "".
func (h *Host) Account(key string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.keys[key]
}

// OverLimit counts a request, and reports whether it takes the account over perSecond. If so, it also sets the named
// header to the seconds to wait.
func (h *Host) OverLimit(w http.ResponseWriter, account string, perSecond int, header string) bool {
	over := !h.limiter.Allow(account, perSecond, h.Now())
	if over {
		w.Header().Set(header, strconv.Itoa(int(ratelimit.RetryAfter/time.Second)))
	}
	return over
}

// Now is the emulator's clock, which Advance moves ahead of the real one.
func (h *Host) Now() time.Time { return time.Now().Add(time.Duration(h.ahead.Load())).UTC() }

// Advance moves the clock ahead.
func (h *Host) Advance(d time.Duration) { h.ahead.Add(int64(d)) }

// NewMachine makes a stopped machine.
func (h *Host) NewMachine(id string, env map[string]string, noNetwork bool) (*Machine, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, net.ErrClosed
	}
	m := &Machine{
		Home:         h.system.Home,
		User:         path.Base(h.system.Home),
		dir:          path.Join(h.dir, id),
		env:          env,
		unprivileged: h.system.Unprivileged,
		jail:         confine.Jail{Bubblewrap: h.bubblewrap, NoNetwork: noNetwork, Shell: h.system.Shell},
	}
	if err := m.format(h.system.DiskSize); err != nil {
		return nil, err
	}
	h.machines = append(h.machines, m)
	return m, nil
}
