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
}

// NewGroup makes a group for the jail's commands. It ends with Close, or with this process.
func (j Jail) NewGroup() (*Group, error) {
	isolation := []string{"--unshare-user", "--unshare-pid", "--unshare-net", "--cap-drop", "ALL"}
	h, err := startHolder(slices.Concat(j.bubblewrap(), isolation, systemMounts(), []string{"--remount-ro", "/"}))
	if err != nil {
		return nil, err
	}
	g := &Group{holder: h}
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
	g.holder.close()
	closeAll(g.user, g.pid)
}
