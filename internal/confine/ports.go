package confine

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// StateDir is where a jail's lasting folder is mounted, by which its processes are known.
const StateDir = "/var/tmp"

// ErrPortClosed means that no process of the jail listens on the port, though one outside it may.
var ErrPortClosed = errors.New("nothing listens on the port")

// Ports connects to the servers of one jail, and to no others, though jails share the host's network. It needs
// Linux's /proc. The zero Ports is ready to use.
type Ports struct {
	known sync.Map // from a port to its last listener
}

// listener is a process's listening socket.
type listener struct {
	process string // its folder in /proc
	fd      string // the path of the descriptor
	socket  string // what that links to
	address netip.AddrPort
}

// Dial connects to a TCP port on which one of the jail's processes listens.
func (p *Ports) Dial(ctx context.Context, j Jail, port int) (net.Conn, error) {
	last, _ := p.known.Load(port)
	l, found := last.(listener)
	if !found || readLink(l.fd) != l.socket {
		l, found = j.findListener(port)
		if !found {
			return nil, ErrPortClosed
		}
		p.known.Store(port, l)
	}
	if j.NoNetwork {
		return dialWithin(ctx, l)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.address.String())
	ipv6Disabled := l.address.Addr() == netip.IPv6Loopback() && errors.Is(err, syscall.EADDRNOTAVAIL)
	if ipv6Disabled {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(port))
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrPortClosed
	}
	if err == nil && j.sharesPort(l, port) {
		err := fmt.Errorf("port %d is shared with a server outside the sandbox, through SO_REUSEPORT", port)
		return nil, errors.Join(err, conn.Close())
	}
	return conn, err
}

// sharesPort reports whether a connection to the listener may have reached a socket that is not the jail's.
func (j Jail) sharesPort(l listener, port int) bool {
	others := listeningOn(l.process, port)
	maps.DeleteFunc(others, func(socket string, at netip.AddrPort) bool {
		return socket == l.socket || at != l.address
	})
	if len(others) > 0 {
		for own := range j.listeners(port) {
			delete(others, own.socket)
		}
	}
	return len(others) > 0
}

func readLink(name string) string {
	target, _ := os.Readlink(name) // a process may end at any moment
	return target
}

func (j Jail) findListener(port int) (listener, bool) {
	for l := range j.listeners(port) {
		return l, true
	}
	return listener{}, false
}

func (j Jail) listeners(port int) iter.Seq[listener] {
	return func(yield func(listener) bool) {
		processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
		owns := j.ownership()
		byNetwork := map[string]map[string]netip.AddrPort{}
		for _, process := range processes {
			if !owns(process) {
				continue
			}
			network := readLink(process + "/ns/net")
			if byNetwork[network] == nil {
				byNetwork[network] = listeningOn(process, port)
			}
			fds, _ := os.ReadDir(process + "/fd")
			for _, entry := range fds {
				l := listener{process: process, fd: process + "/fd/" + entry.Name()}
				l.socket = readLink(l.fd)
				l.address = byNetwork[network][l.socket]
				if l.address.IsValid() && !yield(l) {
					return
				}
			}
		}
	}
}

// ownership returns a test of whether a process is the jail's. Without confinement it goes by where the process
// works or has its home, which a command could forge.
func (j Jail) ownership() func(process string) bool {
	if j.Bubblewrap == "" {
		home := j.Writable[0].Host
		return func(process string) bool {
			variables, _ := os.ReadFile(process + "/environ")
			livesThere := bytes.Contains(variables, []byte("HOME="+home+"\x00"))
			return livesThere || strings.HasPrefix(readLink(process+"/cwd")+"/", home+"/")
		}
	}
	state := slices.IndexFunc(j.Writable, func(m Mount) bool { return m.Inside == StateDir })
	folder := j.Writable[state].Host
	if j.Disks != nil {
		folder = j.Disks.Path(folder)
	}
	ours, _ := os.Stat(folder) // after an error it is nil, which matches no file
	return func(process string) bool {
		theirs, _ := os.Lstat(process + "/root" + StateDir)
		return os.SameFile(ours, theirs)
	}
}

// listeningOn returns the address at which to reach each socket that listens on a port in a process's network.
func listeningOn(process string, port int) map[string]netip.AddrPort {
	// The columns of /proc/net/tcp, and the state of a listening socket.
	const (
		local     = 1
		state     = 3
		inode     = 9
		listening = "0A"
	)
	loopbacks := map[string]netip.Addr{"tcp": netip.AddrFrom4([4]byte{127, 0, 0, 1}), "tcp6": netip.IPv6Loopback()}
	sockets := map[string]netip.AddrPort{}
	suffix := fmt.Sprintf(":%04X", port)
	for table, loopback := range loopbacks {
		rows, _ := os.ReadFile(process + "/net/" + table)
		for row := range strings.Lines(string(rows)) {
			fields := strings.Fields(row)
			if len(fields) <= inode || fields[state] != listening || !strings.HasSuffix(fields[local], suffix) {
				continue
			}
			address := parseProcAddress(strings.TrimSuffix(fields[local], suffix))
			if address.IsUnspecified() {
				address = loopback
			}
			sockets["socket:["+fields[inode]+"]"] = netip.AddrPortFrom(address, uint16(port))
		}
	}
	return sockets
}

// parseProcAddress reads an address as /proc/net prints it: in hex, as 32-bit words in the host's byte order.
func parseProcAddress(text string) netip.Addr {
	raw, _ := hex.DecodeString(text)
	for word := range slices.Chunk(raw, 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	address, _ := netip.AddrFromSlice(raw)
	return address.Unmap()
}
