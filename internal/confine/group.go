package confine

import (
	"fmt"
	"os"
	"slices"
	"time"
)

// Group is a process namespace that several commands share, as those in a real sandbox do. A signal
// sent from inside it can reach no process outside.
type Group struct {
	user, pid *os.File // the namespaces
	holder    *holder
	// loopback holds the network of a jail with NoNetwork, and is otherwise nil.
	loopback *holder
}

// NewGroup makes a group for the jail's commands. It ends with Close, or with this process.
func (j Jail) NewGroup() (_ *Group, err error) {
	hold := func(namespaces ...string) (*holder, error) {
		isolation := []string{"--unshare-user", "--unshare-net", "--cap-drop", "ALL"}
		return startHolder(
			slices.Concat(j.bubblewrap(), isolation, namespaces, systemMounts(), []string{"--remount-ro", "/"}),
		)
	}
	g := &Group{}
	j.Group = g
	if j.NoNetwork {
		// Bubblewrap cannot join a network. So nsenter does, and the group's namespaces lie within that one's owner.
		if g.loopback, err = hold(); err != nil {
			return nil, err
		}
	}
	h, err := hold("--unshare-pid")
	if err != nil {
		g.Close()
		return nil, err
	}
	g.holder = h
	g.user, err = os.Open(fmt.Sprintf("/proc/%d/ns/user", h.pid))
	if err == nil {
		g.pid, err = os.Open(fmt.Sprintf("/proc/%d/ns/pid", h.pid))
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// Ended reports whether a process in the group has killed it, as "kill -9 -1" does. It waits a moment to tell.
func (g *Group) Ended() bool {
	select {
	case <-g.holder.exited:
		return true
	case <-time.After(200 * time.Millisecond):
		return false
	}
}

// Close kills every process in the group.
func (g *Group) Close() {
	for _, h := range []*holder{g.holder, g.loopback} {
		if h != nil {
			h.close()
		}
	}
	closeAll(g.user, g.pid)
}
