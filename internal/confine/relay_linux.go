package confine

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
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
	n, err := openNetwork(l.process)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrPortClosed // it has just ended
	}
	if err != nil {
		return nil, err
	}
	defer n.close()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours := os.NewFile(uintptr(pair[0]), "ours")
	theirs := os.NewFile(uintptr(pair[1]), "theirs")
	defer closeAll(ours, theirs)
	args := append(n.enter(3), "bash", "--norc", "-c", relayScript, "sandbind-relay")
	args = append(args, l.address.Addr().String(), strconv.Itoa(int(l.address.Port())))
	relay := exec.CommandContext(context.WithoutCancel(ctx), "nsenter", args...)
	relay.Env = []string{"PATH=" + Path}
	relay.SysProcAttr = newSession()
	relay.Stdin = theirs
	relay.Stdout = theirs
	relay.ExtraFiles = n.files()
	if err := relay.Start(); err != nil {
		return nil, fmt.Errorf("reaching a port of a sandbox that has no network needs nsenter and bash: %w", err)
	}
	go relay.Wait() //nolint:errcheck // it ends with the connection
	closeAll(theirs)
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	_, err = conn.Read(make([]byte, 1)) // the relay sends one byte once it has connected
	cancelled := !stop()
	if cancelled || err != nil {
		_ = conn.Close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, ErrPortClosed
	}
	return conn, nil
}
