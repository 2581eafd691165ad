package confine

import (
	"os"
	"strconv"
)

// network is a network namespace, with the user namespace that owns it. The network can be entered only from that
// owner, which may differ from the user namespace of the network's processes.
type network struct{ owner, net *os.File }

// files returns the descriptors that [network.enter] needs, in its order.
func (n *network) files() []*os.File { return []*os.File{n.owner, n.net} }

// enter returns the arguments with which nsenter joins the network, whose files start at the descriptor first.
func (n *network) enter(first int) []string {
	return []string{
		"--user=/proc/self/fd/" + strconv.Itoa(first),
		"--net=/proc/self/fd/" + strconv.Itoa(first+1),
		"--preserve-credentials",
	}
}

// close is harmless on nil.
func (n *network) close() {
	if n != nil {
		closeAll(n.owner, n.net)
	}
}
