//go:build linux

package server

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbind/sandbind/internal/guest/server/proc"
	"github.com/sandbind/sandbind/internal/guest/wire"
)

// The socket is a file, and not an abstract name, which other sandboxes on the same network could reach.
const socketName = "socket"

// answerTimeout is how long a guest may take to answer a hello before it is taken to hang.
const answerTimeout = 20 * time.Second

// hello is the first frame each way on the socket. Its Protocol must keep its place in every version.
type hello struct {
	Protocol int `json:"protocol"`
	// Workspace is the guest's.
	Workspace string `json:"workspace,omitempty"`
	// Env is the relay's, which is that of any command in the sandbox.
	Env    proc.Env `json:"env,omitempty"`
	Shared bool     `json:"shared,omitempty"`
}

func readHello(r io.Reader) (h hello, _ error) {
	_, payload, err := wire.ReadFrame(r, wire.MaxRequest)
	if err != nil {
		return h, err
	}
	return h, json.Unmarshal(payload, &h)
}

func writeHello(w io.Writer, h hello) error {
	_, err := w.Write(wire.Frame(wire.KindRequest, wire.Encode(h)))
	return err
}

// inFolder calls use with a path of the socket that is short enough, however long the folder's is.
func inFolder(folder string, use func(*net.UnixAddr) error) error {
	dir, err := os.OpenFile(folder, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName)})
}

var (
	errAbsent = errors.New("no guest runs")
	errHung   = errors.New("the guest does not answer")
)

// serves reports whether the guest that gave this answer is the one for a config.
func (h hello) serves(cfg wire.Config) bool {
	return h.Protocol == wire.Protocol && h.Workspace == cfg.Workspace
}

// greet connects to the guest, and returns its answer.
func greet(folders []string, h hello, timeout time.Duration) (conn *net.UnixConn, _ hello, _ error) {
	for _, folder := range folders {
		err := inFolder(folder, func(address *net.UnixAddr) (err error) {
			conn, err = net.DialUnix("unix", nil, address)
			return err
		})
		if err != nil {
			continue
		}
		signalPeer(conn, unix.SIGCONT) // A command may have stopped it.
		_ = conn.SetDeadline(time.Now().Add(timeout))
		_ = writeHello(conn, h) // If that fails, so does the read.
		answer, err := readHello(conn)
		if err == nil {
			return conn, answer, conn.SetDeadline(time.Time{})
		}
		_ = conn.Close()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, hello{}, errHung
		}
	}
	return nil, hello{}, errAbsent
}

// signalPeer does nothing if the peer is in another process namespace.
func signalPeer(conn *net.UnixConn, signal syscall.Signal) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid > 0 {
			_ = unix.Kill(int(peer.Pid), signal)
		}
	})
}

// socket is the guest's own.
type socket struct {
	*net.UnixListener
	folder string
	file   fs.FileInfo
}

// listen takes the place of any other socket, in the first folder that allows it.
func listen(folders []string) (s socket, err error) {
	for _, folder := range folders {
		_ = os.Remove(path.Join(folder, socketName)) // Usually there is none.
	}
	for _, folder := range folders {
		_ = os.MkdirAll(folder, 0o700) // If that fails, so does the rest.
		err = inFolder(folder, func(address *net.UnixAddr) (err error) {
			s.UnixListener, err = net.ListenUnix("unix", address)
			return err
		})
		if err == nil {
			s.SetUnlinkOnClose(false)
			s.folder = folder
			s.file, _ = os.Lstat(path.Join(folder, socketName)) // If it has gone already, that is seen later.
			return s, nil
		}
	}
	return s, fmt.Errorf("no socket can be made in %s: %w", strings.Join(folders, ", "), err)
}

// isGone reports whether the socket's file has been removed or replaced.
func (s socket) isGone() bool {
	now, err := os.Lstat(path.Join(s.folder, socketName))
	return err != nil || !os.SameFile(now, s.file)
}

// lockStarts keeps two guests from taking the socket at once. It locks a folder, which needs no room on the disk.
func lockStarts(folders []string) (unlock func()) {
	for _, folder := range folders {
		dir, err := os.Open(path.Dir(folder))
		if err != nil {
			continue
		}
		awaitLock(dir, answerTimeout)
		return func() { _ = dir.Close() }
	}
	return func() {}
}

// awaitLock locks a file until it is closed, or gives up.
func awaitLock(file *os.File, timeout time.Duration) {
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if !errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			return
		}
	}
}
