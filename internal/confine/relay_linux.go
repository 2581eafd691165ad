package confine

import (
	"context"
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

//go:embed relay.sh
var relayScript string

// dialWithin connects to a listener that has a network of its own, through a relay that has entered that.
func dialWithin(ctx context.Context, l listener) (net.Conn, error) {
	network, err := os.Open(l.process + "/ns/net")
	if err != nil {
		return nil, ErrPortClosed // it has just ended
	}
	defer network.Close()
	// Only the user namespace that owns the network may enter it, and that need not be the listener's.
	const getOwner = 0xb701 // NS_GET_USERNS
	fd, _, errno := syscall.Syscall(syscall.SYS_IOCTL, network.Fd(), getOwner, 0)
	if errno != 0 {
		return nil, fmt.Errorf("finding the owner of a blocked network: %w", errno)
	}
	owner := os.NewFile(fd, "owner")
	defer owner.Close()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	defer closeAll(ours, theirs)
	relay := exec.CommandContext(context.WithoutCancel(ctx), "nsenter", "--user=/proc/self/fd/3", "--net=/proc/self/fd/4", "--preserve-credentials",
		"bash", "--norc", "-c", relayScript, "sandbind-relay", l.address.Addr().String(), strconv.Itoa(int(l.address.Port())))
	relay.Env, relay.SysProcAttr = []string{"PATH=" + Path}, newSession()
	relay.Stdin, relay.Stdout, relay.ExtraFiles = theirs, theirs, []*os.File{owner, network}
	if err := relay.Start(); err != nil {
		return nil, fmt.Errorf("reaching a port of a blocked network needs nsenter and bash: %w", err)
	}
	go relay.Wait() //nolint:errcheck // it ends with the connection
	closeAll(theirs)
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	if _, err := conn.Read(make([]byte, 1)); !stop() || err != nil {
		_ = conn.Close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, ErrPortClosed
	}
	return conn, nil
}
