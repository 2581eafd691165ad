package confine

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
)

// Group is a process namespace that several commands share, as those in a real sandbox do. A signal
// sent from inside it can reach no process outside.
type Group struct {
	user, pid *os.File // the namespaces
	lifeline  *os.File // the holder's stdin
	holder    *exec.Cmd
	exited    chan struct{}
}

// NewGroup starts the process that holds a namespace open. It ends with Close, or with this process.
func NewGroup(bubblewrap string) (_ *Group, err error) {
	g := &Group{}
	stdin, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	g.lifeline = lifeline
	report, reportWriter, err := os.Pipe()
	defer closeAll(stdin, report, reportWriter)
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	if err != nil {
		return nil, err
	}
	args := append([]string{bubblewrap, "--unshare-user", "--unshare-pid", "--unshare-net", "--cap-drop", "ALL", "--die-with-parent", "--info-fd", "3"}, systemMounts()...)
	args = append(args, "--remount-ro", "/", "/bin/sh", "-c", "echo ready; read -r line")
	holder := &exec.Cmd{
		Path: bubblewrap, Args: args, Env: []string{"PATH=" + Path}, SysProcAttr: newSession(),
		Stdin: stdin, Stdout: reportWriter, ExtraFiles: []*os.File{reportWriter},
	}
	if g.exited, err = start(holder); err != nil {
		return nil, err
	}
	g.holder = holder
	closeAll(reportWriter)

	var info []byte
	for lines := bufio.NewScanner(report); lines.Scan() && lines.Text() != "ready"; {
		info = append(info, lines.Bytes()...)
	}
	var child struct {
		PID int `json:"child-pid"`
	}
	if err := json.Unmarshal(info, &child); err != nil {
		return nil, fmt.Errorf("bubblewrap could not make a namespace: %w", err)
	}
	if g.user, err = os.Open(fmt.Sprintf("/proc/%d/ns/user", child.PID)); err != nil {
		return nil, err
	}
	g.pid, err = os.Open(fmt.Sprintf("/proc/%d/ns/pid", child.PID))
	return g, err
}

// Close kills every process in the group.
func (g *Group) Close() {
	if g.holder != nil {
		killGroup(g.holder.Process)
		<-g.exited
	}
	closeAll(g.lifeline, g.user, g.pid)
}
