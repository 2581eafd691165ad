//go:build linux

package server

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/sandbind/sandbind/internal/test/testkit"
)

func TestWaitingForAPortLeavesItFree(t *testing.T) {
	const port = 40001
	runtime.LockOSThread() // The thread has a network of its own, and ends with the test.
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Skip("a network of its own needs root: ", err)
	}
	fd := Must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0))(t)
	defer unix.Close(fd)
	up := Must(unix.NewIfreq("lo"))(t)
	up.SetUint16(unix.IFF_UP)
	OK(t, unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, up))
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_local_port_range", fmt.Append(nil, port, port), 0); err != nil {
		t.Skip("the ports of its own network cannot be set: ", err)
	}

	if conn, err := dial(t.Context(), port); err == nil {
		OK(t, conn.Close())
	}
	OK(t, Must(net.Listen("tcp4", fmt.Sprint("127.0.0.1:", port)))(t).Close())
}
