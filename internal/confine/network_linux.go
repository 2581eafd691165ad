package confine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
)

// openNetwork opens the network of a process, which is named by its folder in /proc.
func openNetwork(process string) (*network, error) {
	net, err := os.Open(process + "/ns/net")
	if err != nil {
		return nil, err
	}
	const getOwner = 0xb701 // NS_GET_USERNS
	fd, _, errno := syscall.Syscall(syscall.SYS_IOCTL, net.Fd(), getOwner, 0)
	if errno != 0 {
		closeAll(net)
		return nil, fmt.Errorf("finding the owner of a sandbox's network: %w", errno)
	}
	return &network{owner: os.NewFile(fd, "owner"), net: net}, nil
}

// isPrivate reports whether the network was made for a jail, and so is not the host's.
func (n *network) isPrivate() bool {
	owner, ownerErr := n.owner.Stat()
	ours, oursErr := os.Stat("/proc/self/ns/user")
	return ownerErr == nil && oursErr == nil && !os.SameFile(owner, ours)
}

// firstInJail matches the status of a command's launcher. Its other processes may have networks of their own making.
var firstInJail = regexp.MustCompile(`(?m)^NSpid:\s+\d+\s+1$`)

// runningNetwork returns the private network of the jail's running commands, or nil if there are none. Nothing else
// keeps that network, so a jail that runs nothing costs nothing.
func (j Jail) runningNetwork() *network {
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	owns := j.ownership()
	for _, process := range processes {
		if !owns(process) {
			continue
		}
		status, _ := os.ReadFile(process + "/status") // a process may end at any moment
		if !firstInJail.Match(status) {
			continue
		}
		n, err := openNetwork(process)
		// Ownership is checked again, since the process may have ended and its ID been reused.
		if err == nil && n.isPrivate() && owns(process) {
			return n
		}
		n.close()
	}
	return nil
}

// lockTimeout is how long another process may take to start a command.
const lockTimeout = time.Minute

// lockStarts returns the jail's StartLock, which is held until it is closed.
func (j Jail) lockStarts() (*os.File, error) {
	lock, err := os.Open(j.StartLock)
	if err != nil {
		return nil, errors.New(err.Error()) // unwrapped, it would read as a missing file in the sandbox
	}
	deadline := time.Now().Add(lockTimeout)
	for {
		err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return lock, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || time.Now().After(deadline) {
			closeAll(lock)
			return nil, fmt.Errorf("waiting for another of the sandbox's commands to start: %w", err)
		}
		time.Sleep(2 * time.Millisecond)
	}
}
